package rlmm

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/tierd/tierd/segment"
)

// A Range is the offsets from First to Last, both included.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// A History is all that is recorded of an offloaded partition at one moment.
// It must not be changed.
type History struct {
	Segments      []segment.Metadata // the finished ones, by start offset
	LogStart      int64              // -1 if none is recorded
	LogStartEpoch int32              // the leader epoch in which it was recorded
	Gaps          []Range            // by first offset
}

// History returns that of p. With fresh set, it holds all that was
// acknowledged before the call. While nothing changes, it is the same pointer.
func (m *Manager) History(ctx context.Context, p segment.Partition, fresh bool) (h *History, err error) {
	_, err = m.query(ctx, p, fresh, func(p *partition) {
		if h = p.history.Load(); h == nil {
			h = p.buildHistory()
			p.history.Store(h)
		}
	})
	return h, err
}

func (p *partition) buildHistory() *History {
	start := p.logStart()
	h := &History{LogStart: start.offset, LogStartEpoch: start.epoch, Gaps: p.gaps()}
	if x := p.listed[AllEpochs]; x != nil {
		h.Segments = make([]segment.Metadata, 0, x.Len())
		x.Ascend(func(e *entry) bool {
			if e.state() == segment.CopyFinished {
				h.Segments = append(h.Segments, p.metadata(e))
			}
			return true
		})
	}
	return h
}

// Knows reports whether anything is recorded of p, as of a few seconds ago.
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
	if err != nil {
		return false, fmt.Errorf("%w for %s: %w", ErrNotReady, p, err)
	}
	return known, nil
}

// A Piece is the part of a segment that belongs to a partition's log.
type Piece struct {
	Range
	Segment *segment.Metadata
}

// SegmentsOf yields the segment of each piece.
func SegmentsOf(pieces []Piece) iter.Seq[segment.Metadata] {
	return func(yield func(segment.Metadata) bool) {
		for _, p := range pieces {
			if !yield(*p.Segment) {
				return
			}
		}
	}
}

// Chain returns the pieces that hold the log from its start up to, but not
// including, end: in order, with no overlap, and with holes only where no
// segment can serve. The log has the leader epoch epoch at end.
//
// Replicas roll at different offsets, and an unclean election leaves records
// in the bucket that are no longer in the log. But two logs that agree on the
// epoch of an offset agree on all before it, and epochs only rise. So the
// chain is built backwards, each time from the newest epoch that can come next.
func (h *History) Chain(end int64, epoch int32) (chain []Piece) {
	// reach[i] is the greatest end offset among the first i+1 segments.
	reach := make([]int64, len(h.Segments))
	for i, m := range h.Segments {
		reach[i] = max(m.EndOffset, reach[max(i, 1)-1])
	}
	for end > max(h.LogStart, 0) {
		var best Piece
		var bestEpoch int32
		i := sort.Search(len(h.Segments), func(i int) bool { return h.Segments[i].StartOffset >= end })
		for i--; i >= 0 && (best.Segment == nil || reach[i] >= best.Last); i-- {
			m := &h.Segments[i]
			last := min(m.EndOffset, end-1)
			if later := slices.IndexFunc(m.Epochs, func(e segment.Epoch) bool { return e.Epoch > epoch }); later >= 0 {
				last = min(last, m.Epochs[later].Start-1)
			}
			first, lastEpoch := max(m.StartOffset, h.LogStart), segment.EpochAt(m.Epochs, last)
			if last >= first && (best.Segment == nil || cmp.Or(cmp.Compare(last, best.Last), cmp.Compare(lastEpoch, bestEpoch)) >= 0) {
				best, bestEpoch = Piece{Range{first, last}, m}, lastEpoch
			}
		}
		if best.Segment == nil {
			break
		}
		chain = append(chain, best)
		end, epoch = best.First, segment.EpochAt(best.Segment.Epochs, best.First)
	}
	slices.Reverse(chain)
	return chain
}

// Lost reports whether all of r lies in recorded gaps.
func (h *History) Lost(r Range) bool {
	for _, gap := range h.Gaps {
		if gap.First <= r.First {
			r.First = max(r.First, gap.Last+1)
		}
	}
	return r.First > r.Last
}
