package records

import (
	"math"
	"slices"
	"testing"

	"github.com/tierd/tierd/segment"
)

// Each comparison but the last of a batch drops a transaction, so there are no more than batches and transactions together.
func TestATransactionThatHasEndedIsNotComparedAgain(t *testing.T) {
	for _, count := range []int64{100, 1000} {
		// Of each four offsets, the first two are an aborted transaction, and the others a committed one.
		var aborted []segment.AbortedTransaction
		for i := range count {
			aborted = append(aborted, segment.AbortedTransaction{Producer: 7, First: 4 * i, Last: 4*i + 1})
		}
		slices.Reverse(aborted)
		hidden := newTransactions(aborted, math.MaxInt64)
		for offset := int64(0); offset < 4*count; offset += 2 {
			got := hidden.isAborted(segment.Batch{Producer: 7, Transactional: true, FirstOffset: offset})
			left := int64(len(hidden.abortedByProducer[7]))
			if got != (offset%4 == 0) || left != count-(offset+2)/4 {
				t.Fatalf("at offset %d: aborted is %t, and %d of %d transactions are left", offset, got, left, count)
			}
		}
	}
}
