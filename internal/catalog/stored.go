package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// An Entry is what is kept of a manifest.
type Entry struct {
	segment.Metadata
	MinTimestamp int64
	Bytes        int64 // of its objects
	KnowsAborted bool
	Damage       error // that a listing shows
}

// Stored is all of a partition, in memory. It never changes.
type Stored struct {
	Entries    map[segment.UUID]*Entry
	Unreadable []error // manifests

	// History has the entries that show no damage. Their newest lineage has Epoch at its End.
	History rlmm.History
	End     int64
	Epoch   int32
}

// Chain is the log.
func (s *Stored) Chain() []rlmm.Piece { return s.History.Chain(s.End, s.Epoch) }

// Load reads the manifests of p that old, which may be nil, does not hold.
func Load(ctx context.Context, bucket *rsm.Bucket, p Partition, old *Stored) (*Stored, error) {
	s := &Stored{Entries: map[segment.UUID]*Entry{}, History: rlmm.History{LogStart: p.LogStart(), Gaps: p.Gaps()}, Epoch: -1}
	for e, err := range ordered.Map(ctx, bucket.Walk(ctx, p.Partition, 0), Width, func(ctx context.Context, l rsm.Listed) (*Entry, error) {
		if l.Manifest < 0 {
			return nil, nil
		}
		if e := cmp.Or(old, &Stored{}).Entries[l.ID.UUID]; e != nil && e.Damage == nil && e.Bytes == l.Bytes() {
			return e, nil
		}
		switch m, err := bucket.Describe(ctx, l.ID, l.StartOffset); {
		case errors.Is(err, rsm.ErrNoObject):
			return nil, nil
		case errors.Is(err, segment.ErrCorrupt):
			return &Entry{Damage: err}, nil
		case err != nil:
			return nil, err
		default:
			return &Entry{m.Metadata, m.MinTimestamp, l.Bytes(), m.KnowsAborted, CheckSizes(bucket, m, l)}, nil
		}
	}) {
		switch {
		case err != nil:
			return nil, err
		case e == nil:
		case e.Epochs == nil:
			s.Unreadable = append(s.Unreadable, e.Damage)
		case e.Damage != nil:
			s.Entries[e.ID.UUID] = e
		default:
			s.add(e)
		}
	}
	s.End = max(s.End, p.LogStart())
	return s, nil
}

// WithDamaged returns s with all its entries in its History.
func (s *Stored) WithDamaged() *Stored {
	if len(s.Entries) == len(s.History.Segments) {
		return s
	}
	all := *s
	all.Entries, all.History.Segments = map[segment.UUID]*Entry{}, nil
	for _, e := range slices.SortedFunc(maps.Values(s.Entries), func(a, b *Entry) int { return cmp.Compare(a.StartOffset, b.StartOffset) }) {
		all.add(e)
	}
	return &all
}

func (s *Stored) add(e *Entry) {
	s.Entries[e.ID.UUID], s.History.Segments = e, append(s.History.Segments, e.Metadata)
	if epoch := segment.EpochAt(e.Epochs, e.EndOffset); cmp.Or(cmp.Compare(epoch, s.Epoch), cmp.Compare(e.EndOffset+1, s.End)) > 0 {
		s.End, s.Epoch = e.EndOffset+1, epoch
	}
}

// CheckSizes compares a listing with its manifest. Its error matches [rsm.ErrNoObject] or [segment.ErrCorrupt].
func CheckSizes(bucket *rsm.Bucket, m rsm.Manifest, l rsm.Listed) error {
	check := func(suffix string, listed, want int64) error {
		switch {
		case max(listed, 0) == want: // Aiven's plugin writes no empty object
			return nil
		case listed < 0:
			return fmt.Errorf("%s%s: %w", bucket.Name(m.Metadata), suffix, rsm.ErrNoObject)
		}
		return fmt.Errorf("%s%s: %w: it has %d bytes, and its manifest says %d", bucket.Name(m.Metadata), suffix, segment.ErrCorrupt, listed, want)
	}
	return cmp.Or(check(".log", l.Log, m.StoredSize), check(".indexes", l.Indexes, m.IndexesSize))
}
