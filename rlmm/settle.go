package rlmm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

const (
	// supersededDelay is how long a superseded segment's objects stay, so that the reads under way can end.
	supersededDelay = 20 * time.Second
	// replacementTimeout is how long a replacement may stay open. Its command has then been killed.
	replacementTimeout = 24 * time.Hour
	parallelSettles    = 32
	// settleTimeout is how long [Client.AwaitSettled] waits, and settlePause how long it sleeps between two looks.
	settleTimeout = time.Minute
	settlePause   = 250 * time.Millisecond
)

// AwaitSettled waits until the bucket shows the replacements that some partitions have had.
// Before that, a reader of the bucket alone, such as a restore, takes the old segments.
func (c *Client) AwaitSettled(ctx context.Context, partitions []segment.Partition) error {
	return retry.Do(ctx, settleTimeout, settlePause, func() error {
		if err := c.Load(ctx); err != nil {
			return err
		}
		for _, id := range partitions {
			unsettled, err := c.Unsettled(id)
			if err != nil {
				return err
			}
			if unsettled != nil {
				return fmt.Errorf("the bucket does not show yet that %s of %s is replaced, so a restore would take the old segment; "+
					"see `tierd status` for what holds the daemons up, and run this again", unsettled[0], id)
			}
		}
		return nil
	})
}

// A settlement makes garbage of a superseded segment, once the bucket shows that another stands in its place.
type settlement struct {
	old segment.Metadata
	// successor is nil if that has been deleted too.
	successor *segment.Metadata
	// afterLastFinish is an offset of the shard that lies after the successor's finish record.
	afterLastFinish int64
}

// settleShard settles the superseded segments, and abandons the replacements that will never finish.
// It removes no object, so neither a hold nor a restore stops it.
func (w *sweeper) settleShard(ctx context.Context, s *shard) error {
	var settlements []settlement
	var abandons []event
	err := s.view(func() error {
		for _, p := range s.partitions {
			for e := range p.replacing {
				switch id := p.segmentID(e); {
				case e.isUnsettled() && !w.failed[id].backingOff():
					settlements = append(settlements, p.settlementOf(e))
				case e.open() && s.isHopeless(p, e):
					abandons = append(abandons, w.client.newEvent(abandonKind, id))
				}
			}
		}
		return nil
	})
	if err == nil {
		err = s.writeInBatches(ctx, abandons)
	}
	for batch := range slices.Chunk(settlements, maxSweepBatch) {
		if err == nil {
			err = w.settle(ctx, s, batch)
		}
	}
	return err
}

func (p *partition) settlementOf(e *entry) settlement {
	s := settlement{old: p.metadata(e), afterLastFinish: p.afterLastFinish}
	if successor := p.storedIn(e); successor != nil {
		s.successor = new(p.metadata(successor))
	}
	return s
}

// isHopeless reports whether an open replacement will never finish. It says no while the metadata may have lost that finish.
func (s *shard) isHopeless(p *partition, e *entry) bool {
	if p.deletion != nil {
		return true
	}
	if _, err := s.servedPartition(p.id); err != nil || !s.tailChecked {
		return false
	}
	stored := p.storedIn(e)
	hasNothingToReplace := stored == nil || stored.uuid.Generation() >= e.uuid.Generation()
	return hasNothingToReplace || time.Since(time.UnixMilli(e.eventTime)) > replacementTimeout
}

// settle first lets the bucket know how far the shard has reached, so that the loss of a successor's finish would show.
func (w *sweeper) settle(ctx context.Context, s *shard, batch []settlement) error {
	if err := w.inBatch.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.inBatch.Release(1)
	if err := w.client.ConfirmStore(ctx); err != nil {
		return err
	}
	if err := w.client.CheckNotPaused(); err != nil {
		return err
	}
	for _, one := range batch {
		if err := w.client.ensureEndObject(ctx, s, one.afterLastFinish); err != nil {
			return err
		}
	}
	failures := make([]error, len(batch))
	var g errgroup.Group
	g.SetLimit(parallelSettles)
	for i, one := range batch {
		if one.successor != nil {
			g.Go(func() error {
				failures[i] = w.bucket.ConfirmReplacement(ctx, *one.successor)
				return nil
			})
		}
	}
	_ = g.Wait() // The failures are taken one by one.
	var deletes []event
	for i, one := range batch {
		if failures[i] != nil {
			w.trackFailure(one.old.ID, failures[i])
			continue
		}
		delete(w.failed, one.old.ID)
		record := w.client.newEvent(deleteKind, one.old.ID)
		record.meta.Custom = one.old.Custom
		deletes = append(deletes, record)
	}
	return s.writeInBatches(ctx, deletes)
}
