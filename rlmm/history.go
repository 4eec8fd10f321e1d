package rlmm

import (
	"context"

	"github.com/tierd/tierd/segment"
)

// History returns the stored segments and the offset records of p, with all that was
// acknowledged before the call. While nothing changes, it returns the same pointer.
//
// It answers while the store is down too, as a lost record shows in it as a
// hole. Call [Manager.Confirm] before a local segment is dropped because of it.
func (m *Manager) History(ctx context.Context, p segment.Partition) (*segment.History, error) {
	return m.history(ctx, p, Now())
}

// HistorySince is History with all that was acknowledged before a moment, which comes from [Now].
// Calls with the same moment share one read of each shard, however many partitions they ask about.
func (m *Manager) HistorySince(ctx context.Context, p segment.Partition, since Moment) (*segment.History, error) {
	s, err := m.shardOf(ctx, p)
	if err != nil {
		return nil, notReady(p, err)
	}
	m.syncUnchanged(ctx, s, since)
	return m.history(ctx, p, since)
}

func (m *Manager) history(ctx context.Context, p segment.Partition, since Moment) (*segment.History, error) {
	var h *segment.History
	look := func(p *partition) { h = p.cachedHistory() }
	_, err := m.claimIfNeeded(ctx, p, func() (*shard, error) { return m.queryShard(ctx, p, since, allowUncheckedTail, look) })
	if err != nil {
		return nil, err
	}
	if h.LogStart < 0 {
		// With no log start, nothing shows as a hole, so the tail must be checked after all.
		if _, err := m.query(ctx, p, recent, look); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// HistoryFrom returns what is recorded of id from an offset on, as of a few
// seconds ago. Unlike [Manager.History], it does not begin to tier a partition that is unknown.
func (c *Client) HistoryFrom(id segment.Partition, from int64) (*segment.History, error) {
	var unknown partition
	h := unknown.buildHistory(from)
	err := c.inspect(id, func(p *partition) { h = p.buildHistory(from) })
	return h, err
}

func (p *partition) cachedHistory() *segment.History {
	h := p.history.Load()
	if h == nil {
		h = p.buildHistory(0)
		p.history.Store(h)
	}
	return h
}

// buildHistory leaves out the segments that end before from.
func (p *partition) buildHistory(from int64) *segment.History {
	start := p.logStart()
	h := &segment.History{
		LogStart:      start.offset,
		LogStartEpoch: start.epoch,
		Gaps:          p.gaps(),
		Dropped:       p.dropped(),
		EpochStarts:   p.epochStarts(),
	}
	if listed := p.listed[AllEpochs]; listed != nil {
		listed.AscendGreaterOrEqual(&entry{start: from - listed.maxSpan}, func(e *entry) bool {
			if e.stored() && e.end >= from {
				h.Segments = append(h.Segments, p.metadata(e))
			}
			return true
		})
	}
	return h
}
