package rlmm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

const parallelListings = 64

// checkWholeCopy fails with [ErrOtherStore] unless the store lists all objects of every segment that is needed. It is for a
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
	for p := range summaries {
		g.Go(func() error { return c.checkWholePartition(ctx, p, since) })
	}
	return g.Wait()
}

// neededInCopy returns the finished segments of id that readers see, and if it is held, also those that have expired.
// Those in isSettled are the replacements that the bucket must show to stand.
func (c *Client) neededInCopy(id segment.Partition) (needed []segment.Metadata, isSettled map[segment.UUID]bool, err error) {
	isHeld := c.knownHolds().Has(id.TopicID)
	isSettled = map[segment.UUID]bool{}
	err = c.inspect(id, func(p *partition) {
		for _, e := range p.entries {
			isKeptByHold := isHeld && e.has(startKind) && e.finished() && !e.superseded
			if isKeptByHold || (e.stored() && p.deletion == nil) {
				needed = append(needed, p.metadata(e))
			}
			if e.stored() && e.uuid.IsReplacement() {
				isSettled[e.uuid] = !slices.ContainsFunc(p.family(e), (*entry).isUnsettled)
			}
		}
	})
	slices.SortFunc(needed, func(a, b segment.Metadata) int { return cmp.Compare(a.StartOffset, b.StartOffset) })
	return needed, isSettled, err
}

func (c *Client) checkWholePartition(ctx context.Context, p segment.Partition, since int64) error {
	needed, isSettled, err := c.neededInCopy(p)
	if err != nil || needed == nil {
		return err
	}
	isWhole := map[segment.UUID]bool{}
	members := map[segment.Family]int{}
	for id, err := range c.opts.Bucket.Whole(ctx, p) {
		if err != nil {
			return err
		}
		isWhole[id] = true
		members[id.Family()]++
	}
	for _, md := range needed {
		isCopied := isWhole[md.ID.UUID]
		if isCopied && isSettled[md.ID.UUID] && members[md.ID.UUID.Family()] > 1 {
			isCopied, err = c.opts.Bucket.Stands(ctx, md)
		}
		if err != nil {
			return err
		}
		if md.EventTime >= since && !isCopied {
			c.incomplete.Store(&p)
			return fmt.Errorf("%w: it is an incomplete copy, which lacks an object of %s, at offset %d. %s",
				ErrOtherStore, md.ID, md.StartOffset, otherStoreRemedy)
		}
	}
	return nil
}
