package segment

import (
	"slices"
	"sort"
)

// EpochsUpTo returns the leader epochs of the log that ends with m, as far back as h tells.
func (h *History) EpochsUpTo(m Metadata) []Epoch {
	return h.logEpochs(Tip{End: m.EndOffset + 1, Epochs: m.Epochs})
}

// logEpochs returns the leader epochs of the log: those of tip, and before them
// the ones that the leader has forgotten, as far back as h tells.
//
// An epoch has one leader, so it begins at one offset and follows one epoch, in
// every log that has it. Where nothing says which epoch it follows, [guessPrevious] decides.
func (h *History) logEpochs(tip Tip) []Epoch {
	starts, stored := h.epochEvidence()
	// The slice runs from the newest epoch to the oldest while it grows.
	epochs := slices.Clone(withRecords(tip.Epochs))
	slices.Reverse(epochs)
	for {
		oldest := &epochs[len(epochs)-1]
		known, isKnown := starts[oldest.Epoch]
		if offsets, ok := stored[oldest.Epoch]; ok {
			oldest.Start = min(oldest.Start, offsets.First)
		}
		previous := known.Previous
		if isKnown {
			oldest.Start = known.Start
		} else {
			previous = guessPrevious(stored, *oldest)
		}
		if previous < 0 || previous >= oldest.Epoch {
			break
		}
		// The previous epoch has at least the offset before. The next round finds where it began.
		epochs = append(epochs, Epoch{previous, oldest.Start - 1})
	}
	slices.Reverse(epochs)
	return epochs
}

// epochEvidence returns what h knows of each epoch: how it began, and its first and last stored offsets.
func (h *History) epochEvidence() (starts map[int32]EpochStart, stored map[int32]Range) {
	starts = map[int32]EpochStart{}
	stored = map[int32]Range{}
	for _, s := range h.EpochStarts {
		starts[s.Epoch] = s
	}
	if e := h.Earliest; e != nil {
		stored[e.Epoch] = Range{e.Start, e.Start}
	}
	for i := range h.Segments {
		previous := int32(-1)
		for epoch, offsets := range h.Segments[i].EpochRanges() {
			if previous >= 0 {
				starts[epoch] = EpochStart{Epoch: epoch, Start: offsets.First, Previous: previous}
			}
			if seen, ok := stored[epoch]; ok {
				offsets = Range{min(offsets.First, seen.First), max(offsets.Last, seen.Last)}
			}
			stored[epoch] = offsets
			previous = epoch
		}
	}
	return starts, stored
}

// guessPrevious returns the older epoch whose stored offsets come nearest to the start of next, and of
// equals the newest. It returns -1 if no older epoch is stored before next.
func guessPrevious(stored map[int32]Range, next Epoch) int32 {
	best := int32(-1)
	bestLast := int64(-1)
	for epoch, offsets := range stored {
		if epoch >= next.Epoch || offsets.First >= next.Start {
			continue
		}
		last := min(offsets.Last, next.Start-1)
		if last > bestLast || (last == bestLast && epoch > best) {
			best = epoch
			bestLast = last
		}
	}
	return best
}

// lastShared returns the last offset of m that is in the log with these epochs,
// or -1. Two logs that agree on the epoch of an offset agree on all before it.
func lastShared(m *Metadata, epochs []Epoch) int64 {
	shared := int64(-1)
	for epoch, offsets := range m.EpochRanges() {
		i := sort.Search(len(epochs), func(i int) bool { return epochs[i].Epoch >= epoch })
		if i == len(epochs) || epochs[i].Epoch != epoch {
			continue
		}
		if i+1 < len(epochs) {
			offsets.Last = min(offsets.Last, epochs[i+1].Start-1)
		}
		if offsets.First <= offsets.Last {
			shared = offsets.Last
		}
	}
	return shared
}
