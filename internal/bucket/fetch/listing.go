package fetch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	listedAhead      = 2 * maxSegmentsAhead
	maxSuccessors    = 1 << 14
	parallelListings = 4
	// listPause is how long to wait before listing again for a segment that had no successor.
	listPause = 30 * time.Second
)

// A listing learns from the bucket which segment follows which, when the
// metadata manager is not tierd's. That is only a guess for read-ahead, so failures are ignored.
type listing struct {
	ctx    context.Context
	bucket *rsm.Bucket
	busy   errgroup.Group

	mu   sync.Mutex
	next map[segment.UUID]successor
}

type successor struct {
	// segment is nil if no successor is known.
	segment *segment.Metadata
	// listed is when the last listing for it began.
	listed time.Time
}

func newListing(ctx context.Context, bucket *rsm.Bucket) *listing {
	l := &listing{ctx: ctx, bucket: bucket, next: map[segment.UUID]successor{}}
	l.busy.SetLimit(parallelListings)
	return l
}

// following returns the segment after m, and never waits. If it begins a listing, it calls onListed after that.
func (l *listing) following(m segment.Metadata, onListed func()) (segment.Metadata, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.next[m.ID.UUID]
	if s.segment != nil {
		return *s.segment, true
	}
	if len(l.next) > maxSuccessors {
		clear(l.next)
	}
	if time.Since(s.listed) <= listPause {
		return segment.Metadata{}, false
	}
	began := l.busy.TryGo(func() error {
		l.learn(m)
		onListed()
		return nil
	})
	if began {
		l.next[m.ID.UUID] = successor{listed: time.Now()}
	}
	return segment.Metadata{}, false
}

// learn lists the segments after m, reads their manifests side by side, and records the chain that continues m.
func (l *listing) learn(m segment.Metadata) {
	found := make([]*segment.Metadata, 0, listedAhead)
	var reads sync.WaitGroup
	for listed, err := range l.bucket.Walk(l.ctx, m.ID.Partition, m.StartOffset+1) {
		if err != nil || len(found) == listedAhead {
			break
		}
		if listed.Stands() {
			next := new(segment.Metadata)
			found = append(found, next)
			reads.Go(func() {
				if manifest, err := l.bucket.ReadManifest(l.ctx, listed.ID, listed.StartOffset); err == nil {
					*next = manifest.Metadata
				}
			})
		}
	}
	reads.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, next := range found {
		if continuesLog(m, *next) {
			l.next[m.ID.UUID] = successor{segment: next}
			m = *next
		}
	}
}
