package rlmm

import (
	"context"

	"github.com/tierd/tierd/segment"
)

// These are a broker's questions. Each begins to tier a partition that has no claim yet, so they need a Manager.

// Ready returns nil once p can be served, and else an error that says why not.
// Like every query, it waits for that until ctx ends, unless waiting is useless.
func (m *Manager) Ready(ctx context.Context, p segment.Partition) error {
	_, err := m.query(ctx, p, recent, func(*partition) {})
	return err
}

// Find returns a finished segment that holds offset in the given leader epoch.
// The slices in any Metadata that a Manager returns must not be changed.
func (m *Manager) Find(ctx context.Context, p segment.Partition, epoch int32, offset int64) (segment.Metadata, bool, error) {
	return m.search(ctx, p, func(p *partition) *entry { return p.find(epoch, offset) })
}

// FindWithTxnIndex is like Find, but moves on through the epoch to the first
// segment that may have aborted transactions. It stops at a hole.
func (m *Manager) FindWithTxnIndex(ctx context.Context, p segment.Partition, epoch int32, offset int64) (segment.Metadata, bool, error) {
	return m.search(ctx, p, func(p *partition) *entry {
		e := p.find(epoch, offset)
		for e != nil && e.txnIndexEmpty {
			e = p.find(epoch, e.end+1)
		}
		return e
	})
}

// search answers from the recent state if that has a segment. Before it says that there is none, it brings the state up to date.
func (m *Manager) search(ctx context.Context, id segment.Partition, find func(*partition) *entry) (segment.Metadata, bool, error) {
	var md segment.Metadata
	var found bool
	look := func(p *partition) {
		if e := find(p); e != nil {
			md = p.metadata(e)
			found = true
		}
	}
	_, err := m.query(ctx, id, recent, look)
	if err == nil && !found {
		_, err = m.query(ctx, id, Now(), look)
	}
	return md, found, err
}

// InHole reports whether no finished segment holds offset, though there are some before and after it.
func (m *Manager) InHole(ctx context.Context, id segment.Partition, epoch int32, offset int64) (hole bool, err error) {
	_, err = m.query(ctx, id, recent, func(p *partition) {
		listed := p.listed[AllEpochs]
		if listed == nil || p.find(AllEpochs, offset) != nil {
			return
		}
		var before, after bool
		listed.Ascend(func(e *entry) bool {
			before = e.stored() && e.end < offset
			return !before && e.start < offset
		})
		listed.Descend(func(e *entry) bool {
			// A later segment of an older epoch is one that an election has undone.
			after = e.stored() && e.start > offset && e.epochs[0].Epoch >= epoch
			return !after && e.start > offset
		})
		hole = before && after
	})
	return hole, err
}

// HighestOffset returns the last offset of epoch in a finished segment, or -1.
// It may lag behind other brokers' copies by a few seconds, which is safe:
// the broker then keeps its local segments a little longer.
func (m *Manager) HighestOffset(ctx context.Context, p segment.Partition, epoch int32) (offset int64, err error) {
	_, err = m.query(ctx, p, recent, func(p *partition) { offset = p.highestOffset(epoch) })
	if err == nil && offset >= 0 {
		err = m.Confirm(ctx, p) // The broker drops its local segments up to that offset.
	}
	return offset, err
}

// List returns up to limit segments that hold records of epoch, by start
// offset: the first ones if after is nil, and else those that follow it. Copies
// under way are among them. Fewer than limit means that there are no more.
func (m *Manager) List(
	ctx context.Context, p segment.Partition, epoch int32, after *segment.Metadata, limit int,
) (page []segment.Metadata, err error) {
	if after == nil {
		return m.list(ctx, p, Now(), epoch, beforeAllEntries, limit)
	}
	// The first page has made sure that the state is new enough.
	return m.list(ctx, p, recent, epoch, &entry{start: after.StartOffset, uuid: after.ID.UUID}, limit)
}

// ListRecent returns the first page of [Manager.List] as of a few seconds ago, with all that this Manager has written.
// It is for a broker that has led p for longer than that: only a leader copies and deletes, so no other has written since.
// It makes no request, unless the reads in the background have fallen behind.
func (m *Manager) ListRecent(ctx context.Context, p segment.Partition, epoch int32, limit int) ([]segment.Metadata, error) {
	ours, err := m.shardOf(ctx, p)
	if err != nil {
		return nil, notReady(p, err)
	}
	followed := m.followedShardOf(p)
	since := Now()
	if ours.isRecent() && (followed == nil || followed.isRecent()) {
		since = recent
	}
	return m.list(ctx, p, since, epoch, beforeAllEntries, limit)
}

var beforeAllEntries = &entry{start: -1}

func (m *Manager) list(
	ctx context.Context, p segment.Partition, since Moment, epoch int32, from *entry, limit int,
) (page []segment.Metadata, err error) {
	_, err = m.query(ctx, p, since, func(p *partition) {
		listed := p.listed[epoch]
		if listed == nil {
			return
		}
		page = make([]segment.Metadata, 0, min(limit, listed.Len()))
		listed.AscendGreaterOrEqual(from, func(e *entry) bool {
			if sortsBefore(from, e) && len(page) < limit {
				page = append(page, p.metadata(e))
			}
			return len(page) < limit
		})
	})
	return page, err
}

// Size returns the bytes of the segments that List would return.
func (m *Manager) Size(ctx context.Context, p segment.Partition, epoch int32) (size int64, err error) {
	_, err = m.query(ctx, p, Now(), func(p *partition) {
		if listed := p.listed[epoch]; listed != nil {
			listed.Ascend(func(e *entry) bool {
				size += int64(e.size)
				return true
			})
		}
	})
	return size, err
}
