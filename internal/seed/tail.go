package seed

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/retry"
)

// copyTail passes the committed batches of a tail to the new log.
func (c *copier) copyTail(ctx context.Context, reader journal.Reader, spans []journal.Span, tail *Tail) error {
	var aborted []Transaction
	err := withStore(ctx, func() (err error) {
		aborted, err = abortedIn(ctx, reader, spans)
		return err
	})
	leftOut := newTransactionSet(append(aborted, tail.CutOff...))
	kept := newTransactionSet(tail.Kept)
	cut := tail.End - tail.Beyond
	write := func(b journal.Batch) error {
		isLeftOut := b.Control || leftOut.has(b) || (b.LastOffset >= cut && !kept.has(b))
		// The cleaner leaves a batch with no records only for the sake of its producer's state.
		if isLeftOut || batch.RecordCount(b.Data) == 0 {
			return nil
		}
		return c.write(b.Batch, b.Data)
	}
	if err == nil {
		err = c.persist(ctx, func() error { return reader.Read(ctx, journal.Clip(spans, c.next, tail.End), write) })
	}
	if fetch.IsDamage(err) {
		return fmt.Errorf("%w; run the restore again, and if this stays, delete that object to restore without it", err)
	}
	return err
}

// abortedIn returns the transactions that are aborted within spans, or that a hole breaks off.
// It reads only as far as there can be any, and so nothing of most logs.
func abortedIn(ctx context.Context, reader journal.Reader, spans []journal.Span) (aborted []Transaction, _ error) {
	endsNone := func(s journal.Span) bool { return s.Stretch != nil && !s.Stretch.Has(journal.Aborts) }
	for len(spans) > 0 && endsNone(spans[len(spans)-1]) {
		spans = spans[:len(spans)-1]
	}
	err := reader.Transactions(ctx, spans, func(t journal.Transaction) {
		if t.HasRecords() && (t.Outcome == journal.Aborted || t.Outcome == journal.Broken) {
			aborted = append(aborted, Transaction{Producer: t.Producer, First: t.First, Last: t.Last})
		}
	})
	return aborted, err
}

// A transactionSet has each producer's transactions, by their last offsets.
type transactionSet map[int64][]Transaction

func newTransactionSet(transactions []Transaction) transactionSet {
	set := transactionSet{}
	byLast := func(a, b Transaction) int { return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First)) }
	for _, t := range slices.SortedFunc(slices.Values(transactions), byLast) {
		set[t.Producer] = append(set[t.Producer], t)
	}
	return set
}

func (set transactionSet) has(b journal.Batch) bool {
	own := set[b.Producer]
	i := sort.Search(len(own), func(i int) bool { return own[i].Last >= b.LastOffset })
	return b.Transactional && i < len(own) && own[i].First <= b.LastOffset
}

// pacer returns what holds the downloads from a backup to a rate in bytes per second, or nil if that is 0.
func pacer(bytesPerSecond int64) func(context.Context, int64) error {
	if bytesPerSecond == 0 {
		return nil
	}
	// An object is paid for whole, so the burst must allow any. It begins empty.
	limiter := rate.NewLimiter(rate.Limit(bytesPerSecond), math.MaxInt32)
	limiter.ReserveN(time.Now(), math.MaxInt32)
	return func(ctx context.Context, bytes int64) error {
		if !retry.Sleep(ctx, limiter.ReserveN(time.Now(), int(bytes)).Delay()) {
			return ctx.Err()
		}
		return nil
	}
}
