package rlmm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

const parallelListings = 64

// checkWholeCopy fails with [ErrOtherStore] unless the store lists all objects of every finished segment. It is for a
// paused cluster, whose segments stand still. The caller holds c.checkingStore.
func (c *Client) checkWholeCopy(ctx context.Context, since int64) error {
	if err := c.syncAll(ctx, c.usableShards()); err != nil {
		return err
	}
	// A refusal is checked again every few seconds, which must not list the whole bucket each time.
	if p := c.incomplete.Load(); p != nil {
		if err := c.checkWholePartition(ctx, *p, since); err != nil {
			return err
		}
	}
	summaries, err := c.Summaries()
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelListings)
	for p, summary := range summaries {
		if summary.Segments > 0 && summary.Deleted.IsZero() {
			g.Go(func() error { return c.checkWholePartition(ctx, p, since) })
		}
	}
	return g.Wait()
}

func (c *Client) checkWholePartition(ctx context.Context, p segment.Partition, since int64) error {
	history, err := c.HistoryFrom(p, 0)
	if err != nil {
		return err
	}
	isWhole := map[segment.UUID]bool{}
	for id, err := range c.opts.Bucket.Whole(ctx, p) {
		if err != nil {
			return err
		}
		isWhole[id] = true
	}
	for _, md := range history.Segments {
		if md.EventTime >= since && !isWhole[md.ID.UUID] {
			c.incomplete.Store(&p)
			return fmt.Errorf("%w: it is an incomplete copy, which lacks an object of %s, at offset %d. %s",
				ErrOtherStore, md.ID, md.StartOffset, otherStoreRemedy)
		}
	}
	return nil
}
