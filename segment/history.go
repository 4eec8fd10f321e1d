package segment

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"
)

// A Range is the offsets from First to Last, both included.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Union returns the offsets of some ranges as the fewest ranges, in order. It changes its argument.
func Union(ranges []Range) (joined []Range) {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	for _, r := range ranges {
		if last := len(joined) - 1; last >= 0 && r.First <= joined[last].Last+1 {
			joined[last].Last = max(joined[last].Last, r.Last)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// A History is all that is known of a partition's stored segments at one
// moment. It must not be changed.
//
// Not all of them are the log. Replicas roll at different offsets, so segments
// overlap, and an unclean election leaves records that have been undone.
// [History.Log] is the one rule that says which count.
type History struct {
	// Segments are the finished copies, sorted by start offset.
	Segments []Metadata
	// LogStart is the recorded log start offset, or -1 if there is none.
	LogStart int64
	// LogStartEpoch is the leader epoch in which LogStart was recorded.
	LogStartEpoch int32
	// Gaps are the offsets that are recorded as lost, sorted by first offset.
	Gaps []Range
	// Dropped is how far something other than tierd has moved an offloaded broker's log start, or 0.
	Dropped int64
	// EpochStarts are the starts that are known from elsewhere than Segments, in any order.
	EpochStarts []EpochStart
	// Earliest, if set, is a leader's oldest epoch, which may have begun before the offset that it gives.
	Earliest *Epoch
}

// A Tip is what the leader says of its log: the end, and the epochs that it still
// knows, of which there is at least one. Earlier offsets have no newer epoch.
type Tip struct {
	End    int64
	Epochs []Epoch
}

// A Span is a stretch of a log that one segment holds. With no Segment it is a
// hole, and Lost says whether the hole is a recorded gap.
type Span struct {
	Range
	Segment *Metadata
	Lost    bool
}

// Log returns each offset from the log start up to tip.End, once and in order.
// With no log start recorded, it begins with the first segment. A span begins
// where its segment does, or at the log start.
func (h *History) Log(tip Tip) []Span {
	epochs := h.logEpochs(tip)
	// reach[i] is the last offset of the log that one of the first i+1 segments holds.
	reach := make([]int64, len(h.Segments))
	furthest := int64(-1)
	for i := range h.Segments {
		furthest = max(furthest, lastShared(&h.Segments[i], epochs))
		reach[i] = furthest
	}

	var spans []Span
	start := max(h.LogStart, 0)
	for end := tip.End; end > start; {
		span := h.spanBefore(end, reach)
		if span.Segment == nil && span.First == 0 && h.LogStart < 0 {
			break
		}
		span.First = max(span.First, start)
		span.Lost = span.Segment == nil && h.Lost(span.Range)
		spans = append(spans, span)
		end = span.First
	}
	slices.Reverse(spans)
	return spans
}

// spanBefore returns the longest span that ends just before end. reach is as in [History.Log].
func (h *History) spanBefore(end int64, reach []int64) Span {
	// Only the first begun segments start before end. The earliest of them that reaches end-1 gives the longest span.
	begun := sort.Search(len(h.Segments), func(i int) bool { return h.Segments[i].StartOffset >= end })
	holder := sort.Search(begun, func(i int) bool { return reach[i] >= end-1 })
	switch {
	case holder < begun:
		m := &h.Segments[holder]
		return Span{Range: Range{m.StartOffset, end - 1}, Segment: m}
	case begun > 0:
		return Span{Range: Range{reach[begun-1] + 1, end - 1}}
	}
	return Span{Range: Range{0, end - 1}}
}

// SkipGaps returns the first offset from offset on that lies in no recorded gap.
func (h *History) SkipGaps(offset int64) int64 {
	for _, gap := range h.Gaps {
		if gap.First <= offset {
			offset = max(offset, gap.Last+1)
		}
	}
	return offset
}

// Lost reports whether all of r lies in recorded gaps.
func (h *History) Lost(r Range) bool { return h.SkipGaps(r.First) > r.Last }

// Missing returns the offsets of r, from the log start on, that no segment holds and no gap
// records. It needs no epochs, so it counts the segments that an election has undone too.
// If neither r nor h has a start, it begins with the first segment.
func (h *History) Missing(r Range) (missing []Range) {
	next := max(r.First, h.LogStart)
	if next < 0 && len(h.Segments) == 0 {
		return nil
	}
	if next < 0 {
		next = h.Segments[0].StartOffset
	}
	addHoleBefore := func(offset int64) {
		hole := Range{next, min(offset-1, r.Last)}
		if hole.First <= hole.Last && !h.Lost(hole) {
			missing = append(missing, hole)
		}
	}
	for _, m := range h.Segments {
		addHoleBefore(m.StartOffset)
		next = max(next, m.EndOffset+1)
	}
	addHoleBefore(r.Last + 1)
	return missing
}

// Covers reports whether the segments of h hold every offset of m, each with the epoch that it has in m.
func (h *History) Covers(m Metadata) bool {
	own := History{Segments: h.Segments, LogStart: m.StartOffset}
	isHole := func(s Span) bool { return s.Segment == nil }
	return !slices.ContainsFunc(own.Log(Tip{End: m.EndOffset + 1, Epochs: m.Epochs}), isHole)
}

// Tip returns a tip for callers that have no leader to ask. The log is then that
// of the newest epoch that is known, and ends with the last of its stored offsets.
func (h *History) Tip() Tip {
	newest := Epoch{Epoch: -1}
	if h.Earliest != nil {
		newest = *h.Earliest
	}
	for _, s := range h.EpochStarts {
		if s.Epoch > newest.Epoch {
			newest = Epoch{s.Epoch, s.Start}
		}
	}
	for i := range h.Segments {
		for epoch, offsets := range h.Segments[i].EpochRanges() {
			if epoch > newest.Epoch {
				newest = Epoch{epoch, offsets.First}
			}
		}
	}
	tip := Tip{End: max(h.LogStart, 0), Epochs: []Epoch{newest}}
	epochs := h.logEpochs(Tip{End: math.MaxInt64, Epochs: tip.Epochs})
	for i := range h.Segments {
		tip.End = max(tip.End, lastShared(&h.Segments[i], epochs)+1)
	}
	return tip
}

// StoredTo returns the first offset from offset on that no segment of the log
// holds, or tip.End. A segment beyond a hole does not count.
func (h *History) StoredTo(offset int64, tip Tip) int64 {
	from := *h
	from.LogStart = offset
	for _, span := range from.Log(tip) {
		if span.Segment == nil {
			return span.First
		}
	}
	return max(offset, tip.End)
}

// SegmentsOf yields the segment of each span that has one.
func SegmentsOf(spans []Span) iter.Seq[Metadata] {
	return func(yield func(Metadata) bool) {
		for _, span := range spans {
			if span.Segment != nil && !yield(*span.Segment) {
				return
			}
		}
	}
}
