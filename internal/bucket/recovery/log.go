package recovery

import (
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/segment"
)

// A Log is what a restore brings back of one partition. Its first part is the finished
// segments, as far as the backup has nothing to add to them. The rest is its tail.
type Log struct {
	Stored *catalog.Stored
	// Start is the source's log start, and End is the offset after the last that is restored.
	Start, End int64
	// Finished is the tip of the first part, and its End is where the tail begins.
	Finished segment.Tip
	// Spans are those of the whole log. They end with no hole.
	Spans []journal.Span
	// Gaps are the offsets that the source had, and the bucket lacks.
	Gaps []segment.Range
	// Cut is where the log ends but for the transactions in Kept. Those in CutOff begin before it, and are left out.
	Cut          int64
	CutOff, Kept []journal.Transaction
	// Used is the offset after all that the source is known to have used.
	Used int64
	// ReachedUntil says that the log ends before a record that is too new.
	ReachedUntil bool

	// ended is set if only the tail was read for transactions. It then has the producers that have a transaction marker there.
	ended map[int64]bool
}

// newLog returns the log of w, up to the offset cut.
func newLog(stored *catalog.Stored, h journal.Holdings, w journal.Want, spans []journal.Span, cut int64) *Log {
	l := &Log{Stored: stored, Start: w.Start, Cut: max(cut, w.Start), Used: max(h.Offsets().Last+1, w.Tip.End)}
	l.endAt(spans, l.Cut)
	l.Finished = segment.Tip{End: l.Start, Epochs: []segment.Epoch{{Start: l.Start}}}
	if w.Compacted {
		return l
	}
	for _, span := range journal.Clip(h.FinishedLog(w), l.Start, l.End) {
		if !span.IsHole() {
			l.Finished = journal.TipAfter(span)
			continue
		}
		backupFills := slices.ContainsFunc(journal.Clip(l.Spans, span.First, span.Last+1), func(s journal.Span) bool { return !s.IsHole() })
		if backupFills {
			break
		}
	}
	return l
}

// endAt makes the log end at an offset, or before that if the bucket lacks the last ones.
func (l *Log) endAt(spans []journal.Span, end int64) {
	l.Spans = journal.Clip(spans, l.Start, end)
	l.Gaps = journal.Holes(l.Spans)
	l.End = end
	if last := len(l.Spans) - 1; last >= 0 && l.Spans[last].IsHole() {
		l.End = l.Spans[last].First
		l.Spans = l.Spans[:last]
	}
}

// Tail returns the spans after the first part.
func (l *Log) Tail() []journal.Span { return journal.Clip(l.Spans, l.Finished.End, l.End) }

// Continues reports whether a transaction that is open at the end of the first part has its outcome in the restored log.
func (l *Log) Continues(open segment.OpenTransaction) bool {
	if tail := l.Tail(); len(tail) > 0 && tail[0].IsHole() {
		return false
	}
	if l.ended != nil {
		return l.ended[open.Producer]
	}
	return !slices.ContainsFunc(l.CutOff, func(t journal.Transaction) bool {
		return t.Producer == open.Producer && t.First < l.Finished.End && open.First <= t.Last
	})
}
