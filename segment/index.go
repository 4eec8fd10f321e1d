package segment

import (
	"fmt"
	"hash/crc32"
	"sort"
)

// Kafka's offset and time indexes are arrays of big-endian entries. Their offsets are relative: they
// count from the segment's start offset.
const (
	// OffsetEntrySize is the size of a relative offset of 4 bytes, and a position in the log of 4.
	OffsetEntrySize = 8
	// TimeEntrySize is the size of a timestamp of 8 bytes, and a relative offset of 4.
	TimeEntrySize = 12

	offsetEntryPositionAt = 4
	timeEntryOffsetAt     = 8
)

type offsetEntry struct{ relativeOffset, position int64 }

// offsetEntryAt returns entry number i of an offset index.
func offsetEntryAt(index []byte, i int) offsetEntry {
	at := i * OffsetEntrySize
	return offsetEntry{relativeOffset: int64(uint32At(index, at)), position: int64(uint32At(index, at+offsetEntryPositionAt))}
}

type timeEntry struct{ timestamp, relativeOffset int64 }

// timeEntryAt returns entry number i of a time index.
func timeEntryAt(index []byte, i int) timeEntry {
	at := i * TimeEntrySize
	return timeEntry{timestamp: int64At(index, at), relativeOffset: int64(uint32At(index, at+timeEntryOffsetAt))}
}

// CheckIndex reports an index that cannot belong to the segment m. Only the
// producer snapshot has a checksum; the others are checked for their shape.
// Its errors match [ErrCorrupt].
func CheckIndex(m Metadata, kind Index, data []byte) error {
	switch kind {
	case OffsetIndex:
		return checkEntries(kind, data, OffsetEntrySize, m.isValidOffsetEntry)
	case TimeIndex:
		return checkEntries(kind, data, TimeEntrySize, m.isValidTimeEntry)
	case TransactionIndex:
		return checkEntries(kind, data, TxnEntrySize, m.isValidTxnEntry)
	case ProducerSnapshot:
		return checkSnapshot(data)
	default:
		return nil
	}
}

func checkEntries(kind Index, index []byte, entrySize int, isValid func(index []byte, i int) bool) error {
	if len(index)%entrySize != 0 {
		return fmt.Errorf("%w: the %s ends inside an entry", ErrCorrupt, kind)
	}
	for i := range len(index) / entrySize {
		if !isValid(index, i) {
			return fmt.Errorf("%w: entry %d of the %s is out of order or outside the segment", ErrCorrupt, i, kind)
		}
	}
	return nil
}

func (m *Metadata) isValidOffsetEntry(index []byte, i int) bool {
	entry := offsetEntryAt(index, i)
	if entry.relativeOffset > m.EndOffset-m.StartOffset || entry.position >= m.Size {
		return false
	}
	if i == 0 {
		return true
	}
	previous := offsetEntryAt(index, i-1)
	return entry.relativeOffset > previous.relativeOffset && entry.position >= previous.position
}

func (m *Metadata) isValidTimeEntry(index []byte, i int) bool {
	entry := timeEntryAt(index, i)
	if entry.relativeOffset > m.EndOffset-m.StartOffset {
		return false
	}
	return i == 0 || entry.timestamp >= timeEntryAt(index, i-1).timestamp
}

// isValidTxnEntry lets a transaction begin before the segment, and end after it.
func (m *Metadata) isValidTxnEntry(index []byte, i int) bool {
	entry := parseAborted(index[i*TxnEntrySize:])
	if entry.First > entry.Last || entry.First > m.EndOffset {
		return false
	}
	return i == 0 || entry.Last > parseAborted(index[(i-1)*TxnEntrySize:]).Last
}

// checkSnapshot accepts an empty snapshot, which stands for none.
func checkSnapshot(snapshot []byte) error {
	if len(snapshot) == 0 {
		return nil
	}
	if len(snapshot) < snapshotCRCEnd || crc32.Checksum(snapshot[snapshotCRCEnd:], castagnoli) != uint32At(snapshot, snapshotCRCAt) {
		return fmt.Errorf("%w: the %s fails its CRC", ErrCorrupt, ProducerSnapshot)
	}
	return nil
}

// FloorPosition returns, from the offset index of m, the start of a batch at
// or before the one that holds offset.
func FloorPosition(m Metadata, offsetIndex []byte, offset int64) int64 {
	after := sort.Search(len(offsetIndex)/OffsetEntrySize, func(i int) bool {
		return m.StartOffset+offsetEntryAt(offsetIndex, i).relativeOffset > offset
	})
	if after == 0 {
		return 0
	}
	return offsetEntryAt(offsetIndex, after-1).position
}

// FloorOffset returns, from the time index of m, an offset before which every
// record is older than timestamp.
func FloorOffset(m Metadata, timeIndex []byte, timestamp int64) int64 {
	after := sort.Search(len(timeIndex)/TimeEntrySize, func(i int) bool {
		return timeEntryAt(timeIndex, i).timestamp >= timestamp
	})
	if after == 0 {
		return m.StartOffset
	}
	return m.StartOffset + timeEntryAt(timeIndex, after-1).relativeOffset
}

// CutIndex returns the entries of m's offset or time index up to the offset last.
func CutIndex(m Metadata, kind Index, index []byte, last int64) []byte {
	entrySize := OffsetEntrySize
	offsetAt := 0
	if kind == TimeIndex {
		entrySize = TimeEntrySize
		offsetAt = timeEntryOffsetAt
	}
	kept := sort.Search(len(index)/entrySize, func(i int) bool {
		return m.StartOffset+int64(uint32At(index, i*entrySize+offsetAt)) > last
	})
	return index[:kept*entrySize]
}
