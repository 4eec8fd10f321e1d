package segment

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"slices"
)

// An AbortedTransaction is an entry of a transaction index.
type AbortedTransaction struct {
	Producer int64
	// First is the transaction's first offset, and Last is the offset of the transaction marker that aborted it.
	First, Last int64
	// Stable is the last stable offset just after the abort.
	Stable int64
}

// An entry of a transaction index is a version of 2 bytes, and then these fields of 8.
const (
	txnProducerAt = 2
	txnFirstAt    = 10
	txnLastAt     = 18
	txnStableAt   = 26
	// TxnEntrySize is the size of an entry.
	TxnEntrySize = 34
)

func parseAborted(entry []byte) AbortedTransaction {
	return AbortedTransaction{
		Producer: int64At(entry, txnProducerAt),
		First:    int64At(entry, txnFirstAt),
		Last:     int64At(entry, txnLastAt),
		Stable:   int64At(entry, txnStableAt),
	}
}

// AbortedIn yields the whole entries of a transaction index.
func AbortedIn(index []byte) iter.Seq[AbortedTransaction] {
	return func(yield func(AbortedTransaction) bool) {
		for ; len(index) >= TxnEntrySize; index = index[TxnEntrySize:] {
			if !yield(parseAborted(index)) {
				return
			}
		}
	}
}

// AppendTo adds a to a transaction index.
func (a AbortedTransaction) AppendTo(index []byte) []byte {
	index = append(index, 0, 0) // The version is 0.
	for _, field := range []int64{a.Producer, a.First, a.Last, a.Stable} {
		index = binary.BigEndian.AppendUint64(index, uint64(field))
	}
	return index
}

// WithSafeStableOffsets returns a transaction index in which no entry's last stable offset lies after the start of a later entry.
//
// A follower that appends a transaction marker together with its producer's next transaction indexes a last
// stable offset that is too high. A broker then stops its search there, and misses that transaction.
func WithSafeStableOffsets(index []byte) (corrected []byte) {
	entries := slices.Collect(AbortedIn(index))
	earliestLater := int64(math.MaxInt64)
	for i, a := range slices.Backward(entries) {
		entries[i].Stable = min(a.Stable, earliestLater)
		earliestLater = min(earliestLater, a.First)
	}
	for _, a := range entries {
		corrected = a.AppendTo(corrected)
	}
	return corrected
}

// An OpenTransaction is a transaction that has no transaction marker yet.
type OpenTransaction struct {
	Producer int64 `json:"producerId"`
	First    int64 `json:"firstOffset"`
}

// A producer snapshot is a version of 2 bytes, the CRC-32C of all that follows the CRC, and a count of 4 bytes.
// Then it has an entry for each producer: its id in 8 bytes, its epoch in 2, 28 bytes about its last batch and
// its coordinator, and in 8 the first offset of its open transaction, or -1.
const (
	snapshotCRCAt      = 2
	snapshotCRCEnd     = 6
	snapshotHeaderSize = 10
	snapshotTxnFirstAt = 38
	snapshotEntrySize  = 46
)

// EmptySnapshot returns a producer snapshot that has no producer.
func EmptySnapshot() []byte {
	const version = 1
	producerCount := make([]byte, 4)
	snapshot := binary.BigEndian.AppendUint16(nil, version)
	snapshot = binary.BigEndian.AppendUint32(snapshot, crc32.Checksum(producerCount, castagnoli))
	return append(snapshot, producerCount...)
}

// OpenIn returns the transactions that a producer snapshot says are open.
func OpenIn(snapshot []byte) (open []OpenTransaction) {
	for at := snapshotHeaderSize; at+snapshotEntrySize <= len(snapshot); at += snapshotEntrySize {
		first := int64At(snapshot, at+snapshotTxnFirstAt)
		if first >= 0 {
			open = append(open, OpenTransaction{Producer: int64At(snapshot, at), First: first})
		}
	}
	return open
}
