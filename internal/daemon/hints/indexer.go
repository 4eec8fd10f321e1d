package hints

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// copiesPerUpdate is how many copies share one update of their index. Until then, readers open their manifests.
	copiesPerUpdate = rsm.MinIndexed
	indexInterval   = 5 * time.Second
	indexRetryPause = time.Minute
	parallelUpdates = 4
	// maxFailures bounds the requests of one round to a store that refuses them all.
	maxFailures = 8
	// maxSingleListings is how many partitions' indexes are listed one by one. For more, all indexes are listed together.
	maxSingleListings = 16
)

// Copies returns what the metadata knows of a partition's copies, with no request to the store.
type Copies func(segment.Partition) ([]segment.Metadata, error)

// An indexer decides when the index of a partition is updated.
type indexer struct {
	Options

	mu sync.Mutex
	// backlogs has an entry for each partition of which this daemon has stored a segment, or found the index lagging.
	backlogs map[segment.Partition]backlog
	// led and copies are as in [Writer.Lead], and unchecked are the partitions of led whose indexes are still to be checked.
	led       map[segment.Partition]int
	copies    Copies
	unchecked map[segment.Partition]bool
	// shrunk are the partitions of which this daemon has removed a segment since the last trim.
	shrunk map[segment.Partition]bool
}

// A backlog is what an index lacks: a number of segments, and the least of their start offsets.
type backlog struct {
	segments int
	from     int64
}

var (
	noBacklog = backlog{from: math.MaxInt64}
	// wholeIndex is the backlog of an index that is to be built or mended.
	wholeIndex = backlog{segments: copiesPerUpdate}
)

func newIndexer(o Options) *indexer {
	return &indexer{
		Options:   o,
		backlogs:  map[segment.Partition]backlog{},
		unchecked: map[segment.Partition]bool{},
		shrunk:    map[segment.Partition]bool{},
	}
}

func (x *indexer) add(c rsm.Change) {
	switch c.Kind {
	case rsm.SegmentsAdded:
		x.addBacklog(c.Partition, backlog{segments: 1, from: c.Starts.First})
	case rsm.SegmentsRemoved:
		x.mu.Lock()
		defer x.mu.Unlock()
		x.shrunk[c.Partition] = true
	}
}

func (x *indexer) addBacklog(p segment.Partition, more backlog) {
	x.mu.Lock()
	defer x.mu.Unlock()
	b, known := x.backlogs[p]
	if !known { // An earlier leader may have left almost a whole batch.
		b = backlog{segments: copiesPerUpdate - 1, from: more.from}
	}
	x.backlogs[p] = backlog{segments: b.segments + more.segments, from: min(b.from, more.from)}
}

func (x *indexer) lead(segments map[segment.Partition]int, copies Copies) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for p, count := range segments {
		if _, ledBefore := x.led[p]; !ledBefore && count >= rsm.MinIndexed {
			x.unchecked[p] = true
		}
	}
	for p := range x.led {
		if _, stillLed := segments[p]; !stillLed {
			delete(x.unchecked, p)
			delete(x.backlogs, p)
		}
	}
	x.led = segments
	x.copies = copies
}

// round updates the indexes that are due, and returns the pause before the next round.
func (x *indexer) round(ctx context.Context) time.Duration {
	if !x.MayWrite() {
		return indexInterval
	}
	err := x.checkGained(ctx)
	if err == nil {
		err = x.updateDue(ctx)
	}
	x.report(ctx, "writing the indexes of partitions", err)
	if err != nil {
		return indexRetryPause
	}
	return indexInterval
}

// checkGained finds the lagging indexes among the partitions that the broker has begun to lead. It needs
// only a listing, so that a daemon's start costs no request for each partition.
func (x *indexer) checkGained(ctx context.Context) error {
	x.mu.Lock()
	gained := slices.Collect(maps.Keys(x.unchecked))
	copiesOf := x.copies
	x.mu.Unlock()
	pages, err := x.listPages(ctx, gained)
	if err != nil {
		return err
	}
	for _, p := range gained {
		copies, err := copiesOf(p)
		if err != nil { // The metadata is being loaded again, so a later round checks the partition.
			continue
		}
		if lags(pages[p], copies) {
			x.addBacklog(p, wholeIndex)
		}
		x.mu.Lock()
		delete(x.unchecked, p)
		x.mu.Unlock()
	}
	return nil
}

func (x *indexer) listPages(ctx context.Context, partitions []segment.Partition) (all map[segment.Partition][]rsm.IndexPage, err error) {
	if len(partitions) > maxSingleListings {
		return x.Bucket.AllIndexPages(ctx)
	}
	all = map[segment.Partition][]rsm.IndexPage{}
	for _, p := range partitions {
		all[p], err = x.Bucket.IndexPages(ctx, p)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// lags reports whether a batch of finished copies cannot be in the pages: they have no page, do not fit in theirs, or are newer.
func lags(pages []rsm.IndexPage, copies []segment.Metadata) bool {
	lacking := 0
	filled := make([]int, len(pages))
	for _, m := range copies {
		if m.State != segment.CopyFinished {
			continue
		}
		i := rsm.PageFor(pages, m.StartOffset)
		// A listing gives whole seconds.
		if i < 0 || filled[i] == rsm.IndexPageSize || m.EventTime > pages[i].Modified.Add(time.Second).UnixMilli() {
			lacking++
			continue
		}
		filled[i]++
	}
	return lacking >= copiesPerUpdate
}

// takeDue returns the backlogs that are worth an update, and counts anew for their partitions.
func (x *indexer) takeDue() map[segment.Partition]backlog {
	x.mu.Lock()
	defer x.mu.Unlock()
	due := map[segment.Partition]backlog{}
	for p, b := range x.backlogs {
		if b.segments >= copiesPerUpdate {
			due[p] = b
			x.backlogs[p] = noBacklog
		}
	}
	return due
}

// updateDue goes on after a failure, so that one partition does not hold up the others.
func (x *indexer) updateDue(ctx context.Context) error {
	var g errgroup.Group
	g.SetLimit(parallelUpdates)
	var failures atomic.Int32
	for p, b := range x.takeDue() {
		g.Go(func() error {
			if failures.Load() >= maxFailures {
				x.addBacklog(p, b)
				return nil
			}
			err := x.Bucket.UpdateIndex(ctx, p, b.from)
			if err != nil {
				failures.Add(1)
				x.addBacklog(p, b)
			}
			return err
		})
	}
	return g.Wait()
}

// trim removes the pages of expired segments. An update does so too, but a partition may expire and get no new segment.
func (x *indexer) trim(ctx context.Context) error {
	x.mu.Lock()
	shrunk := slices.Collect(maps.Keys(x.shrunk))
	x.mu.Unlock()
	pages, err := x.listPages(ctx, shrunk)
	if err != nil {
		return err
	}
	for _, p := range shrunk {
		x.mu.Lock()
		delete(x.shrunk, p)
		x.mu.Unlock()
		if err := x.Bucket.TrimIndex(ctx, pages[p]); err != nil {
			x.add(rsm.Change{Partition: p, Kind: rsm.SegmentsRemoved})
			return err
		}
	}
	return nil
}
