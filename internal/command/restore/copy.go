package restore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// parallelCopies is how many segments of a partition are copied side by side.
// It bounds the memory for indexes too: those of twice as many segments are in memory.
const parallelCopies = 16

// A copier stores the segments of a partition that is not served yet.
type copier struct {
	bucket    *rsm.Bucket
	plan      Partition
	to        segment.Partition
	clusterID string
	// segmentDone is called once for each planned segment. Calls may overlap.
	segmentDone func()

	// begun has the copies that this attempt has begun, finished or not.
	begun []segment.Metadata
}

// An openedSegment is a planned one with its source opened.
type openedSegment struct {
	plannedSegment
	// stored is nil for a new filler.
	stored *rsm.Segment
}

func (c *copier) open(ctx context.Context, s plannedSegment) (openedSegment, error) {
	if s.source == nil {
		return openedSegment{plannedSegment: s}, nil
	}
	stored, err := c.bucket.Open(ctx, s.source.Metadata)
	return openedSegment{plannedSegment: s, stored: stored}, err
}

// copyAll stores and checks the planned segments, and returns the segments to record. It deletes
// nothing: the copies of earlier attempts that are no longer needed are among those, as garbage.
func (c *copier) copyAll(ctx context.Context) ([]segment.Metadata, error) {
	earlier, err := catalog.Load(ctx, c.bucket, catalog.Partition{Partition: c.to}, nil)
	if err != nil {
		return nil, err
	}
	segments, err := c.copyMissing(ctx, reusableCopies(earlier))
	if err != nil {
		return nil, err
	}
	garbage := supersededCopies(earlier, segments)
	err = c.checkStored(ctx, earlier, segments)
	return append(segments, garbage...), err
}

// reusableCopies returns the whole copies of earlier attempts. Of several with one key, every attempt takes the one with the lowest id.
func reusableCopies(earlier *catalog.Stored) map[copyKey]segment.Metadata {
	reusable := map[copyKey]segment.Metadata{}
	for _, m := range earlier.History.Segments {
		other, found := reusable[keyOf(m.ID)]
		if !found || bytes.Compare(m.ID.UUID[:], other.ID.UUID[:]) < 0 {
			reusable[keyOf(m.ID)] = m
		}
	}
	return reusable
}

// copyMissing copies the planned segments that have no reusable copy, and returns a copy of each planned segment, in order.
// It works from the newest back, as an aborted transaction may be indexed only in the segment where it ends.
func (c *copier) copyMissing(ctx context.Context, reusable map[copyKey]segment.Metadata) ([]segment.Metadata, error) {
	newestFirst := slices.Clone(c.plan.planned)
	slices.Reverse(newestFirst)
	g, gctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelCopies)
	// fail waits for the copies under way. A failure of theirs goes before err, as it may have caused that.
	fail := func(err error) error { return cmp.Or(g.Wait(), err) }

	var segments []segment.Metadata
	var aborted []segment.AbortedTransaction
	for s, err := range ordered.Map(gctx, ordered.Of(slices.Values(newestFirst)), parallelCopies, c.open) {
		if err != nil {
			return nil, fail(withAdvice(err))
		}
		if s.stored != nil {
			ownIndex, _ := s.stored.Index(segment.TransactionIndex) // A missing index is the same as an empty one.
			aborted = overlappingAborted(s.plannedSegment, ownIndex, aborted)
		}
		if m, ok := reusable[s.key(c.to)]; ok {
			segments = append(segments, m)
			c.segmentDone()
			continue
		}
		if s.sourceIsCopy {
			return nil, fail(fmt.Errorf("the earlier copy %s is not whole in the bucket", c.bucket.Name(s.source.Metadata)))
		}
		m := s.newCopy(c.to)
		restored := c.rewrite(s, m, aborted)
		m.TxnIndexEmpty = restored.Indexes[segment.TransactionIndex] == nil
		segments = append(segments, m)
		c.begun = append(c.begun, m)
		g.Go(func() error {
			defer c.segmentDone()
			if s.stored == nil {
				return c.bucket.WriteFiller(gctx, m, batch.Empty(m.StartOffset, m.EndOffset), restored.Indexes, c.clusterID)
			}
			return c.bucket.Clone(gctx, s.stored, m, restored)
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	slices.Reverse(segments)
	return segments, nil
}

// rewrite returns what is written anew for the copy m of s. That is all but the log.
func (c *copier) rewrite(s openedSegment, m segment.Metadata, aborted []segment.AbortedTransaction) rsm.CloneOptions {
	r := rsm.CloneOptions{ClusterID: c.clusterID}
	// A new cluster hands out the old producer ids again, so their state must not come back.
	r.Indexes[segment.ProducerSnapshot] = segment.EmptySnapshot()
	r.Indexes[segment.LeaderEpochs] = segment.FormatCheckpoint([]segment.Epoch{{Start: c.plan.Start}})
	if s.stored == nil {
		return r
	}
	for _, kind := range []segment.Index{segment.OffsetIndex, segment.TimeIndex} {
		index, _ := s.stored.Index(kind) // Every segment has these two.
		r.Indexes[kind] = segment.CutIndex(m, kind, index, m.EndOffset)
	}
	r.Indexes[segment.TransactionIndex] = transactionIndex(aborted, m.EndOffset)
	r.Sources = append(slices.Clone(s.stored.Sources), s.stored.ID.Partition.TopicID)
	r.End = min(s.endPosition, s.stored.End)
	switch {
	case s.breaksOff:
		r.Open = &[]segment.OpenTransaction{} // The open transactions are aborted here, so none is left.
	case s.scannedOpen != nil:
		r.Open = s.scannedOpen
	default:
		r.Open = openAtEnd(s.stored)
	}
	return r
}

// checkStored fails unless a new listing shows each of the segments whole.
func (c *copier) checkStored(ctx context.Context, earlier *catalog.Stored, segments []segment.Metadata) error {
	stored, err := catalog.Load(ctx, c.bucket, catalog.Partition{Partition: c.to}, earlier)
	if err != nil {
		return err
	}
	for _, m := range segments {
		entry := stored.Entries[m.ID.UUID]
		if entry == nil || entry.Damage != nil {
			return fmt.Errorf("the copy %s is not whole in the bucket", c.bucket.Name(m))
		}
	}
	return nil
}
