package rlmm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierd/tierd/segment"
)

// Adopt takes over a partition that is not served yet, with segments that are
// already stored, and in offload mode a log start, if that is above 0. Those
// that are not finished are garbage. The partition is served from the last
// record on, so a call that is cut off shows nothing, and can be repeated. If
// the partition is already served, it does nothing.
func (m *Manager) Adopt(ctx context.Context, p segment.Partition, segments []segment.Metadata, logStart int64) error {
	if err := m.adopt(ctx, p, segments, logStart); err != nil {
		return fmt.Errorf("record the segments of %s: %w", p, err)
	}
	return nil
}

func (m *Manager) adopt(ctx context.Context, p segment.Partition, segments []segment.Metadata, logStart int64) error {
	s, claim, err := m.draftClaim(ctx, p)
	if !errors.Is(err, errUnclaimed) {
		return err
	}
	for batch := range slices.Chunk(segments, maxEvents/3) {
		var events []event
		for _, md := range batch {
			if err := md.Validate(); err != nil || md.ID.Partition != p {
				return fmt.Errorf("%s does not belong there: %w", md.ID, err)
			}
			steps := []kind{startKind, finishKind}
			if md.State == segment.CopyStarted {
				steps[1] = abandonKind
			} else if md.State != segment.CopyFinished {
				steps = append(steps, deleteKind)
			}
			for _, k := range steps {
				events = append(events, event{kind: k, meta: md})
			}
		}
		if _, err := s.append(ctx, events); err != nil {
			return err
		}
	}
	if m.opts.Offload && logStart > 0 {
		mark := m.event(logStartKind, segment.ID{Partition: p})
		mark.meta.StartOffset = logStart
		return s.write(ctx, mark, claim)
	}
	return s.write(ctx, claim)
}

// EndImport records that the predecessor is never to be followed again.
func (m *Manager) EndImport(ctx context.Context) error {
	first, err := m.firstShard(ctx)
	if err != nil || m.imported() {
		return err
	}
	return first.write(ctx, m.event(importKind, segment.ID{}))
}
