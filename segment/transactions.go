package segment

import (
	"encoding/binary"
	"iter"
	"math"
	"slices"
)

// An Aborted is an entry of a transaction index.
type Aborted struct {
	Producer    int64
	First, Last int64 // Last is the offset of the abort marker
	Stable      int64 // the last stable offset once it was aborted
}

// AbortedIn yields the whole entries of a transaction index.
func AbortedIn(index []byte) iter.Seq[Aborted] {
	return func(yield func(Aborted) bool) {
		for ; len(index) >= txnEntrySize; index = index[txnEntrySize:] {
			field := func(at int) int64 { return int64(binary.BigEndian.Uint64(index[at:])) }
			if !yield(Aborted{field(2), field(10), field(18), field(26)}) {
				return
			}
		}
	}
}

// AppendTo adds a to a transaction index.
func (a Aborted) AppendTo(index []byte) []byte {
	index = append(index, 0, 0) // the version
	for _, field := range []int64{a.Producer, a.First, a.Last, a.Stable} {
		index = binary.BigEndian.AppendUint64(index, uint64(field))
	}
	return index
}

// WithSafeStableOffsets returns a transaction index in which no entry's last stable offset lies after the start of a later entry.
//
// A follower that appends a marker together with its producer's next transaction
// indexes too high a one. A broker then stops its search there, and misses that transaction.
func WithSafeStableOffsets(index []byte) (mended []byte) {
	entries := slices.Collect(AbortedIn(index))
	earliestLater := int64(math.MaxInt64)
	for i, a := range slices.Backward(entries) {
		entries[i].Stable = min(a.Stable, earliestLater)
		earliestLater = min(earliestLater, a.First)
	}
	for _, a := range entries {
		mended = a.AppendTo(mended)
	}
	return mended
}

// An Open is a transaction that has no marker yet.
type Open struct {
	Producer int64 `json:"producerId"`
	First    int64 `json:"firstOffset"`
}

// OpenIn returns the transactions that a producer snapshot says are open. After
// a header of 10 bytes it has, for each producer: id 8, epoch 2, 28 bytes on
// its last batch and its coordinator, and its transaction's first offset 8, or -1.
func OpenIn(snapshot []byte) (open []Open) {
	const header, entry = 10, 46
	be := binary.BigEndian
	for at := header; at+entry <= len(snapshot); at += entry {
		if first := int64(be.Uint64(snapshot[at+38:])); first >= 0 {
			open = append(open, Open{int64(be.Uint64(snapshot[at:])), first})
		}
	}
	return open
}
