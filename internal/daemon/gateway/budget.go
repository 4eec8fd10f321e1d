package gateway

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"
)

// stallTimeout is how long a client may tie up memory that others wait for.
const stallTimeout = 2 * time.Second

// A budget bounds memory. Those who wait for it are served in the order in which they began to, and meanwhile
// the clients that stall in sending or reading their frames are disconnected.
//
// Whoever waits must hold no bytes of the same budget, or two could wait for each other.
type budget struct {
	limit int64

	mu    sync.Mutex
	used  int64
	queue []*waiter
	waits map[*clientWait]struct{}
}

// A waiter is one place in a budget's queue.
type waiter struct {
	bytes   int64
	since   time.Time
	granted chan struct{}
}

// A clientWait stands for memory that cannot be released until a client goes on.
type clientWait struct {
	since      time.Time
	disconnect func()
}

func newBudget(limit int64) *budget {
	return &budget{limit: limit, waits: map[*clientWait]struct{}{}}
}

// acquire waits for n bytes, or for the whole budget if that is less.
func (b *budget) acquire(ctx context.Context, n int64) (release func(), err error) {
	taken, err := b.await(ctx, n, time.Now())
	return func() { b.giveBack(taken) }, err
}

// await is acquire for a caller whose place in the queue dates from since. It returns how many bytes it has taken.
func (b *budget) await(ctx context.Context, n int64, since time.Time) (taken int64, err error) {
	w := &waiter{bytes: min(n, b.limit), since: since, granted: make(chan struct{})}
	if b.enqueue(w) {
		return w.bytes, nil
	}
	tick := time.Tick(stallTimeout / 4)
	for {
		b.disconnectStalled()
		select {
		case <-w.granted:
			return w.bytes, nil
		case <-tick:
		case <-ctx.Done():
			b.leave(w)
			return 0, ctx.Err()
		}
	}
}

// enqueue reports whether w has got its bytes at once.
func (b *budget) enqueue(w *waiter) (granted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	place := sort.Search(len(b.queue), func(i int) bool { return b.queue[i].since.After(w.since) })
	b.queue = slices.Insert(b.queue, place, w)
	b.grant()
	return !slices.Contains(b.queue, w)
}

// leave takes w out of the queue, or gives back what it has just been granted.
func (b *budget) leave(w *waiter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if place := slices.Index(b.queue, w); place >= 0 {
		b.queue = slices.Delete(b.queue, place, place+1)
	} else {
		b.used -= w.bytes
	}
	b.grant()
}

// grant serves the front of the queue. The lock is held.
func (b *budget) grant() {
	for len(b.queue) > 0 && b.used+b.queue[0].bytes <= b.limit {
		b.used += b.queue[0].bytes
		close(b.queue[0].granted)
		b.queue = slices.Delete(b.queue, 0, 1)
	}
}

// takeFree takes up to most bytes, and never waits. It takes none if fewer than least are free, or if others wait.
func (b *budget) takeFree(least, most int64) (taken int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken = min(most, b.limit-b.used)
	if taken < least || len(b.queue) > 0 {
		return 0
	}
	b.used += taken
	return taken
}

func (b *budget) giveBack(n int64) {
	if n == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
	b.grant()
}

func (b *budget) disconnectStalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.waits {
		if time.Since(w.since) > stallTimeout {
			w.disconnect()
		}
	}
}

// waitForClient records that some memory depends on a client, until endWait is called. It does not block.
// If that lasts for stallTimeout while memory is short, disconnect is called.
func (b *budget) waitForClient(disconnect func()) (endWait func()) {
	w := &clientWait{since: time.Now(), disconnect: disconnect}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waits[w] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.waits, w)
	}
}
