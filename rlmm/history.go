package rlmm

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/segment"
)

// History returns that of p. With fresh set, it holds all that was
// acknowledged before the call. While nothing changes, it is the same pointer.
//
// It answers while the store is down too, as a lost record shows in it as a
// hole. Call [Manager.Confirm] before a local copy goes on its word.
func (m *Manager) History(ctx context.Context, p segment.Partition, fresh bool) (h *segment.History, err error) {
	look := func(p *partition) {
		if h = p.history.Load(); h == nil {
			h = p.buildHistory(0)
			p.history.Store(h)
		}
	}
	if _, err = m.answer(ctx, p, fresh, false, look); err != nil {
		return nil, fmt.Errorf("%w for %s: %w", ErrNotReady, p, err)
	}
	if h.LogStart < 0 { // With no log start, nothing shows as a hole.
		_, err = m.query(ctx, p, false, look)
	}
	if err != nil {
		return nil, err
	}
	return h, nil
}

// buildHistory leaves out the segments that end before from.
func (p *partition) buildHistory(from int64) *segment.History {
	start := p.logStart()
	h := &segment.History{LogStart: start.offset, LogStartEpoch: start.epoch, Gaps: p.gaps(), Dropped: p.dropped(), EpochStarts: p.epochStarts()}
	if x := p.listed[AllEpochs]; x != nil {
		x.AscendGreaterOrEqual(&entry{start: from - x.span}, func(e *entry) bool {
			if e.stored() && e.end >= from {
				h.Segments = append(h.Segments, p.metadata(e))
			}
			return true
		})
	}
	return h
}

// HistoryFrom returns what is recorded of id from an offset on, as of a few
// seconds ago. Unlike History, it does not begin to tier a partition that is unknown.
func (m *Manager) HistoryFrom(id segment.Partition, from int64) (h *segment.History, err error) {
	h = (&partition{}).buildHistory(from)
	err = m.inspect(id, func(p *partition) { h = p.buildHistory(from) })
	return h, err
}

// FirstOffset returns the first offset of id that is neither deleted nor lost, as of a few seconds ago. It never waits.
func (m *Manager) FirstOffset(id segment.Partition) (first int64, known bool) {
	shards := m.usableShards(false)
	if shards == nil {
		return 0, false
	}
	s := homeOf(shards, id)
	_ = s.view(func() error { // A shard that is not ready knows nothing.
		p := s.partitions[keyOf(id)]
		if p == nil {
			return nil
		}
		first = p.logStart().offset
		known = first >= 0
		for _, gap := range p.gaps() {
			if gap.First <= first {
				first = max(first, gap.Last+1)
			}
		}
		return nil
	})
	return first, known
}

// Knows reports whether anything is recorded of p, as of a few seconds ago, or was before the metadata was lost.
// Unlike the queries, it does not begin to tier a partition that is unknown.
func (m *Manager) Knows(ctx context.Context, p segment.Partition) (known bool, err error) {
	s, err := m.shardOf(ctx, p)
	look := func() error {
		known = s.partitions[keyOf(p)] != nil
		return nil
	}
	if err == nil && s.view(look) != nil {
		if err = s.sync(ctx); err == nil {
			err = s.view(look)
		}
	}
	if err == nil && !known {
		known, err = m.wasNoted(ctx, p)
	}
	if err != nil {
		return false, fmt.Errorf("%w for %s: %w", ErrNotReady, p, err)
	}
	return known, nil
}
