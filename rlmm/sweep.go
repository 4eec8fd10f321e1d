package rlmm

import (
	"context"
	"errors"
	"time"

	"github.com/tierd/tierd/segment"
)

const (
	sweepBatch = 300
	// starterPatience is how long garbage waits for the broker that began the
	// copy to say that it has stopped writing.
	starterPatience = time.Hour
	// strayPatience is how long a record whose start record is gone is kept.
	strayPatience = time.Minute
)

// A sweeper removes the objects of garbage, and then its records.
type sweeper struct {
	*Manager
	strays map[segment.ID]time.Time // when each was first seen
}

// A plan is one batch of a sweep.
type plan struct {
	objects    []segment.Metadata
	notes      []segment.Partition
	tombstones []event
}

// tombstones forget e. The start record goes first: the segment exists only
// while that does, so no prefix of these can bring an older state back.
func (p *partition) tombstones(e *entry) (events []event) {
	for k := startKind; k.isStep(); k++ {
		if e.has(k) {
			events = append(events, tombstone(k, segment.ID{Partition: p.id, UUID: e.uuid}))
		}
	}
	return events
}

func (w *sweeper) sweep(ctx context.Context) (failure error) {
	seen := w.strays
	w.strays = map[segment.ID]time.Time{}
	for _, s := range w.usableShards(true) {
		if err := w.sweepShard(ctx, s, seen); err != nil && !errors.Is(err, errLoading) {
			failure = err
		}
	}
	return failure
}

func (w *sweeper) sweepShard(ctx context.Context, s *shard, seen map[segment.ID]time.Time) error {
	for {
		var next plan
		err := s.view(func() error {
			for _, p := range s.partitions {
				w.planPartition(&next, p, seen)
			}
			return nil
		})
		if err != nil || len(next.tombstones) == 0 {
			return err
		}
		if len(next.objects) > 0 {
			if err := w.opts.Bucket.Delete(ctx, next.objects...); err != nil {
				return err
			}
		}
		if len(next.notes) > 0 && w.opts.Bucket != nil {
			if err := w.opts.Bucket.DeleteNotes(ctx, next.notes...); err != nil {
				return err
			}
		}
		if err := s.write(ctx, next.tombstones...); err != nil {
			return err
		}
	}
}

func (w *sweeper) planPartition(next *plan, p *partition, seen map[segment.ID]time.Time) {
	add := func(e *entry) bool {
		if len(next.objects) >= sweepBatch || len(next.tombstones) >= maxEvents-int(kindCount) {
			return false
		}
		switch id := (segment.ID{Partition: p.id, UUID: e.uuid}); {
		case !e.has(startKind):
			if w.strays[id] = seen[id]; seen[id].IsZero() {
				w.strays[id] = time.Now()
			}
			if time.Since(w.strays[id]) < strayPatience {
				return true
			}
		case w.opts.Bucket != nil && w.due(p, e):
			m := p.metadata(e)
			if e.finished() {
				m.State = segment.CopyFinished // it has no open upload to look for
			}
			next.objects = append(next.objects, m)
		default:
			return true
		}
		next.tombstones = append(next.tombstones, p.tombstones(e)...)
		return true
	}
	for _, mark := range p.spentMarks() {
		if len(next.tombstones) < maxEvents/2 {
			mark.tombstone = true
			next.tombstones = append(next.tombstones, mark)
		}
	}
	if p.deletion == nil {
		for e := range p.pending {
			if !add(e) {
				return
			}
		}
		return
	}
	for _, e := range p.entries {
		if !add(e) {
			return
		}
	}
	if id := (segment.ID{Partition: p.id}); len(p.entries)+len(p.marks) == 0 && len(next.tombstones) < maxEvents-2 && w.pastGrace(p.deletion.meta.EventTime) {
		next.notes = append(next.notes, p.id)
		next.tombstones = append(next.tombstones, tombstone(claimKind, id), tombstone(deletionKind, id))
	}
}

// due reports whether e is garbage whose time has come.
func (m *Manager) due(p *partition, e *entry) bool {
	since := e.eventTime
	if p.visible(e) {
		if p.deletion == nil {
			return false
		}
		since = p.deletion.meta.EventTime
	}
	switch {
	case e.abandoned:
		return true
	case e.open():
		return time.Since(time.UnixMilli(since)) >= starterPatience
	}
	return m.pastGrace(since)
}

func (m *Manager) pastGrace(since int64) bool {
	return m.opts.DeleteGrace == 0 || time.Since(time.UnixMilli(since)) >= m.opts.DeleteGrace
}
