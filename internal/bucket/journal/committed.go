package journal

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/tierd/tierd/internal/kafka/batch"
)

// A Part is a producer's transactional batches from the offset First to Last.
type Part struct {
	Producer int64 `json:"producerId"`
	First    int64 `json:"first"`
	Last     int64 `json:"last"`
}

// Part returns the batches of t.
func (t Transaction) Part() Part { return Part{Producer: t.Producer, First: t.First, Last: t.Last} }

// A Filter tells which batches of a log are restored.
type Filter struct {
	cut           int64
	leftOut, kept partSet
}

// NewFilter returns the filter that leaves out the transaction markers, the transactions that spans abort or break off, and those in
// cutOff. From the offset cut on it takes only those in kept. It reads only as far as there can be an abort, and so nothing of most logs.
func (r Reader) NewFilter(ctx context.Context, spans []Span, cut int64, cutOff, kept []Part) (Filter, error) {
	endsNone := func(s Span) bool { return s.Stretch != nil && !s.Stretch.Has(Aborts) }
	for len(spans) > 0 && endsNone(spans[len(spans)-1]) {
		spans = spans[:len(spans)-1]
	}
	leftOut := slices.Clone(cutOff)
	err := r.Transactions(ctx, spans, func(t Transaction) {
		if t.HasRecords() && (t.Outcome == Aborted || t.Outcome == Broken) {
			leftOut = append(leftOut, t.Part())
		}
	})
	return Filter{cut: cut, leftOut: newPartSet(leftOut), kept: newPartSet(kept)}, err
}

// Takes reports whether b is restored. The cleaner leaves a batch with no records only for the sake of its producer's state.
func (f Filter) Takes(b Batch) bool {
	isBeyond := b.LastOffset >= f.cut && !f.kept.has(b)
	return !b.Control && !isBeyond && !f.leftOut.has(b) && batch.RecordCount(b.Data) > 0
}

// A partSet has each producer's parts, by their last offsets.
type partSet map[int64][]Part

func newPartSet(parts []Part) partSet {
	set := partSet{}
	byLast := func(a, b Part) int { return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First)) }
	for _, p := range slices.SortedFunc(slices.Values(parts), byLast) {
		set[p.Producer] = append(set[p.Producer], p)
	}
	return set
}

func (set partSet) has(b Batch) bool {
	own := set[b.Producer]
	i := sort.Search(len(own), func(i int) bool { return own[i].Last >= b.LastOffset })
	return b.Transactional && i < len(own) && own[i].First <= b.LastOffset
}
