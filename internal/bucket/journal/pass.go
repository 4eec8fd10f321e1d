package journal

import (
	"cmp"
	"slices"

	"github.com/tierd/tierd/segment"
)

// A compacted log is stored as one pass, and whole stretches after that. A pass is one reading from the log start to the high
// watermark, within delete.retention.ms. Two readings are never mixed, as the cleaner may have taken a tombstone in between.
// A log that the cleaner has not touched needs no pass.

// ComparePasses orders the stretches that end passes, from the oldest pass to the newest.
func ComparePasses(a, b Stretch) int {
	return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.Pass, b.Pass))
}

// PassEnd returns the last stretch of the pass that a compacted log begins with, or nil if it has none.
func PassEnd(spans []Span) *Stretch {
	for _, s := range spans {
		if s.Stretch != nil && s.Stretch.Has(EndsPass) {
			return s.Stretch
		}
	}
	return nil
}

// compactedLog takes the newest pass with which the log has no hole, or else the one with which it lacks the fewest offsets.
func (h Holdings) compactedLog(w Want) []Span {
	var whole, passEnds []Stretch
	for _, s := range h.Stretches {
		if s.IsWhole() {
			whole = append(whole, s)
		} else if s.Has(EndsPass) && w.Start <= s.Last && s.Last < w.Cut {
			passEnds = append(passEnds, s)
		}
	}
	slices.SortFunc(passEnds, ComparePasses)
	var candidates [][]Span
	for _, passEnd := range slices.Backward(passEnds) {
		spans := h.logAfterPass(passEnd, whole, w)
		if spans == nil {
			continue
		}
		if Missing(spans) == 0 {
			return spans
		}
		candidates = append(candidates, spans)
	}
	candidates = append(candidates, h.logOf(nil, whole, w.Start, w.Tip))
	return slices.MinFunc(candidates, func(a, b []Span) int { return cmp.Compare(Missing(a), Missing(b)) })
}

// logAfterPass returns nil if an unclean election has undone the end of the pass.
func (h Holdings) logAfterPass(passEnd Stretch, whole []Stretch, w Want) []Span {
	// The whole stretches are cut to begin after the pass, so that only the pass can hold its last offset.
	stretches := []Stretch{passEnd}
	for _, s := range whole {
		if s.Last > passEnd.Last {
			s.First = max(s.First, passEnd.Last+1)
			stretches = append(stretches, s)
		}
	}
	after := h.logOf(nil, stretches, passEnd.Last, w.Tip)
	if len(after) == 0 || after[0].IsHole() {
		return nil
	}
	return append(h.passSpans(passEnd, w.Start), after[1:]...)
}

// passSpans returns the offsets from start up to the end of a pass.
func (h Holdings) passSpans(passEnd Stretch, start int64) (spans []Span) {
	own := slices.DeleteFunc(slices.Clone(h.Stretches), func(s Stretch) bool { return s.Pass != passEnd.Pass })
	slices.SortFunc(own, func(a, b Stretch) int { return cmp.Compare(a.First, b.First) })
	next := start
	for i, s := range own {
		if s.First > next {
			spans = append(spans, Span{Range: segment.Range{First: next, Last: s.First - 1}})
		}
		if s.Last >= next {
			spans = append(spans, Span{Range: segment.Range{First: max(s.First, next), Last: s.Last}, Stretch: &own[i]})
			next = s.Last + 1
		}
	}
	return spans
}

// Merge joins the stretches that touch, as far as that changes no log's holes. The result cannot be read.
// It reorders stretches, and uses their memory.
func Merge(stretches []Stretch) []Stretch {
	kind := func(s Stretch) int64 {
		if s.Pass == 0 && s.Has(Thinned) {
			return -1
		}
		return s.Pass
	}
	slices.SortFunc(stretches, func(a, b Stretch) int {
		return cmp.Or(cmp.Compare(kind(a), kind(b)), cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.First, b.First), cmp.Compare(b.Previous, a.Previous))
	})
	merged := stretches[:0]
	for _, s := range stretches {
		s.object = nil
		last := len(merged) - 1
		touches := last >= 0 && kind(merged[last]) == kind(s) && merged[last].Epoch == s.Epoch && s.First <= merged[last].Last+1
		if touches {
			merged[last].extend(s)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}
