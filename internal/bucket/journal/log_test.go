package journal_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/segment"
)

const histories = 3000

// A leaderLog has the leader epoch of each offset. An offset and an epoch together name one record.
type leaderLog []int32

func (l leaderLog) stretch(first, last int64) journal.Stretch {
	s := journal.Stretch{Range: offsets(first, last), Epoch: l[first], Previous: journal.UnknownEpoch}
	if first > 0 {
		s.Previous = l[first-1]
	}
	return s
}

func (l leaderLog) finished(first, last int64) segment.Metadata {
	m := segment.Metadata{StartOffset: first, EndOffset: last}
	for offset := first; offset <= last; offset++ {
		if offset == first || l[offset] != l[offset-1] {
			m.Epochs = append(m.Epochs, segment.Epoch{Epoch: l[offset], Start: offset})
		}
	}
	return m
}

// want returns the log as a restore point has it, which knows only the last epoch.
func (l leaderLog) want(start int64) journal.Want {
	end := int64(len(l))
	return new(journal.Topic).Want(journal.Partition{End: end, Cut: end, Reach: end, LastEpoch: l[end-1]}, start)
}

// A history is the logs of a partition's leaders, and what the bucket has of them.
type history struct {
	logs []leaderLog
	held journal.Holdings
}

// newHistory elects a few leaders, each with a part of any earlier leader's log. Some of their uploads are lost,
// but with keepsEpochStarts never the one that says where an epoch began.
func newHistory(r *rand.Rand, keepsEpochStarts bool) (h history) {
	var epoch int32
	for range 1 + r.IntN(6) {
		var log leaderLog
		if len(h.logs) > 0 {
			log = h.logs[r.IntN(len(h.logs))]
			log = log[:max(0, len(log)-r.IntN(6))]
		}
		began := int64(len(log))
		log = slices.Concat(log, slices.Repeat(leaderLog{epoch}, 1+r.IntN(10)))
		end := int64(len(log))
		for first := began; first < end; {
			last := min(first+r.Int64N(4), end-1)
			if r.IntN(5) > 0 || (keepsEpochStarts && first == began) {
				h.held.Stretches = append(h.held.Stretches, log.stretch(first, last))
			}
			first = last + 1
		}
		if r.IntN(3) == 0 { // A backup segment overlaps the journal.
			first := began + r.Int64N(end-began)
			h.held.Stretches = append(h.held.Stretches, log.stretch(first, first+r.Int64N(end-first)))
		}
		if r.IntN(3) == 0 {
			first := r.Int64N(end)
			h.held.Finished.Segments = append(h.held.Finished.Segments, log.finished(first, first+r.Int64N(end-first)))
			// The manifest or the partition's descriptor says how the segment's first epoch began.
			start := int64(slices.Index(log, log[first]))
			epochStart := segment.EpochStart{Epoch: log[first], Start: start, Previous: log.stretch(start, start).Previous}
			h.held.Finished.EpochStarts = append(h.held.Finished.EpochStarts, epochStart)
		}
		h.logs = append(h.logs, log)
		epoch += 1 + r.Int32N(2) // A leader may write nothing.
	}
	r.Shuffle(len(h.held.Stretches), func(i, j int) {
		h.held.Stretches[i], h.held.Stretches[j] = h.held.Stretches[j], h.held.Stretches[i]
	})
	return h
}

// hasRecord reports whether the source of a span has the record with that offset and epoch.
func hasRecord(s journal.Span, offset int64, epoch int32) bool {
	switch {
	case s.Stretch != nil:
		return s.Stretch.First <= offset && offset <= s.Stretch.Last && s.Stretch.Epoch == epoch
	case s.Finished != nil:
		return s.Finished.StartOffset <= offset && offset <= s.Finished.EndOffset && segment.EpochAt(s.Finished.Epochs, offset) == epoch
	}
	return false
}

func (h history) holds(offset int64, epoch int32) bool {
	sources := spansOf(h.held.Stretches)
	for _, m := range h.held.Finished.Segments {
		sources = append(sources, journal.Span{Finished: &m})
	}
	return slices.ContainsFunc(sources, func(s journal.Span) bool { return hasRecord(s, offset, epoch) })
}

// byOffset returns the span of each offset, and fails the test unless spans have each offset of w once and in order.
func byOffset(t *testing.T, seed uint64, spans []journal.Span, w journal.Want) map[int64]journal.Span {
	t.Helper()
	spanAt := map[int64]journal.Span{}
	next := w.Start
	for _, s := range spans {
		if s.First != next || s.Last < s.First {
			t.Fatalf("seed %d: %s does not go on at %d", seed, shown(spans), next)
		}
		for ; next <= s.Last; next++ {
			spanAt[next] = s
		}
	}
	if next != w.Tip.End {
		t.Fatalf("seed %d: %s does not end at %d", seed, shown(spans), w.Tip.End)
	}
	return spanAt
}

// shown gives the offsets of each span, and where they come from.
func shown(spans []journal.Span) string {
	var texts []string
	for _, s := range spans {
		var source string
		switch {
		case s.Lost:
			source = "lost"
		case s.IsHole():
			source = "hole"
		case s.Finished != nil:
			source = "finished"
		case s.Stretch.Pass != 0:
			source = fmt.Sprint("pass ", s.Stretch.Pass)
		default:
			source = fmt.Sprint("epoch ", s.Stretch.Epoch)
		}
		texts = append(texts, fmt.Sprintf("%d-%d %s", s.First, s.Last, source))
	}
	return strings.Join(texts, ", ")
}

func TestLogHasNoUndoneRecordAndNamesEveryHole(t *testing.T) {
	for seed := range uint64(histories) {
		r := rand.New(rand.NewPCG(seed, 0))
		h := newHistory(r, true)
		for _, log := range h.logs {
			w := log.want(r.Int64N(int64(len(log))))
			spans := h.held.Log(w)
			var missing int64
			for offset, s := range byOffset(t, seed, spans, w) {
				isRight := hasRecord(s, offset, log[offset])
				if !h.holds(offset, log[offset]) {
					isRight = s.IsHole()
					missing++
				}
				if !isRight {
					t.Fatalf("seed %d: offset %d of the log with the epochs %v is wrong in %s", seed, offset, log, shown(spans))
				}
			}
			if got := journal.Missing(spans); got != missing {
				t.Fatalf("seed %d: %d offsets count as missing in %s", seed, got, shown(spans))
			}
		}
	}
}

// If the start of an epoch is lost, nothing says how much its election undid. Such a log must never look complete.
func TestLogHasNoUndoneRecordAfterItsLastHole(t *testing.T) {
	for seed := range uint64(histories) {
		r := rand.New(rand.NewPCG(seed, 1))
		h := newHistory(r, false)
		for _, log := range h.logs {
			w := log.want(r.Int64N(int64(len(log))))
			spans := h.held.Log(w)
			spanAt := byOffset(t, seed, spans, w)
			for offset := w.Tip.End - 1; offset >= w.Start && !spanAt[offset].IsHole(); offset-- {
				if !hasRecord(spanAt[offset], offset, log[offset]) {
					t.Fatalf("seed %d: offset %d of the log with the epochs %v is wrong in %s", seed, offset, log, shown(spans))
				}
			}
		}
	}
}

func TestMergeChangesNoHole(t *testing.T) {
	for seed := range uint64(histories) {
		h := newHistory(rand.New(rand.NewPCG(seed, 2)), false)
		merged := journal.Holdings{Finished: h.held.Finished, Stretches: journal.Merge(slices.Clone(h.held.Stretches))}
		for _, log := range h.logs {
			got := journal.Holes(merged.Log(log.want(0)))
			want := journal.Holes(h.held.Log(log.want(0)))
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d: the holes are %v, and were %v", seed, got, want)
			}
		}
	}
}

func TestFurthestEndsWithTheNewestEpochThatIsAllowed(t *testing.T) {
	undone := leaderLog{0, 0, 0, 0, 0, 0, 0, 0}
	elected := leaderLog{0, 0, 0, 2, 2}
	h := journal.Holdings{Stretches: []journal.Stretch{undone.stretch(0, 7), elected.stretch(3, 4)}}
	for maxEpoch, want := range map[int32]string{math.MaxInt32: "0-2 epoch 0, 3-4 epoch 2", 1: "0-7 epoch 0"} {
		if got := shown(h.Log(journal.Want{Tip: h.Furthest(0, maxEpoch)})); got != want {
			t.Errorf("up to epoch %d: got %s, want %s", maxEpoch, got, want)
		}
	}
}

func TestLogTellsARecordedGapFromAHole(t *testing.T) {
	log := make(leaderLog, 10)
	h := journal.Holdings{
		Finished:  segment.History{Segments: []segment.Metadata{log.finished(0, 1)}, Gaps: []segment.Range{offsets(2, 4)}},
		Stretches: []journal.Stretch{log.stretch(5, 6)},
	}
	if got := shown(h.Log(log.want(0))); got != "0-1 finished, 2-4 lost, 5-6 epoch 0, 7-9 hole" {
		t.Error(got)
	}
}

func TestPassesOfACompactedLogAreNeverMixed(t *testing.T) {
	log := make(leaderLog, 20)
	flagged := func(first, last, pass int64, flags journal.Flags) journal.Stretch {
		s := log.stretch(first, last)
		s.Pass = pass
		s.Flags = flags
		return s
	}
	part := func(pass, first, last int64) journal.Stretch { return flagged(first, last, pass, journal.Thinned) }
	end := func(pass, first, last int64) journal.Stretch {
		return flagged(first, last, pass, journal.Thinned|journal.EndsPass)
	}
	whole := log.stretch
	elected := slices.Concat(log[:12], slices.Repeat(leaderLog{1}, 8))
	for _, c := range []struct {
		name string
		held []journal.Stretch
		log  leaderLog
		cut  int64
		want string
	}{
		{"a log that was never cleaned needs no pass",
			[]journal.Stretch{whole(0, 9), whole(10, 19)}, log, 20, "0-9 epoch 0, 10-19 epoch 0"},
		{"the newest pass serves, and whole stretches only after it",
			[]journal.Stretch{end(1, 0, 9), part(2, 0, 4), end(2, 5, 14), whole(0, 19)}, log, 20, "0-4 pass 2, 5-14 pass 2, 15-19 epoch 0"},
		{"an older pass serves if the newest lacks a part",
			[]journal.Stretch{end(1, 0, 9), end(2, 5, 14), whole(10, 19)}, log, 20, "0-9 pass 1, 10-19 epoch 0"},
		{"one pass does not fill the hole of another",
			[]journal.Stretch{part(1, 0, 4), end(2, 5, 14), whole(15, 19)}, log, 20, "0-4 hole, 5-14 pass 2, 15-19 epoch 0"},
		{"a whole stretch does not fill the hole of a pass",
			[]journal.Stretch{whole(0, 4), end(2, 5, 14), whole(15, 19)}, log, 20, "0-4 hole, 5-14 pass 2, 15-19 epoch 0"},
		{"a pass that never ended does not count",
			[]journal.Stretch{end(1, 0, 9), part(2, 0, 14), whole(15, 19)}, log, 20, "0-9 pass 1, 10-14 hole, 15-19 epoch 0"},
		{"a thinned stretch may lack a tombstone, so it follows no pass",
			[]journal.Stretch{end(1, 0, 9), flagged(10, 14, 0, journal.Thinned), whole(15, 19)}, log, 20, "0-9 pass 1, 10-14 hole, 15-19 epoch 0"},
		{"a pass that ends just before the cut serves",
			[]journal.Stretch{end(1, 0, 9), end(2, 0, 14), whole(10, 19)}, log, 15, "0-14 pass 2, 15-19 epoch 0"},
		{"a pass that ends at the cut does not",
			[]journal.Stretch{end(1, 0, 9), end(2, 0, 14), whole(10, 19)}, log, 14, "0-9 pass 1, 10-19 epoch 0"},
		{"a pass whose end an unclean election undid does not count",
			[]journal.Stretch{end(1, 0, 9), end(2, 0, 14), whole(10, 14), elected.stretch(12, 19)}, elected, 20, "0-9 pass 1, 10-11 epoch 0, 12-19 epoch 1"},
	} {
		w := c.log.want(0)
		w.Compacted = true
		w.Cut = c.cut
		if got := shown(journal.Holdings{Stretches: c.held}.Log(w)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
		merged := journal.Holdings{Stretches: journal.Merge(slices.Clone(c.held))}
		got := journal.Holes(merged.Log(w))
		want := journal.Holes(journal.Holdings{Stretches: c.held}.Log(w))
		if !slices.Equal(got, want) {
			t.Errorf("%s: after a merge the holes are %v, want %v", c.name, got, want)
		}
	}
}
