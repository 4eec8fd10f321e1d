package rlmm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/segment"
)

type markKey struct {
	kind   kind
	epoch  int32
	offset int64
}

func (p *partition) applyMark(e event) {
	key := markKey{e.kind, e.epoch, e.meta.StartOffset}
	if old, ok := p.marks[key]; e.tombstone {
		delete(p.marks, key)
	} else if !ok || e.meta.EndOffset > old.meta.EndOffset {
		p.marks[key] = e
	}
}

// logStart returns the mark that stands. A later leader's wins even if it is
// lower: after an unclean election, new records take offsets that were deleted.
func (p *partition) logStart() markKey {
	best := markKey{logStartKind, -1, -1}
	for key := range p.marks {
		if key.kind == logStartKind && cmp.Or(cmp.Compare(key.epoch, best.epoch), cmp.Compare(key.offset, best.offset)) > 0 {
			best = key
		}
	}
	return best
}

func (p *partition) gaps() (gaps []Range) {
	for _, e := range p.marks {
		if e.kind == gapKind {
			gaps = append(gaps, Range{e.meta.StartOffset, e.meta.EndOffset})
		}
	}
	slices.SortFunc(gaps, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	return gaps
}

// spentMarks returns those that no longer say anything.
func (p *partition) spentMarks() (spent []event) {
	start := p.logStart()
	for key, e := range p.marks {
		if p.deletion != nil || key.kind == logStartKind && key != start || key.kind == gapKind && e.meta.EndOffset < start.offset {
			spent = append(spent, e)
		}
	}
	return spent
}

func (m *Manager) mark(ctx context.Context, p segment.Partition, k kind, epoch int32, first, last int64) error {
	e := m.event(k, segment.ID{Partition: p})
	e.epoch, e.meta.StartOffset, e.meta.EndOffset = epoch, first, last
	s, err := m.query(ctx, p, false, func(*partition) {})
	if err != nil {
		return err
	}
	return s.write(ctx, e)
}

// SetLogStart records that the records of p before offset are deleted. Within
// one leader epoch, the highest offset stands.
func (m *Manager) SetLogStart(ctx context.Context, p segment.Partition, leaderEpoch int32, offset int64) error {
	if err := m.mark(ctx, p, logStartKind, leaderEpoch, offset, 0); err != nil {
		return fmt.Errorf("record the log start of %s: %w", p, err)
	}
	return nil
}

// AddGap records that offsets were lost before they were copied. Readers may then skip them.
func (m *Manager) AddGap(ctx context.Context, p segment.Partition, leaderEpoch int32, gap Range) error {
	if err := m.mark(ctx, p, gapKind, leaderEpoch, gap.First, gap.Last); err != nil {
		return fmt.Errorf("record a gap in %s: %w", p, err)
	}
	return nil
}
