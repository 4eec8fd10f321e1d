package gateway

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// One budget covers the records that the server holds, from the broker or from the bucket, and the work of reading them.
//
//   - Only a reader of old records waits for it, and only while it holds none of it.
//   - Whatever else it needs, it takes if that is free. If not, it gets less in this reply, and waits for it before the next.
//   - A broker's reply for which nothing is free is streamed, which takes none.

// An oldReader is what a connection remembers from one fetch to the next.
type oldReader struct {
	// active says that the last fetch was for offsets that may be in the bucket.
	active bool
	// waitingSince is when the client first waited in vain, or zero. It keeps the client's place in the queue.
	waitingSince time.Time
	// extra is the memory that a large batch has needed, and that was not free.
	extra int64
	// missed is a large batch that the client still lacks.
	missed missedBatch
	// heldUp is when live partitions last waited long for memory. It is zero if a read from the bucket has worked since.
	heldUp time.Time
	// hasSlowSnapshots says that a fetch has ended before its snapshots came. snapshotFailed is when a longer wait last failed.
	hasSlowSnapshots bool
	snapshotFailed   time.Time
}

// setActive records whether a fetch was for offsets that may be in the bucket.
func (r *oldReader) setActive(active bool) {
	if !active {
		*r = oldReader{}
	}
	r.active = active
}

// An exchange holds the memory for the reply to one request. It must be ended.
type exchange struct {
	budget *budget
	reader *oldReader
	// session is nil unless the request is a fetch in a session.
	session *fetchSession
	// askAgain sends the broker a second fetch, as the same client. It returns nil if there is no memory for the reply.
	askAgain func(*kmsg.FetchRequest) (*kmsg.FetchResponse, error)
	// extra is the part of the reserved memory that is meant for a large batch.
	extra int64
	// awaited is the partition for whose large batch this fetch waits, or nil.
	awaited *partitionKey

	// mu guards the rest, and what reads note in reader, as partitions are read side by side.
	mu sync.Mutex
	// reserved is what the exchange may use, and used is the part that it has a use for.
	reserved, used int64
	// held is what the budget has given. It is less than reserved only if one batch needs more than the whole budget.
	held int64
	// wasRefused says that the exchange has asked for memory in vain.
	wasRefused bool
	buffers    []*[]byte
}

func (s *server) newExchange(reader *oldReader) *exchange {
	return &exchange{budget: s.memory, reader: reader, awaited: reader.takeDueBatch()}
}

// awaitTurn waits, for no longer than patience, until it has reserved the memory for one read from the bucket, and frameBytes
// more. It does nothing if the exchange holds memory already, or if the client is not known to read old records.
func (x *exchange) awaitTurn(ctx context.Context, frameBytes int64, patience time.Duration) {
	reader := x.reader
	if !reader.active || x.held > 0 {
		return
	}
	if reader.waitingSince.IsZero() {
		reader.waitingSince = time.Now()
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	wanted := frameBytes + oneReadMemory + reader.extra
	held, err := x.budget.await(ctx, wanted, reader.waitingSince)
	if err != nil {
		return
	}
	x.held = held
	x.reserved = wanted
	x.extra = reader.extra
	reader.extra = 0
	reader.waitingSince = time.Time{}
}

// use finds between least and most bytes, among those that are reserved or free. It returns how many, or 0. It never waits.
func (x *exchange) use(least, most int64) int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	spare := x.reserved - x.used
	if spare < most {
		taken := x.budget.takeFree(least-spare, most-spare)
		x.held += taken
		x.reserved += taken
		spare += taken
	}
	if spare < least {
		x.wasRefused = true
		return 0
	}
	found := min(spare, most)
	x.used += found
	return found
}

// useExtra is use for n bytes whose need shows only during a read. If they are not free, the client's next fetch waits for them.
func (x *exchange) useExtra(n int64) bool {
	if x.use(n, n) > 0 {
		return true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reader.extra = max(x.reader.extra, n)
	return false
}

// keep makes buffer the exchange's until it ends, and returns it. Its memory must have been found by use.
func (x *exchange) keep(buffer *[]byte) []byte {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.buffers = append(x.buffers, buffer)
	return *buffer
}

// endReads makes the memory of the reads, which have ended, available for other use. That of the kept buffers stays in use.
func (x *exchange) endReads() {
	x.used = 0
	for _, buffer := range x.buffers {
		x.used += int64(cap(*buffer))
	}
}

// shrink gives back all memory but that of the kept buffers. No read may be under way.
func (x *exchange) shrink() {
	x.endReads()
	spare := max(x.held-x.used, 0)
	x.budget.giveBack(spare)
	x.held -= spare
	x.reserved = x.used
}

// sendStep is how much of a reply a client must take within stallTimeout. If the whole reply had to go
// in that time, a crowd on slow links would make memory short, and then none of them would get a record.
const sendStep = 512 << 10

// send writes the reply. It calls hangUp if the client stalls while others wait for the reply's memory.
func (x *exchange) send(client net.Conn, pieces net.Buffers, hangUp func()) error {
	x.shrink()
	if x.held == 0 {
		return send(client, pieces)
	}
	_ = client.SetWriteDeadline(time.Now().Add(frameTimeout)) // It fails only if closed, and then so does the write.
	for step := range inSteps(pieces, sendStep) {
		endWait := x.budget.waitForClient(hangUp)
		_, err := step.WriteTo(client)
		endWait()
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) end() {
	for _, buffer := range x.buffers {
		returnBuffer(buffer)
	}
	x.budget.giveBack(x.held)
}

// reserveOldRead waits for memory with which to read stored records outside a fetch. The caller must hold no other.
func (s *server) reserveOldRead(ctx context.Context, bytes int64) (release func(), err error) {
	return s.memory.acquire(ctx, bytes)
}
