package fetch

import (
	"container/list"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const parallelOpens = 32

// openSegments keeps the manifests and indexes that were used last. It is a
// plain LRU, because the broker asks for a segment's indexes one by one: a
// policy that may refuse a newcomer would download them three times.
type openSegments struct {
	ctx    context.Context // of downloads, which outlive the calls that begin them
	bucket *rsm.Bucket
	limit  int64
	slots  *semaphore.Weighted
	busy   sync.WaitGroup

	mu     sync.Mutex
	byID   map[segment.ID]*opening
	recent list.List // of *opening that succeeded, least recently used first
	used   int64
}

type opening struct {
	id      segment.ID
	done    chan struct{} // closed once segment or err is set
	segment *rsm.Segment
	err     error
	place   *list.Element
}

func newOpenSegments(ctx context.Context, bucket *rsm.Bucket, limit int64) *openSegments {
	return &openSegments{
		ctx: ctx, bucket: bucket, limit: limit,
		slots: semaphore.NewWeighted(parallelOpens), byID: map[segment.ID]*opening{},
	}
}

func (c *openSegments) get(ctx context.Context, m segment.Metadata) (*rsm.Segment, error) {
	o := c.begin(m)
	select {
	case <-o.done:
		return o.segment, o.err
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the manifest and indexes of %s: %w", m.ID, context.Cause(ctx))
	}
}

// begin opens m, unless that is done or under way.
func (c *openSegments) begin(m segment.Metadata) *opening {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o := c.byID[m.ID]; o != nil {
		if o.place != nil {
			c.recent.MoveToBack(o.place)
		}
		return o
	}
	o := &opening{id: m.ID, done: make(chan struct{})}
	if o.err = c.ctx.Err(); o.err != nil {
		close(o.done)
		return o
	}
	c.byID[m.ID] = o
	c.busy.Go(func() {
		defer close(o.done)
		if o.err = c.slots.Acquire(c.ctx, 1); o.err == nil {
			o.segment, o.err = c.bucket.Open(c.ctx, m)
			c.slots.Release(1)
		}
		c.keep(o)
	})
	return o
}

func (c *openSegments) keep(o *opening) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o.err != nil {
		delete(c.byID, o.id)
		return
	}
	c.used += o.segment.Memory()
	for c.used > c.limit && c.recent.Len() > 0 {
		old := c.recent.Remove(c.recent.Front()).(*opening)
		delete(c.byID, old.id)
		c.used -= old.segment.Memory()
	}
	o.place = c.recent.PushBack(o)
}

// wait is called after c.ctx has ended.
func (c *openSegments) wait() {
	c.mu.Lock() // a begin that saw c.ctx alive has registered its goroutine by now
	clear(c.byID)
	c.mu.Unlock()
	c.busy.Wait()
}
