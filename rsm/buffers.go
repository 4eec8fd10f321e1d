package rsm

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// buffers is the memory budget of uploads. A part is sent from memory, so the
// bytes that were checked are the bytes that leave. Waiters are served in
// order, so that one large segment cannot starve the others.
type buffers struct {
	size  int64
	slots *semaphore.Weighted
	pool  sync.Pool
}

func newBuffers(size, count int64) *buffers {
	return &buffers{size: size, slots: semaphore.NewWeighted(count)}
}

// get waits for a buffer of n bytes, at most b.size.
func (b *buffers) get(ctx context.Context, n int64) ([]byte, error) {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if p, ok := b.pool.Get().(*[]byte); ok && int64(cap(*p)) >= n {
		return (*p)[:n], nil
	}
	return make([]byte, n, min(b.size, n+n/8)), nil // segments of a topic differ a little
}

func (b *buffers) put(p []byte) {
	b.pool.Put(&p)
	b.slots.Release(1)
}
