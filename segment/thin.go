package segment

import (
	"bytes"
	"sort"
)

// Kafka's offset and time indexes are sparse: a lookup finds an entry at or before its target, and reads on from there.
// So any choice of their entries is an index too, and gives the same answers after a longer read.

// ThinOffsetIndex returns the first and the last entry for each stretch of a log, where a stretch has so many bytes.
// A lookup in the result starts in the same stretch as one in offsetIndex.
func ThinOffsetIndex(offsetIndex []byte, stretch int64) []byte {
	return thin(offsetIndex, OffsetEntrySize, func(i int) int64 {
		return offsetEntryAt(offsetIndex, i).position / stretch
	})
}

// ThinTimeIndex is [ThinOffsetIndex] for the time index of m. The offset index says where its entries lie.
func ThinTimeIndex(m Metadata, timeIndex, offsetIndex []byte, stretch int64) []byte {
	return thin(timeIndex, TimeEntrySize, func(i int) int64 {
		offset := m.StartOffset + timeEntryAt(timeIndex, i).relativeOffset
		return FloorPosition(m, offsetIndex, offset) / stretch
	})
}

// thin keeps the first and the last of each run of entries that lie in one stretch. The result is never nil.
func thin(index []byte, entrySize int, stretchOf func(i int) int64) []byte {
	entry := func(i int) []byte { return index[i*entrySize:][:entrySize] }
	count := len(index) / entrySize
	kept := []byte{}
	for first := 0; first < count; {
		stretch := stretchOf(first)
		inStretch := sort.Search(count-first, func(i int) bool { return stretchOf(first+i) > stretch })
		kept = append(kept, entry(first)...)
		if inStretch > 1 {
			kept = append(kept, entry(first+inStretch-1)...)
		}
		first += max(inStretch, 1)
	}
	return bytes.Clone(kept) // The copy has no spare capacity.
}
