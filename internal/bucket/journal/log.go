package journal

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/tierd/tierd/segment"
)

// Holdings are all that the bucket holds of one partition.
type Holdings struct {
	// Finished has the segments that tiering has stored.
	Finished  segment.History
	Stretches []Stretch
}

// A Want is a part of one partition's log.
type Want struct {
	Start int64
	Tip   segment.Tip
	// Compacted says that the cleaner may have rewritten the log.
	Compacted bool
	// Cut is the first offset that may be left out of a compacted log. A pass that ends later does not serve:
	// cut any earlier, it lacks the keys whose older values were cleaned away.
	Cut int64
}

// A Span is a part of a log that one stretch or one finished segment holds. With neither it is a hole,
// and Lost says whether tiering has recorded that. A batch belongs to the span that has its last offset.
type Span struct {
	segment.Range
	Stretch  *Stretch
	Finished *segment.Metadata
	Lost     bool
}

// IsHole reports whether the bucket lacks the span's offsets.
func (s Span) IsHole() bool { return s.Stretch == nil && s.Finished == nil }

// LastEpoch returns the leader epoch of the last offset of a span that is no hole.
func (s Span) LastEpoch() segment.Epoch {
	if s.Stretch != nil {
		return segment.Epoch{Epoch: s.Stretch.Epoch, Start: s.Last}
	}
	return segment.Epoch{Epoch: segment.EpochAt(s.Finished.Epochs, s.Last), Start: s.Last}
}

// Size returns the most bytes that the span's batches take.
func (s Span) Size() int64 {
	switch {
	case s.Stretch != nil:
		return s.Stretch.Size
	case s.Finished != nil:
		return s.Finished.Size
	}
	return 0
}

// MaxTimestamp returns a time that none of the span's records lies after, or -1.
func (s Span) MaxTimestamp() int64 {
	switch {
	case s.Stretch != nil:
		return s.Stretch.MaxTimestamp
	case s.Finished != nil:
		return s.Finished.MaxTimestamp
	}
	return -1
}

// Holes returns the offsets of the holes among spans.
func Holes(spans []Span) (holes []segment.Range) {
	for _, s := range spans {
		if s.IsHole() {
			holes = append(holes, s.Range)
		}
	}
	return holes
}

// Missing counts the offsets of the holes among spans.
func Missing(spans []Span) (count int64) {
	for _, hole := range Holes(spans) {
		count += hole.Last - hole.First + 1
	}
	return count
}

// Clip returns the parts of spans that lie from the offset start up to end.
func Clip(spans []Span, start, end int64) (clipped []Span) {
	for _, s := range spans {
		s.First = max(s.First, start)
		s.Last = min(s.Last, end-1)
		if s.First <= s.Last {
			clipped = append(clipped, s)
		}
	}
	return clipped
}

// Log returns each offset of w once, and in order. Leader epochs tell which stretches are the log, by the rule of [segment.History.Log].
func (h Holdings) Log(w Want) []Span {
	if w.Compacted {
		return h.compactedLog(w)
	}
	outsidePasses := slices.DeleteFunc(slices.Clone(h.Stretches), func(s Stretch) bool { return s.Pass != 0 })
	return h.logOf(h.Finished.Segments, outsidePasses, w.Start, w.Tip)
}

// FinishedLog is Log with only the finished segments. The stretches still tell which of those an election has undone.
func (h Holdings) FinishedLog(w Want) []Span {
	return h.logOf(h.Finished.Segments, nil, w.Start, w.Tip)
}

func (h Holdings) logOf(finished []segment.Metadata, stretches []Stretch, start int64, tip segment.Tip) []Span {
	sources := make([]Span, 0, len(finished)+len(stretches))
	for i, m := range finished {
		sources = append(sources, Span{Range: segment.Range{First: m.StartOffset, Last: m.EndOffset}, Finished: &finished[i]})
	}
	for i, s := range stretches {
		sources = append(sources, Span{Range: s.Range, Stretch: &stretches[i]})
	}
	witnesses := h.epochWitnesses()
	isWitness := map[*Stretch]bool{}
	for i, s := range witnesses {
		sources = append(sources, Span{Range: s.Range, Stretch: &witnesses[i]})
		isWitness[&witnesses[i]] = true
	}
	// Of two that begin alike the longer goes first, and so a backup segment before the journal's stretches that it holds.
	slices.SortStableFunc(sources, func(a, b Span) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) })

	history := h.Finished
	history.LogStart = start
	history.EpochStarts = h.epochStarts()
	history.Segments = make([]segment.Metadata, len(sources))
	sourceOf := make(map[*segment.Metadata]Span, len(sources))
	for i, source := range sources {
		history.Segments[i] = source.metadata()
		sourceOf[&history.Segments[i]] = source
	}
	var spans []Span
	for _, s := range history.Log(tip) {
		span := sourceOf[s.Segment]
		if isWitness[span.Stretch] {
			span = Span{}
		}
		span.Range = s.Range
		if last := len(spans) - 1; span.IsHole() && last >= 0 && spans[last].IsHole() {
			span.First = spans[last].First
			spans = spans[:last]
		}
		span.Lost = span.IsHole() && history.Lost(span.Range)
		spans = append(spans, span)
	}
	return spans
}

// epochWitnesses returns, for each leader epoch, a stretch with no records at the first offset that is known to have that epoch.
// So a stretch that begins inside its epoch never seems to follow one of an earlier epoch, which an election may have undone.
func (h Holdings) epochWitnesses() (witnesses []Stretch) {
	first := map[int32]int64{}
	for _, s := range h.Stretches {
		offset := s.First
		if s.Previous == s.Epoch {
			offset--
		} else if !s.IsWhole() { // Its first offsets may be empty, and of the epoch before.
			offset = s.Last
		}
		if known, ok := first[s.Epoch]; !ok || offset < known {
			first[s.Epoch] = offset
		}
	}
	for _, epoch := range slices.Sorted(maps.Keys(first)) {
		witnesses = append(witnesses, Stretch{Range: segment.Range{First: first[epoch], Last: first[epoch]}, Epoch: epoch})
	}
	return witnesses
}

func (s Span) metadata() segment.Metadata {
	if s.Finished != nil {
		return *s.Finished
	}
	return segment.Metadata{StartOffset: s.First, EndOffset: s.Last, Epochs: []segment.Epoch{{Epoch: s.Stretch.Epoch, Start: s.First}}}
}

// epochStarts returns how the leader epochs began. A stretch that the cleaner may have thinned does not tell that.
func (h Holdings) epochStarts() []segment.EpochStart {
	starts := slices.Clone(h.Finished.EpochStarts)
	for _, s := range h.Stretches {
		if s.IsWhole() && s.Previous != UnknownEpoch && s.Previous < s.Epoch {
			starts = append(starts, segment.EpochStart{Epoch: s.Epoch, Start: s.First, Previous: s.Previous})
		}
	}
	return starts
}

// Furthest returns the tip of the log whose last leader epoch is the newest known one that is not after maxEpoch.
// The log ends with the last of its offsets that the bucket holds, but not before start.
func (h Holdings) Furthest(start int64, maxEpoch int32) segment.Tip {
	newest := int32(UnknownEpoch)
	consider := func(epoch int32) {
		if epoch <= maxEpoch {
			newest = max(newest, epoch)
		}
	}
	for _, s := range h.Stretches {
		consider(s.Epoch)
	}
	for _, s := range h.Finished.EpochStarts {
		consider(s.Epoch)
	}
	for _, m := range h.Finished.Segments {
		for _, e := range m.Epochs {
			consider(e.Epoch)
		}
	}
	if earliest := h.Finished.Earliest; earliest != nil {
		consider(earliest.Epoch)
	}
	endless := segment.Tip{End: math.MaxInt64, Epochs: []segment.Epoch{{Epoch: newest, Start: math.MaxInt64 - 1}}}
	for _, span := range slices.Backward(h.logOf(h.Finished.Segments, h.Stretches, start, endless)) {
		if !span.IsHole() {
			return TipAfter(span)
		}
	}
	return segment.Tip{End: start, Epochs: []segment.Epoch{{Epoch: newest, Start: start}}}
}

// TipAfter returns the tip of the log that ends with a span, which is no hole.
func TipAfter(s Span) segment.Tip {
	return segment.Tip{End: s.Last + 1, Epochs: []segment.Epoch{s.LastEpoch()}}
}

// Offsets returns the least and the greatest offset that the bucket has of any log, also of one that was undone.
// If it has none, First is above Last.
func (h Holdings) Offsets() segment.Range {
	all := segment.Range{First: math.MaxInt64, Last: -1}
	for _, s := range h.Stretches {
		all = segment.Range{First: min(all.First, s.First), Last: max(all.Last, s.Last)}
	}
	for _, m := range h.Finished.Segments {
		all = segment.Range{First: min(all.First, m.StartOffset), Last: max(all.Last, m.EndOffset)}
	}
	return all
}
