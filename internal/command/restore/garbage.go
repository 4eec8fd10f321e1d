package restore

import (
	"context"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/segment"
)

// A coverage is the offsets whose records some segments hold, as ranges that do not touch.
type coverage []segment.Range

// coverageOf takes segments that are sorted by start offset. Fillers hold no records, so they cover nothing.
func coverageOf(segments []segment.Metadata) coverage {
	var ranges coverage
	for _, m := range segments {
		if m.IsFiller() {
			continue
		}
		last := len(ranges) - 1
		if last >= 0 && m.StartOffset <= ranges[last].Last+1 {
			ranges[last].Last = max(ranges[last].Last, m.EndOffset)
		} else {
			ranges = append(ranges, segment.Range{First: m.StartOffset, Last: m.EndOffset})
		}
	}
	return ranges
}

// covers reports whether removing m would lose no record. That is always so for a filler.
func (c coverage) covers(m segment.Metadata) bool {
	if m.IsFiller() {
		return true
	}
	return slices.ContainsFunc(c, func(r segment.Range) bool { return r.First <= m.StartOffset && m.EndOffset <= r.Last })
}

func idsOf(segments []segment.Metadata) map[segment.ID]bool {
	ids := map[segment.ID]bool{}
	for _, m := range segments {
		ids[m.ID] = true
	}
	return ids
}

// supersededCopies returns the copies of earlier attempts that are not wanted, and whose records are all in wanted segments.
// They are marked as deleted, so that the sweeper removes them once they are recorded.
func supersededCopies(earlier *catalog.Stored, wanted []segment.Metadata) []segment.Metadata {
	isWanted := idsOf(wanted)
	inWanted := coverageOf(wanted)
	var garbage []segment.Metadata
	for _, entry := range earlier.Entries {
		m := entry.Metadata
		if m.IsRestored() && !isWanted[m.ID] && inWanted.covers(m) {
			m.State = segment.DeleteStarted
			garbage = append(garbage, m)
		}
	}
	return garbage
}

// removeUnrecorded deletes the copies that no attempt will record. It must be called only once the partition is served,
// with all that is recorded of it: from then on, no attempt can record a copy that had no manifest yet.
//
// Two kinds of copy go: those of this attempt in whose place another attempt's have been recorded,
// and those with no manifest that any attempt began for a segment of this plan.
func (c *copier) removeUnrecorded(ctx context.Context, recorded []segment.Metadata) error {
	isRecorded := idsOf(recorded)
	finished := slices.DeleteFunc(recorded, func(m segment.Metadata) bool { return m.State != segment.CopyFinished })
	inFinished := coverageOf(finished)
	var garbage []segment.Metadata
	for _, m := range c.begun {
		if !isRecorded[m.ID] && inFinished.covers(m) {
			garbage = append(garbage, m)
		}
	}

	isPlanned := map[copyKey]bool{}
	for _, s := range c.plan.planned {
		isPlanned[s.key(c.to)] = true
	}
	for listed, err := range c.bucket.Walk(ctx, c.to, 0) {
		if err != nil {
			return err
		}
		if listed.Manifest < 0 && isPlanned[keyOf(listed.ID)] && !isRecorded[listed.ID] {
			garbage = append(garbage, segment.Metadata{ID: listed.ID, StartOffset: listed.StartOffset})
		}
	}
	if len(garbage) == 0 {
		return nil
	}
	return c.bucket.Delete(ctx, garbage...)
}
