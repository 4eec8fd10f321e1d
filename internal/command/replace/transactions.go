package replace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A stored transaction index names every aborted transaction that overlaps its segment. Where that is lost, or is another
// plugin's, it is made from the log, from the segment before, and from whatever follows, up to the last of the transaction markers.

// transactionsBefore is what the segment before another says of the transactions that reach into that.
type transactionsBefore struct {
	// open has their first offsets, by producer.
	open    map[int64]int64
	aborted []segment.AbortedTransaction
}

func hasWholeTxnIndex(r *rsm.Remains) bool {
	_, areStored := r.Indexes()
	return areStored && r.Manifest.KnowsAborted
}

// transactionsBefore returns nothing if that is not needed, or the segment before is damaged too.
// The new index then has a later first offset for those transactions, which changes nothing for a consumer.
func (r *Replacer) transactionsBefore(ctx context.Context, old *rsm.Remains) (before transactionsBefore, _ error) {
	if _, areStored := old.Indexes(); areStored {
		return before, nil
	}
	history, err := r.Metadata.HistoryFrom(old.ID.Partition, old.StartOffset-1)
	if err != nil {
		return before, err
	}
	history.LogStart = max(old.StartOffset-1, 0)
	spans := history.Log(segment.Tip{End: old.StartOffset, Epochs: old.Epochs})
	if len(spans) == 0 || spans[0].Segment == nil {
		return before, nil
	}
	previous, err := r.Bucket.Examine(ctx, *spans[0].Segment)
	if err != nil {
		return before, err
	}
	indexes, _ := previous.Indexes()
	before.open = map[int64]int64{}
	if previous.EndOffset == old.StartOffset-1 {
		for _, open := range segment.OpenIn(indexes[segment.ProducerSnapshot]) {
			before.open[open.Producer] = open.First
		}
	}
	for a := range segment.AbortedIn(indexes[segment.TransactionIndex]) {
		if a.First < old.StartOffset && a.Last >= old.StartOffset {
			before.open[a.Producer] = a.First
			before.aborted = append(before.aborted, a)
		}
	}
	return before, nil
}

// abortedTransactions returns the entries of the new transaction index, and how many of those have an outcome that is lost.
func (d *Draft) abortedTransactions(ctx context.Context) (_ []segment.AbortedTransaction, undecided int, _ error) {
	l := d.measured
	if hasWholeTxnIndex(d.old) {
		return l.known, 0, nil
	}
	search := &markerSearch{open: map[int64]int64{}, next: d.old.EndOffset + 1}
	for producer := range l.touched {
		if !l.abortsAfter(producer, d.old.EndOffset) {
			search.open[producer] = l.open[producer]
		}
	}
	if err := d.replacer.findMarkers(ctx, d.old.Metadata, search); err != nil {
		return nil, 0, fmt.Errorf("find how its last transactions ended: %w", err)
	}
	aborted := slices.Concat(l.known, l.aborted)
	slices.SortStableFunc(aborted, byMarker)
	aborted = slices.CompactFunc(aborted, func(a, b segment.AbortedTransaction) bool { return a.Last == b.Last })
	aborted = append(aborted, search.aborted...)
	slices.SortStableFunc(aborted, byMarker)
	// Kafka wants the offsets of the markers to rise. Those that stand for lost ones may collide, and lie beyond the segment.
	for i := 1; i < len(aborted); i++ {
		aborted[i].Last = max(aborted[i].Last, aborted[i-1].Last+1)
	}
	return aborted, l.undecided + search.undecided, nil
}

// errAllFound ends the reading of a [markerSearch].
var errAllFound = errors.New("all transactions have ended")

// A markerSearch looks for the ends of some transactions. It is a [records.Sink].
type markerSearch struct {
	// open has the first offsets of those that have not ended yet, by producer.
	open map[int64]int64
	// next is the first offset that has not been looked at.
	next      int64
	aborted   []segment.AbortedTransaction
	undecided int
}

func (s *markerSearch) Add(b segment.Batch, data []byte) error {
	if _, isOpen := s.open[b.Producer]; isOpen && b.Control && b.FirstOffset >= s.next {
		if batch.Aborts(data) {
			s.abort(b.Producer, b.LastOffset)
		}
		delete(s.open, b.Producer)
	}
	if len(s.open) == 0 {
		return errAllFound
	}
	return nil
}

func (s *markerSearch) Lose(offsets segment.Range) error {
	if offsets.Last < s.next {
		return nil
	}
	s.undecided += len(s.open)
	s.abortAll(max(offsets.First, s.next))
	return errAllFound
}

func (s *markerSearch) abort(producer, at int64) {
	first := s.open[producer]
	s.aborted = append(s.aborted, segment.AbortedTransaction{Producer: producer, First: first, Last: at, Stable: first})
}

func (s *markerSearch) abortAll(at int64) {
	for _, producer := range slices.Sorted(maps.Keys(s.open)) {
		s.abort(producer, at)
	}
	clear(s.open)
}

// takeIndex settles all transactions by an index that names every abort which overlaps the offset next.
func (s *markerSearch) takeIndex(index []byte) {
	for a := range segment.AbortedIn(index) {
		if _, isOpen := s.open[a.Producer]; isOpen && a.First < s.next && a.Last >= s.next {
			s.abort(a.Producer, a.Last)
			delete(s.open, a.Producer)
		}
	}
	clear(s.open)
}

// findMarkers goes through the stored log after m, and then through the leader's.
func (r *Replacer) findMarkers(ctx context.Context, m segment.Metadata, search *markerSearch) error {
	if len(search.open) == 0 {
		return nil
	}
	history, err := r.Metadata.HistoryFrom(m.ID.Partition, 0)
	if err != nil {
		return err
	}
	tip := history.Tip()
	history.LogStart = search.next
	for _, span := range history.Log(tip) {
		if len(search.open) == 0 {
			return nil
		}
		if err := r.searchSpan(ctx, m, span, search); err != nil && !errors.Is(err, errAllFound) {
			return err
		}
		search.next = span.Last + 1
	}
	if m.IsRestored() { // A restore aborts the transactions that are open where it ends.
		search.abortAll(search.next)
	}
	if len(search.open) == 0 {
		return nil
	}
	err = r.ReadBroker(ctx, r.LeaderOf(m.ID.Partition), m.ID.Partition, segment.Range{First: search.next, Last: MaxOffset}, search.Add)
	if errors.Is(err, errAllFound) {
		return nil
	}
	return errors.Join(errors.New("the leader's log does not tell"), err)
}

func (r *Replacer) searchSpan(ctx context.Context, m segment.Metadata, span segment.Span, search *markerSearch) error {
	if span.Segment == nil {
		return search.Lose(span.Range)
	}
	later, err := r.Bucket.Examine(ctx, *span.Segment)
	if err != nil {
		return err
	}
	indexes, _ := later.Indexes()
	isGapOfRestore := later.IsFiller() && !later.ID.UUID.Has(segment.Erased|segment.Lossy)
	// An index that was rebuilt may lack the transactions that have no batch in its segment.
	isWitness := hasWholeTxnIndex(later) && !later.ID.UUID.Has(segment.Rebuilt)
	switch {
	case m.IsRestored() && (isGapOfRestore || !later.IsRestored()):
		search.abortAll(search.next)
	case isWitness:
		search.takeIndex(indexes[segment.TransactionIndex])
	case later.Manifest != nil && later.Manifest.Lost != nil:
		return search.Lose(span.Range)
	default:
		_, err = records.Salvage(ctx, later, search)
	}
	if fetch.IsLoss(err) {
		// The cause is not wrapped, as it would pass for damage of the segment that is being replaced.
		return fmt.Errorf("%s has changed meanwhile: %s", later.ID, err.Error())
	}
	return err
}
