package segment_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/tierd/tierd/segment"
)

func TestALookupInAThinIndexStartsInTheSameStretch(t *testing.T) {
	const stretch = 1000
	be := binary.BigEndian
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := segment.Metadata{StartOffset: 500, EndOffset: 500}
		var offsets, times []byte
		timestamp := int64(0)
		largestGap := 1 + random.Int64N(3*stretch)>>random.IntN(8)
		for range random.IntN(400) {
			m.EndOffset += 1 + random.Int64N(3)
			m.Size += 1 + random.Int64N(largestGap)
			offsets = be.AppendUint32(be.AppendUint32(offsets, uint32(m.EndOffset-m.StartOffset)), uint32(m.Size))
			if random.IntN(3) > 0 {
				timestamp += 1 + random.Int64N(3)
				times = be.AppendUint32(be.AppendUint64(times, uint64(timestamp)), uint32(m.EndOffset-m.StartOffset))
			}
		}
		thinOffsets, thinTimes := segment.ThinOffsetIndex(offsets, stretch), segment.ThinTimeIndex(m, times, offsets, stretch)
		most := 2 * int(m.Size/stretch+1)
		if thinOffsets == nil || thinTimes == nil || len(thinOffsets) > most*segment.OffsetEntrySize || len(thinTimes) > most*segment.TimeEntrySize {
			t.Fatalf("seed %d: %d and %d bytes, for at most %d entries", seed, len(thinOffsets), len(thinTimes), most)
		}
		check := func(got, want int64) {
			t.Helper()
			if got > want || got/stretch != want/stretch {
				t.Fatalf("seed %d: a lookup starts at byte %d, and in the whole index at %d", seed, got, want)
			}
		}
		for offset := m.StartOffset; offset <= m.EndOffset+1; offset++ {
			check(segment.FloorPosition(m, thinOffsets, offset), segment.FloorPosition(m, offsets, offset))
		}
		for wanted := range timestamp + 2 {
			got, want := segment.FloorOffset(m, thinTimes, wanted), segment.FloorOffset(m, times, wanted)
			check(segment.FloorPosition(m, offsets, got), segment.FloorPosition(m, offsets, want))
		}
	}
}
