package segment_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/tierd/tierd/segment"
)

func TestTheIndexerWritesWhatTheBrokerWrote(t *testing.T) {
	x := segment.NewIndexer(0)
	for log := read(t, "log"); len(log) > 0; {
		b, err := segment.ParseBatch(log)
		if err != nil {
			t.Fatal(err)
		}
		x.Add(b)
		log = log[b.Size:]
	}
	offsets, times := x.Finish()
	if want := read(t, "indexes"); !bytes.Equal(offsets, want[:40]) || !bytes.Equal(times, want[40:88]) || x.Size() != sample.Size {
		t.Errorf("for %d bytes it wrote %x and %x, want %x and %x", x.Size(), offsets, times, want[:40], want[40:88])
	}
}

func TestAnIndexNeverLeadsPastWhatIsLookedFor(t *testing.T) {
	be := binary.BigEndian
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := segment.Metadata{StartOffset: 1 << 40, EndOffset: 1<<40 - 1, MaxTimestamp: -1}
		x := segment.NewIndexer(m.StartOffset)
		byPosition := map[int64]segment.Batch{}
		for range random.IntN(40) {
			first := m.EndOffset + 1 + random.Int64N(3)
			b := segment.Batch{FirstOffset: first, LastOffset: first + random.Int64N(3), Size: 61 + random.Int64N(5000), MaxTimestamp: random.Int64N(1+int64(seed)) - 1}
			x.Add(b)
			byPosition[m.Size] = b
			m.EndOffset, m.Size, m.MaxTimestamp = b.LastOffset, m.Size+b.Size, max(m.MaxTimestamp, b.MaxTimestamp)
		}
		offsets, times := x.Finish()
		if err := errors.Join(segment.CheckIndex(m, segment.OffsetIndex, offsets), segment.CheckIndex(m, segment.TimeIndex, times)); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for ; len(offsets) > 0; offsets = offsets[segment.OffsetEntrySize:] {
			if byPosition[int64(be.Uint32(offsets[4:]))].LastOffset != m.StartOffset+int64(be.Uint32(offsets)) {
				t.Errorf("seed %d: the entry %.8x names no batch", seed, offsets)
			}
		}
		lastTime := int64(-1)
		for ; len(times) > 0; times = times[segment.TimeEntrySize:] {
			lastTime = int64(be.Uint64(times))
			for _, b := range byPosition {
				if b.MaxTimestamp >= lastTime && b.LastOffset < m.StartOffset+int64(be.Uint32(times[8:])) {
					t.Errorf("seed %d: the entry %.12x leads past %+v", seed, times, b)
				}
			}
		}
		if lastTime != m.MaxTimestamp || x.MaxTimestamp() != m.MaxTimestamp {
			t.Errorf("seed %d: the time index ends with %d, and the indexer says %d; want %d", seed, lastTime, x.MaxTimestamp(), m.MaxTimestamp)
		}
	}
}
