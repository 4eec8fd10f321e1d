package rlmm

import (
	"context"
	"time"

	"github.com/tierd/tierd/segment"
)

// In offload mode, only the metadata says that a topic which no longer asks to be tiered has
// a history in the bucket. Should the metadata be lost, the partition's note says so too.

// notedPause is how long a listing of the notes that has failed is not tried again.
const notedPause = 30 * time.Second

// A noteListing holds the partitions that had notes when a life, or its last loss of records, began.
type noteListing struct {
	life   segment.UUID
	losses int
	tried  time.Time
	has    map[segment.Partition]bool // nil until the store has answered
}

// wasNoted says no while the store fails, so that the topics that were never tiered do not depend on it.
func (m *Manager) wasNoted(ctx context.Context, p segment.Partition) (bool, error) {
	if !m.opts.Offload || m.opts.Bucket == nil {
		return false, nil
	}
	if err := m.listingNotes.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer m.listingNotes.Release(1)
	m.mu.Lock()
	losses := m.losses
	m.mu.Unlock()
	if life := m.Life(); m.notes.life != life || m.notes.losses != losses {
		m.notes = noteListing{life: life, losses: losses}
	}
	if m.notes.has == nil && time.Since(m.notes.tried) > notedPause {
		m.notes.has, _ = m.opts.Bucket.NotedPartitions(ctx) // The probe reports a store that fails.
		m.notes.tried = time.Now()
	}
	return m.notes.has[p], nil
}
