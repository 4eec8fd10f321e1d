package records

import (
	"context"
	"iter"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/segment"
)

// CommittedBatches passes the batches of span to use, from the offset from on, but for the transaction markers and the aborted ones.
// The segments after the span's are given in later. The transactions in cutOff count as aborted, and must include all that do not end by then.
func CommittedBatches(
	ctx context.Context, reader *fetch.Reader, span segment.Span, from int64,
	later iter.Seq[segment.Metadata], cutOff []segment.AbortedTransaction, use func(fetch.Batch) error,
) error {
	aborted, undecidedFrom, err := reader.AbortedIn(ctx, *span.Segment, span.Range, later)
	if err != nil {
		return err
	}
	hidden := newTransactions(append(aborted, cutOff...), undecidedFrom)
	var useErr error
	_, err = reader.Scan(ctx, *span.Segment, max(span.First, from), func(b fetch.Batch) bool {
		if b.LastOffset > span.Last {
			return false
		}
		if !b.Control && !hidden.isAborted(b.Batch) {
			useErr = use(b)
		}
		return useErr == nil
	})
	if useErr != nil {
		return useErr
	}
	return err
}
