package catalog

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// RecentSegments is how many of a partition's last segments every [Refresh] lists. A new leader's first copy may start
// before the last of the old leader's. They take 600 of the 1,000 keys in one page of a listing, and leave the rest to new ones.
const RecentSegments = 200

// Refresh is [LoadIndexed] at a cost that does not grow with the partition. It lists only the last segments of old, all
// that follow them, and those whose start offsets lie in changed. It takes the others to be as they were.
// It reports whether any segment has come, gone or changed.
func Refresh(ctx context.Context, bucket *rsm.Bucket, p Partition, old *Stored, changed []segment.Range) (_ *Stored, differs bool, err error) {
	recent := segment.Range{Last: math.MaxInt64}
	if old.Count() > RecentSegments {
		recent.First = old.all[old.Count()-RecentSegments].StartOffset
	}
	ranges := append(slices.Clone(changed), recent)
	slices.SortFunc(ranges, func(a, b segment.Range) int { return cmp.Compare(a.First, b.First) })

	l := loader{bucket: bucket, old: old, usesIndex: true}
	var entries []*Entry
	// The entries so far are those of the segments that start before next.
	next := int64(0)
	for _, r := range ranges {
		if r.Last < next || next == math.MaxInt64 {
			continue
		}
		r.First = max(r.First, next)
		entries = append(entries, old.all[old.position(next):old.position(r.First)]...)
		var listed []rsm.Listed
		listed, next, err = listRange(ctx, bucket, p.Partition, r)
		if err != nil {
			return nil, false, err
		}
		found, err := l.entriesOf(ctx, listed)
		if err != nil {
			return nil, false, err
		}
		entries = append(entries, found...)
	}
	return newStored(p, entries), !slices.EqualFunc(entries, old.all, isSameEntry), nil
}

// isSameEntry allows for a damaged segment, whose manifest every load opens anew.
func isSameEntry(a, b *Entry) bool {
	return a == b || (a.ID == b.ID && a.Damage != nil && b.Damage != nil)
}

// position returns how many segments start before offset.
func (s *Stored) position(offset int64) int {
	return sort.Search(len(s.all), func(i int) bool { return s.all[i].StartOffset >= offset })
}

// listRange returns the standing segments that start in r, and where the next one starts, or math.MaxInt64 if none does.
func listRange(ctx context.Context, bucket *rsm.Bucket, p segment.Partition, r segment.Range) (listed []rsm.Listed, next int64, err error) {
	for s, err := range bucket.Walk(ctx, p, r.First) {
		switch {
		case err != nil:
			return nil, 0, err
		case !s.Stands():
		case s.StartOffset > r.Last:
			return listed, s.StartOffset, nil
		default:
			listed = append(listed, s)
		}
	}
	return listed, math.MaxInt64, nil
}
