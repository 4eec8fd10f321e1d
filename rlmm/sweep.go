package rlmm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

const (
	// maxSweepBatch is the most segments that one plan removes.
	maxSweepBatch = 300
	// maxFailures bounds the requests of one batch to a store that deletes nothing.
	maxFailures = 20
	// strayMaxAge is how long the records of a copy stay once its start record is gone.
	strayMaxAge = time.Minute
	// keptTTL is how long the sweeper believes, without a new listing, that a topic is still held, or that a restore still copies from it.
	keptTTL = 10 * time.Second

	// A removal that has failed is tried again after a quarter of the time for which it has been failing, within these bounds.
	minRetryDelay = 10 * time.Second
	maxRetryDelay = time.Hour
)

// A sweeper removes the objects of garbage, and then its records. A Manager runs one, for the shards that its broker leads.
type sweeper struct {
	client *Client
	bucket Bucket // It is nil if another storage manager owns the objects.

	// strays are the copies that have records but no start record, each with the time when it was first seen.
	// previousStrays are those of the sweep before, so that a stray that has gone is forgotten.
	strays, previousStrays map[segment.ID]time.Time
	// failed holds the segments whose objects could not be removed.
	failed map[segment.ID]failedRemoval

	// kept are the ids of the topics that are held, or that restores copy from. Nothing of them is removed.
	kept     map[segment.UUID]bool
	keptRead time.Time

	// inBatch is held from the check before a batch until its end.
	inBatch *semaphore.Weighted
}

func newSweeper(client *Client, bucket Bucket) *sweeper {
	return &sweeper{
		client:  client,
		bucket:  bucket,
		strays:  map[segment.ID]time.Time{},
		failed:  map[segment.ID]failedRemoval{},
		inBatch: semaphore.NewWeighted(1),
	}
}

// A failedRemoval says when the removal of a segment first failed, and when and why it last did.
type failedRemoval struct {
	first, last time.Time
	err         error
}

// backingOff reports whether it is too early to try again. The delay grows because the store may lock an object for years.
func (f failedRemoval) backingOff() bool {
	delay := min(max(f.last.Sub(f.first)/4, minRetryDelay), maxRetryDelay)
	return time.Since(f.last) < delay
}

// A sweepPlan is one batch of a sweep.
type sweepPlan struct {
	segments []garbage
	// emptyPartitions belong to deleted topics, and have only their descriptors, claims and deletion records left.
	emptyPartitions []segment.Partition
	// tombstones remove records that need nothing removed from the bucket first.
	tombstones []event
}

func (p *sweepPlan) touchesBucket() bool { return len(p.segments)+len(p.emptyPartitions) > 0 }

func (p *sweepPlan) isEmpty() bool { return len(p.tombstones) == 0 && !p.touchesBucket() }

// A garbage is a copy that is to be removed.
type garbage struct {
	segment.Metadata
	// finished says that the copy was finished, and so has no open upload to look for.
	finished bool
	// mayStand says that it is a replacement that did not finish, of a segment that is still stored.
	mayStand bool
	// tombstones are written once its objects are gone.
	tombstones []event
}

// sweep removes all that is due. A failure in one shard does not hold up the others.
func (w *sweeper) sweep(ctx context.Context) error {
	if w.client.IsPaused() {
		return nil
	}
	w.previousStrays = w.strays
	w.strays = map[segment.ID]time.Time{}
	if time.Since(w.keptRead) > keptTTL {
		w.kept = nil
	}
	var failure error
	for _, s := range w.client.ledShards() {
		err := w.sweepShard(ctx, s)
		if err != nil && !errors.Is(err, errLoading) && !errors.Is(err, ErrPaused) {
			failure = err
		}
	}
	// A segment that is still ours to remove has been tried again by now. So these are gone, or another broker's.
	maps.DeleteFunc(w.failed, func(_ segment.ID, f failedRemoval) bool { return time.Since(f.last) > 2*maxRetryDelay })
	if failure != nil {
		return failure
	}
	// A failure is still reported while its segment waits for the next try.
	for _, f := range w.failed {
		if f.backingOff() {
			return f.err
		}
	}
	return nil
}

func (w *sweeper) sweepShard(ctx context.Context, s *shard) error {
	if w.bucket != nil {
		if err := w.settleShard(ctx, s); err != nil {
			return err
		}
	}
	for {
		isDone, err := w.sweepBatch(ctx, s)
		if err != nil || isDone {
			return err
		}
	}
}

func (w *sweeper) sweepBatch(ctx context.Context, s *shard) (isDone bool, _ error) {
	if err := w.inBatch.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer w.inBatch.Release(1)
	plan, err := w.checkedPlan(ctx, s)
	if err != nil || plan.isEmpty() {
		return true, err
	}
	return false, w.carryOut(ctx, s, plan)
}

// awaitBatch returns once the batch under way has ended. Every later one knows of the holds and the pause that are recorded by now.
func (w *sweeper) awaitBatch(ctx context.Context) error {
	if err := w.inBatch.Acquire(ctx, 1); err != nil {
		return err
	}
	w.inBatch.Release(1)
	return nil
}

// checkedPlan returns the next batch. If that would delete objects, it first confirms
// the store and lists the holds and the restores' sources, and then plans again with what it has learned.
func (w *sweeper) checkedPlan(ctx context.Context, s *shard) (sweepPlan, error) {
	plan, err := w.plan(s)
	if err != nil || !plan.touchesBucket() || w.bucket == nil {
		return plan, err
	}
	protections, err := w.client.BeforeDelete(ctx)
	if err != nil {
		return sweepPlan{}, err
	}
	w.kept = protections.KeptSources()
	for topic := range protections.Holds {
		w.kept[topic] = true
	}
	w.keptRead = time.Now()
	if s.topic != w.client.Life() {
		return sweepPlan{}, errLoading // The shard is of a metadata topic that has been lost since.
	}
	return w.plan(s)
}

func (w *sweeper) plan(s *shard) (plan sweepPlan, err error) {
	held := w.client.RecordedHolds()
	err = s.view(func() error {
		for _, p := range s.partitions {
			if !w.kept[p.id.TopicID] && !held.Has(p.id.TopicID) {
				w.planPartition(&plan, p)
			}
		}
		return nil
	})
	return plan, err
}

func (w *sweeper) planPartition(plan *sweepPlan, p *partition) {
	for _, obsolete := range p.obsoleteOffsetRecords() {
		plan.tombstones = append(plan.tombstones, obsolete.asTombstone())
	}
	for e := range w.client.sweepableNow(p) {
		if len(plan.segments) >= maxSweepBatch {
			return
		}
		id := p.segmentID(e)
		switch {
		case !e.has(startKind):
			firstSeen := w.trackStray(id)
			if time.Since(firstSeen) >= strayMaxAge {
				plan.tombstones = append(plan.tombstones, p.tombstones(e)...)
			}
		case w.bucket != nil && w.client.isDue(p, e) && !w.failed[id].backingOff():
			g := garbage{Metadata: p.metadata(e), finished: e.finished(), mayStand: p.mayStand(e), tombstones: p.tombstones(e)}
			plan.segments = append(plan.segments, g)
		case e.hasVoidAbandon():
			// Should the finish record ever be written again, the abandon record would come first, and count.
			plan.tombstones = append(plan.tombstones, tombstone(abandonKind, id))
		}
	}
	if p.deletion == nil || !p.isEmpty() {
		return
	}
	if time.Now().After(graceEnd(p.deletion.meta.EventTime, w.client.opts.DeleteGrace)) {
		plan.emptyPartitions = append(plan.emptyPartitions, p.id)
	}
}

// trackStray remembers a stray for the next sweep, and returns when it was first seen.
func (w *sweeper) trackStray(id segment.ID) time.Time {
	firstSeen, ok := w.previousStrays[id]
	if !ok {
		firstSeen = time.Now()
	}
	w.strays[id] = firstSeen
	return firstSeen
}

// carryOut removes the objects of a plan, and then the records of those that are gone, even if others have stayed.
func (w *sweeper) carryOut(ctx context.Context, s *shard, plan sweepPlan) error {
	segmentTombstones, failure := w.removeSegments(ctx, plan.segments)
	partitionTombstones, err := w.removePartitions(ctx, plan.emptyPartitions)
	if err != nil {
		failure = err
	}
	if err := s.writeInBatches(ctx, slices.Concat(segmentTombstones, partitionTombstones, plan.tombstones)); err != nil {
		return err
	}
	return failure
}

// removeSegments returns the tombstones of the segments whose objects are gone. If the segments do not
// go together, it tries them singly, so that one locked object keeps only its own segment.
func (w *sweeper) removeSegments(ctx context.Context, all []garbage) (tombstones []event, failure error) {
	var allGone bool
	if len(all) > 1 {
		err := w.deleteObjects(ctx, all...)
		allGone = err == nil
	}
	var failures int
	for _, g := range all {
		if failures == maxFailures {
			break
		}
		if !allGone {
			if err := w.deleteObjects(ctx, g); err != nil {
				w.trackFailure(g.ID, err)
				failure = err
				failures++
				continue
			}
		}
		delete(w.failed, g.ID)
		tombstones = append(tombstones, g.tombstones...)
	}
	return tombstones, failure
}

func (w *sweeper) trackFailure(id segment.ID, err error) {
	f, failedBefore := w.failed[id]
	if !failedBefore {
		f.first = time.Now()
	}
	f.last = time.Now()
	f.err = err
	w.failed[id] = f
}

func (w *sweeper) deleteObjects(ctx context.Context, all ...garbage) error {
	var segments, unfinished []segment.Metadata
	for _, g := range all {
		if g.mayStand {
			if err := w.client.checkDoesNotStand(ctx, g.Metadata); err != nil {
				return fmt.Errorf("%s: %w", g.ID.Partition, err)
			}
		}
		segments = append(segments, g.Metadata)
		if !g.finished {
			unfinished = append(unfinished, g.Metadata)
		}
	}
	if err := w.bucket.AbortUploads(ctx, unfinished...); err != nil {
		return err
	}
	return w.bucket.Delete(ctx, segments...)
}

// removePartitions deletes the partitions' descriptors, and returns the tombstones of their last records.
func (w *sweeper) removePartitions(ctx context.Context, partitions []segment.Partition) (tombstones []event, err error) {
	if len(partitions) > 0 && w.bucket != nil {
		if err := w.bucket.DeleteDescriptors(ctx, partitions...); err != nil {
			return nil, err
		}
	}
	for _, p := range partitions {
		id := segment.ID{Partition: p}
		tombstones = append(tombstones, tombstone(claimKind, id), tombstone(topicDeletedKind, id))
	}
	return tombstones, nil
}
