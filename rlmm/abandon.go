package rlmm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/segment"
)

// A copy that looks open may be one whose finish record was lost, and then the
// only copy of its records. So if it has a manifest, it is abandoned only when
// its uploader saw it fail, finished segments cover it, or it has expired.
//
// A Manager abandons its own broker's copies. A command abandons those of a broker that is gone, through a Client.

// abandonFailed abandons this broker's copies that have failed or stalled, those from before a restart too.
func (m *Manager) abandonFailed(ctx context.Context) error {
	if m.opts.Bucket != nil {
		m.trackRecordedCopies()
	}
	var failure error
	for id, c := range m.copies.all() {
		if err := m.abandonIfOverdue(ctx, id, c); err != nil {
			failure = err
		}
	}
	return failure
}

// trackRecordedCopies tracks every copy of this broker that the metadata shows as open.
func (m *Manager) trackRecordedCopies() {
	for _, s := range m.usableShards() {
		_ = s.view(func() error { // Client.refresh reports a shard that cannot be viewed.
			for _, p := range s.partitions {
				if p.openCount == 0 {
					continue
				}
				for e := range p.pending {
					if e.open() && e.starter == m.opts.BrokerID {
						m.copies.track(p.segmentID(e))
					}
				}
			}
			return nil
		})
	}
}

// abandonIfOverdue leaves a copy alone while one of its steps runs.
func (m *Manager) abandonIfOverdue(ctx context.Context, id segment.ID, c *openCopy) error {
	idle := c.busy.TryAcquire(1)
	if !idle {
		return nil
	}
	defer c.busy.Release(1)
	if !time.Now().After(c.deadline) {
		return nil
	}
	if err := m.abandonOwn(ctx, id, c); err != nil {
		return err
	}
	m.copies.forget(id)
	return nil
}

// abandonOwn abandons a copy that this broker began, if that is safe.
func (m *Manager) abandonOwn(ctx context.Context, id segment.ID, c *openCopy) error {
	if m.opts.Bucket == nil {
		return nil // The broker cleans up after its own storage manager.
	}
	facts, err := m.readCopy(ctx, id)
	if err != nil {
		return err
	}
	sawItFail := c.uploaded != nil && !c.finishing
	if sawItFail && !facts.has(startKind) {
		// The copy was swept while we were frozen, and we have written objects since. So we record it as garbage again.
		start := event{kind: startKind, meta: *c.uploaded}
		return facts.shard.write(ctx, m.newEvent(deleteKind, id), start, m.newEvent(abandonKind, id))
	}
	if !facts.open() {
		return nil
	}
	if !sawItFail {
		safe, err := m.safeToAbandon(ctx, facts)
		if !safe {
			return err
		}
	}
	return facts.shard.write(ctx, m.newEvent(abandonKind, id))
}

// MayAbandon reports whether an open copy, whose broker is gone, is garbage. It changes nothing.
func (c *Client) MayAbandon(ctx context.Context, id segment.ID) (bool, error) {
	facts, err := c.readCopy(ctx, id)
	if err != nil || !facts.open() {
		return facts.abandoned, err
	}
	return c.safeToAbandon(ctx, facts)
}

// Abandon gives up an open copy, whose broker is gone, if it is garbage, and reports whether it is.
// If the copy's finish is recorded first, it is no garbage after all.
func (c *Client) Abandon(ctx context.Context, id segment.ID) (garbage bool, err error) {
	facts, err := c.readCopy(ctx, id)
	if err != nil || !facts.open() {
		return facts.abandoned, err
	}
	safe, err := c.safeToAbandon(ctx, facts)
	if !safe {
		return false, err
	}
	if err := facts.shard.write(ctx, c.newEvent(abandonKind, id)); err != nil {
		return false, fmt.Errorf("abandon %s: %w", id, err)
	}
	facts, err = c.readCopy(ctx, id)
	return facts.abandoned, err
}

// safeToAbandon reports whether an open copy that nobody saw fail can be given up with no loss of records.
func (c *Client) safeToAbandon(ctx context.Context, facts copyFacts) (bool, error) {
	if facts.uuid.IsReplacement() {
		stands, err := c.opts.Bucket.Stands(ctx, facts.metadata)
		return err == nil && !stands && !facts.unclaimed, err
	}
	// An abandoned copy has no grace. So if there is a grace, a deleted copy that is whole is left to the sweeper, which observes it.
	deletedWithNoGrace := facts.deleted && c.opts.DeleteGrace == 0
	if deletedWithNoGrace || facts.covered {
		return true, nil
	}
	if facts.unclaimed || facts.finishMayBeLost {
		return false, nil
	}
	_, hasManifest, err := c.opts.Bucket.Has(ctx, facts.metadata)
	if err != nil || hasManifest {
		return false, err
	}
	// A wrong store would lack the manifest too.
	if err := c.ConfirmStore(ctx); err != nil {
		return false, err
	}
	return true, nil
}

// copyFacts are what the metadata says of a copy at one moment. If the copy is unknown, only shard is set.
type copyFacts struct {
	shard *shard
	entry
	metadata segment.Metadata
	// deleted says that the copy or its topic was deleted, for a reason that is known.
	deleted bool
	// covered says that the copy is open, and that finished segments hold all of its retained records.
	covered bool
	// unclaimed says that its partition has no claim, so that the metadata may be incomplete.
	unclaimed bool
}

// readCopy returns the facts with all that was acknowledged before the call.
func (c *Client) readCopy(ctx context.Context, id segment.ID) (copyFacts, error) {
	s, err := c.syncedShardOf(ctx, id.Partition)
	if err != nil {
		return copyFacts{}, err
	}
	facts := copyFacts{shard: s}
	err = s.view(func() error {
		p := s.partitions[keyOf(id.Partition)]
		if p == nil || p.entries[id.UUID] == nil {
			return nil
		}
		e := p.entries[id.UUID]
		_, claimErr := s.servedPartition(id.Partition)
		facts.entry = *e
		facts.metadata = p.metadata(e)
		facts.deleted = (!p.visible(e) || p.deletion != nil) && !e.unexplained
		facts.covered = e.open() && p.isCovered(e)
		facts.unclaimed = errors.Is(claimErr, errUnclaimed)
		return nil
	})
	return facts, err
}

// isCovered reports whether each retained offset of e is also in a finished segment of the same epoch, or a newer one.
func (p *partition) isCovered(e *entry) bool {
	offset := max(e.start, p.logStart().offset)
	for offset <= e.end {
		other := p.find(AllEpochs, offset)
		if other == nil {
			return false
		}
		last := min(e.end, other.end)
		if segment.EpochAt(other.epochs, last) < segment.EpochAt(e.epochs, last) {
			return false
		}
		offset = last + 1
	}
	return true
}
