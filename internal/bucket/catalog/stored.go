package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// An Entry is the part of a manifest that is kept in memory.
type Entry struct {
	segment.Metadata
	MinTimestamp int64
	// Bytes is the size of all the segment's objects.
	Bytes        int64
	KnowsAborted bool
	EpochStarts  []segment.EpochStart
	// Damage is what is wrong with the segment, as far as the listing and the manifest show, or nil.
	Damage error
}

// unreadable reports whether the manifest could not be read. Every manifest that can has a leader epoch.
func (e *Entry) unreadable() bool { return e.Epochs == nil }

// Stored is what the manifests of a partition say, in memory. It never changes once it is loaded.
type Stored struct {
	// Entries has the segments whose manifests could be read, also the damaged ones.
	Entries map[segment.UUID]*Entry
	// Unreadable has the other segments, by start offset. Each has only its start offset, its id and its Damage.
	Unreadable []*Entry
	// Outranked has the segments in whose place another of their family stands. [Refresh] leaves it empty.
	Outranked []rsm.Listed
	// History has the entries that show no damage.
	History segment.History

	// all has the entries of both kinds, by start offset.
	all []*Entry
}

// newStored takes entries that are sorted by start offset.
func newStored(p Partition, entries []*Entry) *Stored {
	stored := &Stored{Entries: make(map[segment.UUID]*Entry, len(entries)), History: p.History(), all: entries}
	for _, entry := range entries {
		stored.add(entry)
	}
	return stored
}

// StandingFor returns the entry that stands in the place of an outranked segment, or nil if that cannot be read.
func (s *Stored) StandingFor(outranked rsm.Listed) *Entry {
	for _, entry := range s.all[s.position(outranked.StartOffset):s.position(outranked.StartOffset+1)] {
		if entry.ID.UUID.SameFamily(outranked.ID.UUID) && !entry.unreadable() {
			return entry
		}
	}
	return nil
}

// Count returns the number of segments, sound or not.
func (s *Stored) Count() int { return len(s.all) }

func (s *Stored) add(entry *Entry) {
	if entry.unreadable() {
		s.Unreadable = append(s.Unreadable, entry)
		return
	}
	s.Entries[entry.ID.UUID] = entry
	s.History.EpochStarts = append(s.History.EpochStarts, entry.EpochStarts...)
	if entry.Damage == nil {
		s.History.Segments = append(s.History.Segments, entry.Metadata)
	}
}

// WithDamaged returns a Stored whose History has the damaged entries too.
func (s *Stored) WithDamaged() *Stored {
	if len(s.Entries) == len(s.History.Segments) {
		return s
	}
	all := *s
	all.History.Segments = nil
	byStart := func(a, b *Entry) int { return cmp.Compare(a.StartOffset, b.StartOffset) }
	for _, entry := range slices.SortedFunc(maps.Values(s.Entries), byStart) {
		all.History.Segments = append(all.History.Segments, entry.Metadata)
	}
	return &all
}

// ForReaders returns a history and a tip with which a reader gets an error where the damage lies, and no sooner.
// If damaged or unreadable segments were left out, the log would seem to start later or to end earlier than it does.
func (s *Stored) ForReaders() (segment.History, segment.Tip) {
	history := s.WithDamaged().History
	tip := history.Tip()
	for _, entry := range s.Unreadable {
		tip.End = max(tip.End, entry.StartOffset+1)
		isFirst := len(history.Segments) == 0 || entry.StartOffset < history.Segments[0].StartOffset
		if history.LogStart < 0 && isFirst {
			history.LogStart = entry.StartOffset
		}
	}
	return history, tip
}

// CheckSizes compares a listing with its manifest. Its error matches [rsm.ErrNoObject] or [segment.ErrCorrupt].
func CheckSizes(bucket *rsm.Bucket, manifest rsm.Manifest, listed rsm.Listed) error {
	check := func(suffix string, size, want int64) error {
		// A missing object counts as an empty one, as Aiven's plugin writes no empty object.
		if max(size, 0) == want {
			return nil
		}
		name := bucket.Name(manifest.Metadata) + suffix
		if size < 0 {
			return fmt.Errorf("%s: %w", name, rsm.ErrNoObject)
		}
		return fmt.Errorf("%s: %w: it has %d bytes, and its manifest says %d", name, segment.ErrCorrupt, size, want)
	}
	if err := check(".log", listed.Log, manifest.StoredSize); err != nil {
		return err
	}
	return check(".indexes", listed.Indexes, manifest.IndexesSize)
}
