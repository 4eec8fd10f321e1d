package rlmm

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// While a cluster is paused, no copy starts or finishes, nothing is swept, and no store is bound anew. So the
// bucket can be copied, and some brokers can read from the copy while others still read from the original.

const pauseNotice = "pause"

// ErrPaused means that an operator has stopped the cluster's uploads and deletes.
var ErrPaused = errors.New("the cluster is paused; `tierd pause --off` ends that")

// PausedSince returns the zero time unless the cluster is paused, as of a few seconds ago. It never waits.
func (c *Client) PausedSince() time.Time { return givenAt(c.notices(pauseNotice)[""]) }

// IsPaused is as of a few seconds ago, and never waits.
func (c *Client) IsPaused() bool { return !c.PausedSince().IsZero() }

// CheckNotPaused returns [ErrPaused] or nil. Just after [Client.ConfirmStore], its answer is up to date.
func (c *Client) CheckNotPaused() error {
	if c.IsPaused() {
		return ErrPaused
	}
	return nil
}

// Pause needs no store. Once [Client.CallDaemons] has returned, those that have answered finish no copy and remove no segment.
func (c *Client) Pause(ctx context.Context) error {
	if _, err := c.syncedFirstShard(ctx); err != nil || c.IsPaused() {
		return err
	}
	return c.giveNotice(ctx, pauseNotice, time.Now())
}

// IsCopyOfStore reports whether these settings name another store than the metadata is bound to.
func (c *Client) IsCopyOfStore(ctx context.Context) (bool, error) {
	first, err := c.syncedFirstShard(ctx)
	if err != nil {
		return false, err
	}
	bound := first.currentBinding()
	return bound != nil && bound.location != c.locationDigest(), nil
}

// Resume ends a pause. If this store is a copy of the one that the metadata is bound to, it must have every segment, and
// is bound in its place. The caller must have made sure that the daemons use it.
func (c *Client) Resume(ctx context.Context) (hasMoved bool, _ error) {
	if err := c.ConfirmStore(ctx); err != nil {
		return false, err
	}
	first, err := c.syncedFirstShard(ctx)
	if err != nil {
		return false, err
	}
	bound := first.currentBinding()
	hasMoved = bound != nil && bound.location != c.locationDigest()
	if hasMoved {
		if err := c.copyHoldsToStore(ctx); err != nil {
			return false, err
		}
		if _, err := c.writeBinding(ctx, first, bound.segmentsSince, bound.claimsSince); err != nil {
			return false, fmt.Errorf("bind the store: %w", err)
		}
	}
	return hasMoved, c.liftNotice(ctx, pauseNotice)
}
