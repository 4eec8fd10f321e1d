package rsm

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

// transformMemory is for the chunks that are being compressed or encrypted.
const transformMemory = 48 << 20

// A transformer reads a log as it is stored, and encodes the chunks ahead side by side.
//
// It owns one of the bucket's lanes from start to end, so it never waits for
// memory while it holds a part. It takes more only while nobody waits for one.
type transformer struct {
	codec codec
	chunk int64
	lanes *semaphore.Weighted
	file  *checkedFile

	held  int
	queue []*lane // the first is being read
	rest  []byte  // of the first
	sizes []int64
}

type lane struct {
	plain, stored []byte
	encoding      sync.WaitGroup
}

var lanePool = sync.Pool{New: func() any { return new(lane) }}

func (b *Bucket) newTransformer(ctx context.Context, c codec, file *checkedFile) (*transformer, error) {
	return &transformer{codec: c, chunk: b.chunk, lanes: b.lanes, file: file, held: 1}, b.lanes.Acquire(ctx, 1)
}

func (t *transformer) done() bool { return len(t.rest) == 0 && len(t.queue) == 0 && t.file.done() }

func (t *transformer) read(p []byte) (int, error) {
	if len(t.rest) == 0 {
		if err := t.topUp(); err != nil {
			return 0, err
		}
		t.queue[0].encoding.Wait()
		t.rest = t.queue[0].stored
		t.sizes = append(t.sizes, int64(len(t.rest)))
	}
	n := copy(p, t.rest)
	if t.rest = t.rest[n:]; len(t.rest) == 0 {
		lanePool.Put(t.queue[0])
		if t.queue = t.queue[1:]; t.held > 1 {
			t.held--
			t.lanes.Release(1)
		}
	}
	return n, nil
}

func (t *transformer) topUp() error {
	for !t.file.done() && len(t.queue) <= runtime.GOMAXPROCS(0) {
		if len(t.queue) == t.held {
			if !t.lanes.TryAcquire(1) {
				break
			}
			t.held++
		}
		l, size := lanePool.Get().(*lane), min(t.chunk, t.file.left)
		l.plain, l.stored = slices.Grow(l.plain[:0], int(size))[:size], slices.Grow(l.stored[:0], int(storedBound(size)))
		if _, err := t.file.read(l.plain); err != nil {
			return err
		}
		l.encoding.Go(func() { l.stored = t.codec.encode(l.stored, l.plain) })
		t.queue = append(t.queue, l)
	}
	return nil
}

// close returns the stored size of each chunk.
func (t *transformer) close() []int64 {
	for _, l := range t.queue {
		l.encoding.Wait()
	}
	t.lanes.Release(int64(t.held))
	return t.sizes
}
