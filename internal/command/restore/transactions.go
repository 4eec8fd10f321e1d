package restore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// Where no snapshot says which transactions are open, the batches are read back for this long, and through
// at most this many segments. A broker ends a transaction after transaction.max.timeout.ms, by default 15 minutes.
const (
	longestTransaction = time.Hour
	maxScannedSegments = 16
)

// An Abort is a transaction whose end is not restored. The new topic has it as aborted.
type Abort struct {
	Producer int64 `json:"producerId"`
	First    int64 `json:"firstOffset"`
	// Outcome is what became of it in the source: aborted, committed or unknown.
	Outcome string `json:"outcome"`
}

// openTransactions are the transactions that have begun and not ended, by producer id.
type openTransactions map[int64]segment.OpenTransaction

// follow takes the next batch of the log into account.
func (open openTransactions) follow(b segment.Batch) {
	if b.Control {
		delete(open, b.Producer)
		return
	}
	if _, isOpen := open[b.Producer]; b.Transactional && !isOpen {
		open[b.Producer] = segment.OpenTransaction{Producer: b.Producer, First: b.FirstOffset}
	}
}

func (open openTransactions) list() []segment.OpenTransaction {
	return slices.SortedFunc(maps.Values(open), func(a, b segment.OpenTransaction) int { return cmp.Compare(a.First, b.First) })
}

// knownOpen returns open in the form that a manifest has: nil would mean "not known", and an empty list means "none".
func knownOpen(open []segment.OpenTransaction) *[]segment.OpenTransaction {
	if open == nil {
		open = []segment.OpenTransaction{}
	}
	return &open
}

// openAtEnd returns the transactions that are open at the end of s, or nil if s does not say.
func openAtEnd(s *rsm.Segment) *[]segment.OpenTransaction {
	if s.Restored {
		return s.Open
	}
	snapshot, _ := s.Index(segment.ProducerSnapshot) // It is always there, but empty if the broker had none.
	if len(snapshot) == 0 || s.ID.UUID.Has(segment.Rebuilt) {
		return nil
	}
	return knownOpen(segment.OpenIn(snapshot))
}

// openAfterPlanned returns the transactions that are open after the last segment that is planned so far.
func (p *planner) openAfterPlanned(ctx context.Context) (openTransactions, error) {
	open, firstToRead, err := p.lastKnownOpen(ctx)
	if err != nil {
		return nil, err
	}
	for i := firstToRead; i < len(p.planned); i++ {
		offset := p.planned[i].First
		if i > 0 {
			offset = max(offset, p.planned[i-1].Last+1) // The segments may overlap.
		}
		_, err := p.reader.Scan(ctx, p.planned[i].source.Metadata, offset, func(b fetch.Batch) bool {
			open.follow(b.Batch)
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return open, nil
}

// lastKnownOpen goes back through the planned segments to one that says which transactions are open at its end. It returns
// those, and the index of the segment after it. At a new filler, at the start, or far enough back, it takes none to be open.
func (p *planner) lastKnownOpen(ctx context.Context) (open openTransactions, next int, err error) {
	open = openTransactions{}
	last := len(p.planned) - 1
	for i, s := range slices.Backward(p.planned) {
		if s.source == nil {
			return open, i + 1, nil
		}
		known := s.scannedOpen
		if known == nil {
			stored, err := p.reader.Open(ctx, s.source.Metadata)
			if err != nil {
				return nil, 0, err
			}
			known = openAtEnd(stored)
		}
		if known != nil {
			for _, transaction := range *known {
				open[transaction.Producer] = transaction
			}
			return open, i + 1, nil
		}
		isTooOld := p.planned[last].maxTimestamp-s.maxTimestamp > longestTransaction.Milliseconds()
		if isTooOld || last-i >= maxScannedSegments {
			return open, i + 1, nil
		}
	}
	return open, 0, nil
}

// abortOpen is called where the restored log breaks off: before a gap, and at its end. It aborts
// the transactions that are open there, as half of one must not be read as all of it.
func (p *planner) abortOpen(ctx context.Context) error {
	if len(p.planned) == 0 {
		return nil
	}
	open, err := p.openAfterPlanned(ctx)
	if err != nil {
		return err
	}
	last := &p.planned[len(p.planned)-1]
	last.breaksOff = true
	last.aborts = open.list()
	stored, err := p.reader.Open(ctx, last.source.Metadata)
	if err != nil {
		return err
	}
	index, _ := stored.Index(segment.TransactionIndex) // A missing index is the same as an empty one.
	abortedLater := map[int64]bool{}
	for a := range segment.AbortedIn(index) {
		if a.First <= last.Last && last.Last < a.Last {
			abortedLater[a.Producer] = true
		}
	}
	for _, transaction := range last.aborts {
		outcome := "unknown"
		if abortedLater[transaction.Producer] {
			outcome = "aborted"
		} else if stored.KnowsAborted {
			outcome = "committed"
		}
		p.Aborts = append(p.Aborts, Abort{Producer: transaction.Producer, First: transaction.First, Outcome: outcome})
	}
	return nil
}

// overlappingAborted returns the aborted transactions that overlap s, given its own transaction index and the aborted
// transactions of the segment after it. Those are needed as another plugin indexes a transaction only where it ends.
func overlappingAborted(s plannedSegment, ownIndex []byte, later []segment.AbortedTransaction) []segment.AbortedTransaction {
	all := map[segment.OpenTransaction]segment.AbortedTransaction{}
	for _, open := range s.aborts {
		// Such an abort needs no transaction marker: a fetch reads one segment, and brings that segment's own list.
		all[open] = segment.AbortedTransaction{Producer: open.Producer, First: open.First, Last: s.Last + 1}
	}
	for _, a := range slices.AppendSeq(slices.Clip(later), segment.AbortedIn(ownIndex)) {
		if a.First <= s.Last {
			all[segment.OpenTransaction{Producer: a.Producer, First: a.First}] = a
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b segment.AbortedTransaction) int {
		return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First))
	})
}

// transactionIndex encodes the index of a segment that ends at lastOffset. It sets the
// stable offsets so that a broker reads all of this index, and not that of a later segment.
func transactionIndex(aborted []segment.AbortedTransaction, lastOffset int64) (index []byte) {
	for i, a := range aborted {
		a.Stable = 0
		if i == len(aborted)-1 {
			a.Stable = lastOffset + 1
		}
		index = a.AppendTo(index)
	}
	return index
}
