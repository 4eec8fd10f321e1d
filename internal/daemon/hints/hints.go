// Package hints writes what spares the bucket's readers from listing and opening everything: each
// partition's index, and this daemon's change list.
//
// Nothing rests on a hint. One that is missing, stale or damaged costs a reader only time, so no copy
// waits for one, and any daemon may write or remove any of them. An idle daemon writes none.
package hints

import (
	"context"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	firstTidyDelay = 10 * time.Minute
	tidyInterval   = 6 * time.Hour
	// abandonedAge is the age at which a change list counts as that of a daemon that has stopped. It allows for clocks that differ.
	abandonedAge = time.Hour
)

// Options configure a [Writer].
type Options struct {
	Bucket *rsm.Bucket
	// MayWrite reports whether the store is up and is the cluster's, and the cluster is not paused.
	MayWrite func() bool
	// Report is told how each kind of work went; nil means well.
	Report func(work string, err error)
}

// A Writer follows the changes that a daemon makes to the bucket.
type Writer struct {
	Options
	changes *changeList
	indexer *indexer
}

// New returns a Writer that observes o.Bucket from now on. It makes no request.
func New(o Options) *Writer {
	w := &Writer{Options: o, changes: newChangeList(o), indexer: newIndexer(o)}
	o.Bucket.Observe(func(c rsm.Change) {
		w.changes.add(c)
		w.indexer.add(c)
	})
	return w
}

// Lead says which partitions the broker now leads and serves, with how many finished segments each has.
// The index of one that is new among them is checked against its copies, and is built or mended if it lags.
func (w *Writer) Lead(segments map[segment.Partition]int, copies Copies) {
	w.indexer.lead(segments, copies)
}

// Run writes hints until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { w.changes.run(ctx) })
	loops.Go(func() { retry.Loop(ctx, w.indexer.round) })
	if !retry.Sleep(ctx, firstTidyDelay) {
		return
	}
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		if !w.MayWrite() {
			return firstTidyDelay
		}
		w.report(ctx, "removing old indexes and change lists", w.tidy(ctx))
		return tidyInterval
	})
}

// tidy removes the hints that no longer describe anything.
func (w *Writer) tidy(ctx context.Context) error {
	stamps, err := w.Bucket.ChangeLists(ctx)
	if err != nil {
		return err
	}
	var abandoned []segment.UUID
	for writer, stamp := range stamps {
		if stamp.Modified != 0 && time.Since(time.UnixMilli(stamp.Modified)) > abandonedAge {
			abandoned = append(abandoned, writer)
		}
	}
	if err := w.Bucket.DeleteChanges(ctx, abandoned...); err != nil {
		return err
	}
	if err := w.Bucket.DeleteOrphanIndexes(ctx); err != nil {
		return err
	}
	return w.indexer.trim(ctx)
}

// report leaves out the failures that come from a stop.
func (o Options) report(ctx context.Context, work string, err error) {
	if ctx.Err() == nil {
		o.Report(work, err)
	}
}
