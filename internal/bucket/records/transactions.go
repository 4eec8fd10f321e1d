package records

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"

	"github.com/tierd/tierd/segment"
)

// transactions are those of one span whose records a reader must not get.
type transactions struct {
	// abortedByProducer has those that the read has not passed yet, by their first offset.
	abortedByProducer map[int64][]segment.Range
	// undecidedFrom is where the first transaction begins whose outcome the bucket does not tell.
	undecidedFrom int64
}

func (c *cursor) hiddenTransactions(ctx context.Context, span segment.Span, later iter.Seq[segment.Metadata]) (transactions, error) {
	if c.Uncommitted {
		return transactions{undecidedFrom: math.MaxInt64}, nil
	}
	aborted, undecidedFrom, err := c.Reader.AbortedIn(ctx, *span.Segment, span.Range, later)
	return newTransactions(aborted, undecidedFrom), err
}

func newTransactions(aborted []segment.AbortedTransaction, undecidedFrom int64) transactions {
	slices.SortFunc(aborted, func(a, b segment.AbortedTransaction) int { return cmp.Compare(a.First, b.First) })
	byProducer := map[int64][]segment.Range{}
	for _, a := range aborted {
		byProducer[a.Producer] = append(byProducer[a.Producer], segment.Range{First: a.First, Last: a.Last})
	}
	return transactions{abortedByProducer: byProducer, undecidedFrom: undecidedFrom}
}

// isAborted must be given the batches in order, as it forgets the transactions that have ended.
func (t transactions) isAborted(b segment.Batch) bool {
	aborted := t.abortedByProducer[b.Producer]
	if !b.Transactional || len(aborted) == 0 {
		return false
	}
	for len(aborted) > 0 && aborted[0].Last < b.FirstOffset {
		aborted = aborted[1:]
	}
	t.abortedByProducer[b.Producer] = aborted
	return len(aborted) > 0 && aborted[0].First <= b.FirstOffset
}
