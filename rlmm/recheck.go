package rlmm

import (
	"context"
	"errors"
	"time"

	"github.com/tierd/tierd/segment"
)

// firstLogStartDelay is how soon after its claim an offload daemon records where a partition's log starts.
const firstLogStartDelay = time.Minute

// Recheck withdraws the claim of id if the bucket begins with a segment that the claim has overlooked. An offload
// broker does not know what it has tiered, so a claim that was made against a wrong or lagging store may be false.
func (m *Manager) Recheck(ctx context.Context, id segment.Partition) error {
	var none segment.UUID
	suspect, err := m.overlookedFirstSegment(ctx, id)
	if err != nil || suspect == none {
		return err
	}
	// A segment that has just been swept is unknown too, but is not listed a second time.
	again, err := m.overlookedFirstSegment(ctx, id)
	if err != nil || again != suspect {
		return err
	}
	return m.WithdrawClaim(ctx, id)
}

// WithdrawClaim stops id from being served until it has been checked and claimed again.
func (c *Client) WithdrawClaim(ctx context.Context, id segment.Partition) error {
	return c.writeTo(ctx, id, tombstone(claimKind, segment.ID{Partition: id}))
}

// overlookedFirstSegment returns the bucket's first segment of id, if a daemon's claim
// should have known it and does not. Otherwise it returns the zero id.
func (m *Manager) overlookedFirstSegment(ctx context.Context, id segment.Partition) (overlooked segment.UUID, err error) {
	for first, err := range m.opts.Bucket.Segments(ctx, id) {
		if err != nil {
			return overlooked, err
		}
		_, err = m.query(ctx, id, Now(), func(p *partition) {
			if p.entries[first] == nil && p.startsWithItsClaim() {
				overlooked = first
			}
		})
		return overlooked, err // The rest of the listing is not needed.
	}
	return overlooked, nil
}

// startsWithItsClaim reports whether a daemon took p for one that had never been tiered, and nothing has
// expired since. Otherwise an unknown first segment is an expired one that a copy of the bucket has kept.
func (p *partition) startsWithItsClaim() bool {
	claimedAt := p.claim.meta.EventTime
	for _, e := range p.entries {
		if e.eventTime < claimedAt {
			return false
		}
	}
	logStartAt := p.offsetRecords[p.logStart()].meta.EventTime
	isFirstLogStart := logStartAt >= claimedAt && logStartAt-claimedAt < firstLogStartDelay.Milliseconds()
	return p.claimedByDaemon() && isFirstLogStart
}

// confirmClaim checks all of the bucket's segments of id again, and withdraws the claim if one is unknown.
func (m *Manager) confirmClaim(ctx context.Context, id segment.Partition) error {
	s, err := m.shardOf(ctx, id)
	if err != nil || m.opts.Bucket == nil {
		return err
	}
	err = m.checkBucket(ctx, s, id)
	if errors.Is(err, errUnknownSegment) {
		return errors.Join(err, m.WithdrawClaim(ctx, id))
	}
	if err != nil {
		return err
	}
	return m.ConfirmStore(ctx)
}
