package replace

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// ErrUndecidable means that nothing can stand in for the transaction markers that a segment may have lost.
var ErrUndecidable = errors.New("its indexes are lost, and so is a part of its log that may have ended any of several transactions; " +
	"to give all of its records up, delete its .log object")

// A logChecksum stands for the bytes of a log.
type logChecksum struct {
	size int64
	crc  uint32
}

func (c *logChecksum) add(data []byte) {
	c.size += int64(len(data))
	// A batch holds its own CRC-32C, so that polynomial would not tell one sound batch from another.
	c.crc = crc32.Update(c.crc, crc32.IEEETable, data)
}

// A newLog writes the log of a replacement, and keeps what its indexes need.
type newLog struct {
	old *rsm.Remains
	out io.Writer
	// known are the aborted transactions that an index names.
	known []segment.AbortedTransaction
	// knowsAll says that the segment's own index is among those.
	knowsAll bool

	indexer    *segment.Indexer
	checksum   logChecksum
	hasBatches bool
	// next is the offset after the last batch.
	next int64
	lost []segment.Range
	// skipped are the offsets before next that no batch covers, if the manifest that named the old segment's losses is lost.
	skipped []segment.Range

	// open has the first offset of each open transaction, by producer. Those in touched have a batch in this log.
	open    map[int64]int64
	touched map[int64]bool
	aborted []segment.AbortedTransaction
	// undecided counts those of aborted whose transaction markers may have been lost.
	undecided int
}

func newLogOf(old *rsm.Remains, before transactionsBefore, out io.Writer) *newLog {
	l := &newLog{
		old: old, out: out, known: before.aborted, indexer: segment.NewIndexer(old.StartOffset), next: old.StartOffset,
		open: map[int64]int64{}, touched: map[int64]bool{},
	}
	maps.Copy(l.open, before.open)
	if indexes, areStored := old.Indexes(); areStored {
		l.known = slices.Collect(segment.AbortedIn(indexes[segment.TransactionIndex]))
		l.knowsAll = true
	}
	return l
}

// Add implements [records.Sink].
func (l *newLog) Add(b segment.Batch, data []byte) error {
	l.hasBatches = true
	if l.forgetsLosses() && b.FirstOffset > l.next {
		l.skipped = append(l.skipped, segment.Range{First: l.next, Last: b.FirstOffset - 1})
	}
	switch {
	case b.Control:
		l.endTransaction(b, batch.Aborts(data))
	case b.Transactional:
		if _, isOpen := l.open[b.Producer]; !isOpen {
			l.open[b.Producer] = b.FirstOffset
		}
		l.touched[b.Producer] = true
	}
	return l.write(b, data)
}

func (l *newLog) forgetsLosses() bool {
	return l.old.Manifest == nil && l.old.ID.UUID.Has(segment.Lossy)
}

// lostForManifest adds earlier losses whose record is lost. For those it takes the offsets with no batch, or all if the log has no records.
func (l *newLog) lostForManifest() []segment.Range {
	if !l.forgetsLosses() {
		return l.lost
	}
	lost := slices.Concat(l.lost, l.skipped)
	if l.old.IsFiller() {
		return []segment.Range{{First: l.old.StartOffset, Last: l.old.EndOffset}}
	}
	if l.next <= l.old.EndOffset {
		lost = append(lost, segment.Range{First: l.next, Last: l.old.EndOffset})
	}
	return segment.Union(lost)
}

func (l *newLog) write(b segment.Batch, data []byte) error {
	l.indexer.Add(b)
	l.checksum.add(data)
	l.next = b.LastOffset + 1
	_, err := l.out.Write(data)
	return err
}

func (l *newLog) endTransaction(marker segment.Batch, aborts bool) {
	first, wasOpen := l.open[marker.Producer]
	delete(l.open, marker.Producer)
	delete(l.touched, marker.Producer)
	if !aborts || !wasOpen {
		return
	}
	stable := marker.LastOffset + 1
	for _, otherFirst := range l.open {
		stable = min(stable, otherFirst)
	}
	l.aborted = append(l.aborted, segment.AbortedTransaction{Producer: marker.Producer, First: first, Last: marker.LastOffset, Stable: stable})
}

// Lose implements [records.Sink]. It writes the transaction markers of the aborts among the offsets anew:
// without them, a consumer would drop the later transactions of their producers too.
func (l *newLog) Lose(offsets segment.Range) error {
	l.lost = segment.Union(append(l.lost, offsets))
	if offsets.First <= l.old.StartOffset && offsets.Last >= l.old.EndOffset {
		return nil
	}
	producerAt, err := l.abortsIn(offsets)
	if err != nil {
		return err
	}
	for _, offset := range slices.Sorted(maps.Keys(producerAt)) {
		marker := batch.AbortMarker(producerAt[offset], offset, segment.EpochAt(l.old.Epochs, offset))
		b, _ := segment.ParseBatch(marker) // It is well formed.
		if err := l.Add(b, marker); err != nil {
			return err
		}
	}
	// Any other transaction that was open may have been committed among the offsets.
	maps.DeleteFunc(l.open, func(producer, _ int64) bool { return !l.abortsAfter(producer, offsets.Last) })
	maps.DeleteFunc(l.touched, func(producer int64, _ bool) bool { return !l.abortsAfter(producer, offsets.Last) })
	return nil
}

// abortsIn returns the producer of each abort among lost offsets, by offset. With the segment's
// own index lost too, a transaction that is open there counts as aborted, unless its outcome is known.
func (l *newLog) abortsIn(offsets segment.Range) (map[int64]int64, error) {
	producerAt := map[int64]int64{}
	for _, a := range l.known {
		if offsets.First <= a.Last && a.Last <= offsets.Last {
			producerAt[a.Last] = a.Producer
		}
	}
	if l.knowsAll {
		return producerAt, nil
	}
	free := offsets.First
	for _, producer := range slices.Sorted(maps.Keys(l.touched)) {
		if l.abortsAfter(producer, offsets.First-1) {
			continue
		}
		for _, isTaken := producerAt[free]; isTaken; _, isTaken = producerAt[free] {
			free++
		}
		if free > offsets.Last {
			return nil, ErrUndecidable
		}
		producerAt[free] = producer
		l.undecided++
	}
	return producerAt, nil
}

// abortsAfter reports whether a transaction of a producer is known to be open at an offset, and to be aborted later.
func (l *newLog) abortsAfter(producer, offset int64) bool {
	return slices.ContainsFunc(l.known, func(a segment.AbortedTransaction) bool {
		return a.Producer == producer && a.First <= offset && offset < a.Last
	})
}

// end adds a last batch that belongs to no producer, unless that is nil.
func (l *newLog) end(data []byte) error {
	if data == nil {
		return nil
	}
	b, _ := segment.ParseBatch(data) // It is well formed.
	return l.write(b, data)
}

func byMarker(a, b segment.AbortedTransaction) int { return cmp.Compare(a.Last, b.Last) }
