package plugin

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// firstPage begins a listing of the segments of p. The broker raises its log start by that, and chooses what to delete.
//
// It lists each partition that it leads every 30 s. In a leadership that has settled, the answer comes from
// memory. In any other case the leader is checked, and the metadata is read.
func (m *metadata) firstPage(ctx context.Context, p segment.Partition, epoch int32, limit int) ([]segment.Metadata, error) {
	leadership := m.leaderships.Read(ctx, p)
	if m.leaderships.IsSettled(leadership) {
		return m.manager.ListRecent(ctx, p, epoch, limit)
	}
	lasting, err := m.checkLeader(ctx, p)
	if err != nil {
		return nil, err
	}
	page, err := m.manager.List(ctx, p, epoch, nil, limit)
	if err == nil && lasting {
		m.leaderships.MarkChecked(leadership)
	}
	return page, err
}

// checkLeader fails unless the broker may be shown the segments of p. A success is lasting unless it rests on the topic's retention.
func (m *metadata) checkLeader(ctx context.Context, p segment.Partition) (lasting bool, err error) {
	if !m.hasOurStorage() {
		return true, nil // The check reads the broker's files, and a daemon that uploads nothing may not see them.
	}
	if err := m.manager.Ready(ctx, p); err != nil {
		return false, err
	}
	if m.broker.HasEpochs(ctx, p) {
		return true, nil
	}
	if err := m.broker.CheckEpochs(ctx, m.manager, p); err != nil {
		return false, fmt.Errorf("%w: %w", rlmm.ErrNotReady, err)
	}
	return false, nil
}
