package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/segment"
)

type outcome byte

const (
	unsure outcome = iota // it may appear once, or never
	acknowledged
	aborted
)

// A stream is one producer's numbered records in one topic, and what became of each.
type stream struct {
	topic, prefix string
	settings      lab.Settings
	transactional bool
	checked       int                 // by keepReading
	lastStart     atomic.Pointer[int] // the last record at which keepReading may begin, if there is a limit

	mu   sync.Mutex
	sent []sent // by number
}

type sent struct {
	outcome outcome
	offset  int64
}

func (s *stream) count(o outcome) (n int) {
	for _, r := range s.sent {
		if r.outcome == o {
			n++
		}
	}
	return n
}

// produce writes about 200 records a second. It ends with a burst that is acknowledged.
func (s *stream) produce(load context.Context, t *testing.T, r *rig) {
	var opts []kgo.Opt
	if s.transactional {
		opts = append(opts, kgo.TransactionalID(s.topic), kgo.TransactionTimeout(time.Minute))
	}
	var client *kgo.Client
	for round, result := 0, unsure; t.Context().Err() == nil && (load.Err() == nil || result != acknowledged && !t.Failed()); round++ {
		if client == nil {
			client, _ = r.Client(opts...) // the options are valid
		}
		if result = s.burst(t.Context(), client, round%3 == 2); result == unsure {
			client.Close() // its successor fences it
			client = nil
		}
		time.Sleep(time.Second)
	}
	if client != nil {
		client.Close()
	}
}

func (s *stream) burst(ctx context.Context, client *kgo.Client, abort bool) outcome {
	records := make([]*kgo.Record, 200)
	s.mu.Lock()
	first := len(s.sent)
	s.sent = append(s.sent, make([]sent, len(records))...)
	s.mu.Unlock()
	for i := range records {
		records[i] = &kgo.Record{Topic: s.topic, Key: []byte(strconv.Itoa(first + i)), Value: lab.Value(s.topic, int64(first+i))}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.transactional && client.BeginTransaction() != nil || client.ProduceSync(ctx, records...).FirstErr() != nil {
		return unsure
	}
	result := acknowledged
	if s.transactional {
		if err := client.EndTransaction(ctx, kgo.TransactionEndTry(!abort)); err != nil {
			return unsure
		} else if abort {
			result = aborted
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, record := range records {
		s.sent[first+i] = sent{result, record.Offset}
	}
	return result
}

// read checks the records from the acknowledged one numbered first to that numbered last.
func (s *stream) read(ctx context.Context, r *rig, first, last int) (checked int, err error) {
	s.mu.Lock()
	from, next := s.sent[first].offset, first
	s.mu.Unlock()
	err = r.Consume(ctx, s.topic, from, func(record *kgo.Record) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		n, err := strconv.Atoi(string(record.Key))
		switch {
		case err != nil || n >= len(s.sent) || !bytes.Equal(record.Value, lab.Value(s.topic, int64(n))):
			return false, fmt.Errorf("%w: offset %d is altered", errWrong, record.Offset)
		case n < next:
			return false, fmt.Errorf("%w: record %d came again, or out of order, at offset %d", errWrong, n, record.Offset)
		case s.sent[n].outcome == aborted:
			return false, fmt.Errorf("%w: the aborted record %d appeared at offset %d\n%s", errWrong, n, record.Offset, r.explain(record))
		}
		for ; next < n; next++ {
			if s.sent[next].outcome == acknowledged {
				return false, fmt.Errorf("%w: record %d, at offset %d, was skipped", errWrong, next, s.sent[next].offset)
			}
		}
		next, checked = n+1, checked+1
		return next <= last, nil
	}, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return checked, err
}

var errWrong = errors.New("a wrong answer")

// acknowledgedUpTo returns the last acknowledged record that is not after n, or -1.
func (s *stream) acknowledgedUpTo(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n = min(n, len(s.sent)-1); n >= 0 && s.sent[n].outcome != acknowledged; {
		n--
	}
	return n
}

// limitStarts keeps reads from beginning after what is acknowledged now. A leader that wakes from
// a freeze does not yet know that it was replaced, and Kafka tells a new client that later offsets are out of range.
func (s *stream) limitStarts() { s.lastStart.Store(new(s.acknowledgedUpTo(math.MaxInt))) }

// keepReading checks random stretches of the past. A read may fail, but it may not be wrong.
func (s *stream) keepReading(load context.Context, t *testing.T, r *rig, random *rand.Rand) {
	for ; load.Err() == nil; time.Sleep(2 * time.Second) {
		last := s.acknowledgedUpTo(math.MaxInt)
		if limit := s.lastStart.Load(); limit != nil {
			last = *limit
		}
		first := s.acknowledgedUpTo(random.IntN(max(last, 0) + 1))
		if first < 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(load, time.Minute)
		checked, err := s.read(ctx, r, first, s.acknowledgedUpTo(first+5_000))
		cancel()
		if s.checked += checked; errors.Is(err, errWrong) || errors.Is(err, kerr.OffsetOutOfRange) {
			t.Errorf("%s, reading from record %d: %v", s.topic, first, err)
			return
		}
	}
}

// readAll checks all that has been acknowledged so far. The producer may still be running.
func (s *stream) readAll(t *testing.T, r *rig) {
	s.mu.Lock()
	first := slices.IndexFunc(s.sent, func(record sent) bool { return record.outcome == acknowledged })
	count := len(s.sent)
	s.mu.Unlock()
	if first < 0 {
		t.Fatalf("%s: nothing was acknowledged", s.topic)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience+*soakFor/4)
	defer cancel()
	if _, err := s.read(ctx, r, first, s.acknowledgedUpTo(count)); err != nil {
		t.Fatalf("%s: %v", s.topic, err)
	}
}

// explain tells whose fault it is that a record is visible: what the markers around it say, and what each replica knows.
func (r *rig) explain(visible *kgo.Record) string {
	var out strings.Builder
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := r.Consume(ctx, visible.Topic, max(0, visible.Offset-500), func(record *kgo.Record) (bool, error) {
		if record.Attrs.IsControl() || record.Offset == visible.Offset {
			fmt.Fprintf(&out, "offset %d at %s: leader epoch %d, producer %d/%d, marker %t, key %x\n", record.Offset, record.Timestamp.Format(time.StampMilli),
				record.LeaderEpoch, record.ProducerID, record.ProducerEpoch, record.Attrs.IsControl(), record.Key)
		}
		return record.Offset < visible.Offset+450, nil
	}, kgo.KeepControlRecords())
	near := func(where string, index []byte) {
		fmt.Fprint(&out, where, ":")
		for a := range segment.AbortedIn(index) {
			fmt.Fprintf(&out, " %d-%d (stable %d)", a.First, a.Last, a.Stable)
		}
		fmt.Fprintln(&out)
	}
	for _, b := range r.Brokers {
		for _, log := range b.LocalSegments(visible.Topic, 0) {
			index, _ := os.ReadFile(strings.TrimSuffix(log, ".log") + ".txnindex") // there may be none
			near(fmt.Sprint("broker ", b.ID, " has ", filepath.Base(log)), index)
		}
	}
	objects, _ := r.bucket.Objects(ctx, visible.Topic)
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		var m struct {
			SegmentIndexes           struct{ Transaction struct{ Size int } }
			RemoteLogSegmentMetadata struct {
				StartOffset, EndOffset, BrokerID int64
				SegmentLeaderEpochs              map[int32]int64
			}
		}
		if stem, ok := strings.CutSuffix(key, ".rsm-manifest"); ok {
			manifest, _ := r.bucket.Get(ctx, key)
			indexes, _ := r.bucket.Get(ctx, stem+".indexes")
			if json.Unmarshal(manifest, &m) == nil && m.RemoteLogSegmentMetadata.EndOffset > visible.Offset-3000 && m.RemoteLogSegmentMetadata.StartOffset < visible.Offset+3000 {
				near(fmt.Sprintf("the bucket has %+v", m.RemoteLogSegmentMetadata), indexes[max(0, len(indexes)-m.SegmentIndexes.Transaction.Size):])
			}
		}
	}
	return fmt.Sprint(&out, err)
}
