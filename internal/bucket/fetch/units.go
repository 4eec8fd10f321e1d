package fetch

import (
	"context"
	"slices"
	"sync"

	"github.com/tierd/tierd/rsm"
)

// A log that is compressed or encrypted is decoded in units. The disk cache holds it as it is
// stored, so an encrypted one stays encrypted there. The units that were decoded last are kept in memory.
const (
	unitMemory    = 40 << 20
	parallelUnits = 16
	// unitsPerReader is how many units must fit in unitMemory for each sequential reader, if any is to be decoded ahead.
	unitsPerReader = 3
)

type unitKey struct {
	owner string
	start int64
}

var storedPool = sync.Pool{New: func() any { return new([]byte) }}

// appendDecoded extends the window towards end, within one unit.
func (w *window) appendDecoded(ctx context.Context, end int64) error {
	r := w.reader
	unit := w.segment.Unit(w.end())
	decoding := r.beginDecode(w.segment, unit)
	wantsNext := w.sequential && unit.End < w.segment.End
	if wantsNext && r.hasMemoryToDecodeAhead(unit) {
		r.beginDecode(w.segment, w.segment.Unit(unit.End))
	}
	if !w.missed && !decoding.ready() {
		lastBlock := int((unit.StoredEnd - 1) / blockSize)
		w.missed = !r.cache.Has(w.object, lastBlock)
	}
	decoded, err := decoding.await(ctx)
	if err != nil {
		return err
	}
	from := w.end() - unit.Start
	to := min(end, unit.End) - unit.Start
	w.buf = append(w.buf, decoded[from:to]...)
	return nil
}

func (r *Reader) hasMemoryToDecodeAhead(unit rsm.Unit) bool {
	return unitsPerReader*(unit.End-unit.Start)*r.ahead.activeCount.Load() <= unitMemory
}

func (r *Reader) beginDecode(s *rsm.Segment, unit rsm.Unit) *loading[[]byte] {
	decode := func(ctx context.Context) ([]byte, error) { return r.decode(ctx, s, unit) }
	return r.units.begin(unitKey{ownerOf(s.Metadata), unit.Start}, decode, nil)
}

func (r *Reader) decode(ctx context.Context, s *rsm.Segment, unit rsm.Unit) (decoded []byte, err error) {
	object := r.objectOf(s)
	first := int(unit.StoredStart / blockSize)
	end := int((unit.StoredEnd-1)/blockSize) + 1
	r.cache.Prefetch(object, first, end) // This makes it one request, even if the unit spans two of the cache's chunks.
	stored := storedPool.Get().(*[]byte)
	defer storedPool.Put(stored)
	*stored = slices.Grow((*stored)[:0], (end-first+1)*blockSize)
	for block := first; block < end; block++ {
		*stored, err = r.cache.AppendBlock(ctx, *stored, object, block)
		if err != nil {
			return nil, err
		}
	}
	decoded, err = s.Decode(make([]byte, 0, unit.End-unit.Start), unit, (*stored)[unit.StoredStart%blockSize:])
	if err != nil {
		r.cache.Forget(object, first, end) // A new download may be sound.
	}
	return decoded, err
}
