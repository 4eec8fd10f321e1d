package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/kafka/batch"
)

// An Outcome is how a transaction ends, as far as some spans show.
type Outcome int

// The outcomes.
const (
	// Open means that the spans end before its transaction marker.
	Open Outcome = iota
	Committed
	Aborted
	// Broken means that a hole comes before its transaction marker, so a part of it may be missing.
	Broken
)

// A Transaction is the part of one that lies in some spans of a partition.
type Transaction struct {
	Producer int64
	// First and Last are the offsets of its first and its last record. First is above Last if the spans have only its marker.
	First, Last int64
	Outcome     Outcome
	// Marker is the offset of its transaction marker, if it has one.
	Marker int64
	// Epoch is the producer's epoch in its batches, and MarkerEpoch that in its marker. Under KIP-890 the second is one higher.
	Epoch, MarkerEpoch int16
}

// HasRecords reports whether the spans have more of t than its marker.
func (t Transaction) HasRecords() bool { return t.First <= t.Last }

// HasMarker reports whether the spans have the transaction marker of t.
func (t Transaction) HasMarker() bool { return t.Outcome == Committed || t.Outcome == Aborted }

// Transactions passes those of spans to use, in the order in which they end. It reads only the spans that may have some.
func (r Reader) Transactions(ctx context.Context, spans []Span, use func(Transaction)) error {
	open := map[int64]Transaction{}
	follow := func(b Batch) error {
		if !b.Transactional {
			return nil
		}
		t, isOpen := open[b.Producer]
		if !isOpen {
			t = Transaction{Producer: b.Producer, First: b.FirstOffset, Last: b.FirstOffset - 1, Epoch: batch.ProducerEpoch(b.Data)}
		}
		if !b.Control {
			t.Last = b.LastOffset
			open[b.Producer] = t
			return nil
		}
		delete(open, b.Producer)
		use(t.endedBy(b))
		return nil
	}
	for len(spans) > 0 {
		count := slices.IndexFunc(spans, Span.IsHole)
		outcome := Broken
		if count < 0 {
			count = len(spans)
			outcome = Open
		}
		hasNone := func(s Span) bool { return s.Stretch != nil && !s.Stretch.Has(Transactional) }
		if err := r.Read(ctx, slices.DeleteFunc(slices.Clone(spans[:count]), hasNone), follow); err != nil {
			return err
		}
		for _, t := range slices.SortedFunc(maps.Values(open), func(a, b Transaction) int { return cmp.Compare(a.First, b.First) }) {
			t.Outcome = outcome
			use(t)
		}
		clear(open)
		spans = spans[min(count+1, len(spans)):]
	}
	return nil
}

func (t Transaction) endedBy(marker Batch) Transaction {
	t.Marker = marker.LastOffset
	t.MarkerEpoch = batch.ProducerEpoch(marker.Data)
	t.Outcome = Committed
	if batch.Aborts(marker.Data) {
		t.Outcome = Aborted
	}
	return t
}
