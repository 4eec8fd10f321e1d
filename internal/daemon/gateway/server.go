package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/segment"
)

// docs/offload.md states these limits.
const (
	maxConnections = 10_000
	// maxFrame is a broker's own default limit for a request.
	maxFrame = 100 << 20
	// maxDecodedRequest bounds the requests whose replies the gateway corrects, as it holds them in memory.
	maxDecodedRequest = 1 << 20
	maxFetchBytes     = 16 << 20
	recordMemory      = 96 << 20
	// requestMemory is for the fetches of those who read old records, and once more for all other requests.
	requestMemory = 32 << 20
	sessionMemory = 32 << 20
	// Up to these sizes, a request and a reply count as part of their connection, and draw on no budget.
	smallRequest = 1 << 10
	smallReply   = 16 << 10
	// decodedSizeFactor is about how much larger a request is once it is decoded.
	decodedSizeFactor = 4

	firstRequestTimeout = 10 * time.Second
	// frameTimeout is how long a frame that has begun may take. [Serve] leaves it to the broker
	// to close an idle connection, by connections.max.idle.ms.
	frameTimeout = time.Minute
)

// Options are those that [Serve] and [ServeStored] have in common.
type Options struct {
	Reader *fetch.Reader
	// ReadTimeout bounds the work for one reply.
	ReadTimeout time.Duration
	// Report is told how each kind of work went; nil means well.
	Report func(work string, err error)
}

// Logs tells a server what is stored of a partition.
type Logs interface {
	// Log returns the log of p, or nil if surely nothing of p is stored. Only its topic's name or only its id is set in p.
	Log(ctx context.Context, p segment.Partition) (*Log, error)
}

// A Log is a partition with stored records, at one moment.
type Log struct {
	Partition   segment.Partition
	LeaderEpoch int32
	Compacted   bool
	// Local is the part that the broker has.
	Local Bounds
	// History is no older than Local. While nothing changes, it is the same pointer.
	History *segment.History
}

// A server accepts clients, and adds the stored records to a broker's answers.
type server struct {
	Options
	// logsOf returns the Logs for some partitions of one request. It makes no request itself.
	logsOf func(context.Context, []partitionKey) Logs
	// notOnBroker is the broker's answer to a fetch that is to be served from the bucket.
	notOnBroker *kerr.Error
	// greatestLocalTimestamp returns the greatest timestamp on the broker's disk, or -1.
	greatestLocalTimestamp func(context.Context, segment.Partition) (int64, error)

	// memory is for records, and for reading them. See [exchange].
	memory *budget
	// Requests have budgets of their own, as each keeps its memory while its reply waits for some.
	requests, oldRequests *budget

	mu        sync.Mutex
	snapshots map[partitionKey]*logSnapshot
	// lastEviction is when the snapshots that no client uses were last dropped.
	lastEviction time.Time
}

func newServer(o Options, logsOf func(context.Context, []partitionKey) Logs, notOnBroker *kerr.Error) *server {
	return &server{
		Options:     o,
		logsOf:      logsOf,
		notOnBroker: notOnBroker,
		requests:    newBudget(requestMemory),
		oldRequests: newBudget(requestMemory),
		memory:      newBudget(recordMemory),
		snapshots:   map[partitionKey]*logSnapshot{},
	}
}

// accept calls serve for each client, until ctx ends. It closes l.
func (s *server) accept(ctx context.Context, l net.Listener, serve func(context.Context, net.Conn)) error {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = l.Close() })
	var connections errgroup.Group
	connections.SetLimit(maxConnections)
	defer func() {
		cancel()
		_ = connections.Wait() // They return no errors.
	}()
	const work = "accepting clients"
	for {
		client, err := l.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, net.ErrClosed) {
			return fmt.Errorf("accept: %w", err)
		}
		if err != nil { // The process is out of file descriptors.
			time.Sleep(time.Second)
			s.Report(work, err)
			continue
		}
		admitted := connections.TryGo(func() error {
			serve(ctx, client)
			return nil
		})
		if !admitted {
			reset(client)
			err = fmt.Errorf("%d are connected, which is the limit; look for a client that leaks connections", maxConnections)
		}
		s.Report(work, err)
	}
}

// errRefused marks a client's mistakes, which are worth a log line. Other errors are hang-ups.
var errRefused = errors.New("a client was disconnected")

func (s *server) reportRefusal(client net.Conn, err error) {
	if errors.Is(err, errRefused) {
		s.Report("understanding a client", fmt.Errorf("%s: %w", client.RemoteAddr(), err))
	}
}

// reserveRequest takes memory until release is called, or ctx ends. The client decides how long that is: by
// sending slowly, or by a fetch that waits long. So hangUp is called if others wait for the memory.
func (s *server) reserveRequest(ctx context.Context, key kmsg.Key, size int, reader *oldReader, hangUp func()) (release func(), err error) {
	if size <= smallRequest {
		return func() {}, nil
	}
	requests := s.requests
	if key == kmsg.Fetch && reader.active {
		requests = s.oldRequests
	}
	free, err := requests.acquire(ctx, int64(size)*decodedSizeFactor)
	endWait := requests.waitForClient(hangUp)
	end := func() {
		endWait()
		free()
	}
	stop := context.AfterFunc(ctx, end)
	release = func() {
		stoppedInTime := stop()
		if stoppedInTime {
			end()
		}
	}
	return release, err
}

// send writes the pieces of one frame.
func send(client net.Conn, pieces net.Buffers) error {
	_ = client.SetWriteDeadline(time.Now().Add(frameTimeout)) // It fails only if closed, and then so does the write.
	_, err := pieces.WriteTo(client)
	return err
}

// readWork names, in reports, the work of reading from the bucket for a client.
const readWork = "serving old records"

// reportFailure reports err, and returns the code by which the client tries again.
func (s *server) reportFailure(err error) int16 {
	if fetch.IsDamage(err) {
		s.Report("reading a damaged segment", err)
	} else {
		s.Report(readWork, err)
	}
	return kerr.KafkaStorageError.Code
}
