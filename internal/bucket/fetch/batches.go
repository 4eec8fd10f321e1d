package fetch

import (
	"context"
	"sync"

	"github.com/tierd/tierd/segment"
)

type windowBuffer [fetchBytes + 2*blockSize]byte

var windowPool = sync.Pool{New: func() any { return new(windowBuffer) }}

// ScanMemory is the most that one [Reader.Scan] holds, whatever the size of the batches.
const ScanMemory = fetchBytes + maxHeldBatch + 4*blockSize

// Scan passes each batch of m to use, from the first that reaches offset on, until use returns false. It
// returns where in the log the last batch that it passed starts, or where the log ends if use wanted more.
func (r *Reader) Scan(ctx context.Context, m segment.Metadata, offset int64, use func(Batch) bool) (at int64, err error) {
	r.Expect(m, offset)
	s, err := r.Open(ctx, m)
	if err != nil {
		return 0, err
	}
	index, _ := s.Index(segment.OffsetIndex) // Every segment has one.
	buf := windowPool.Get().(*windowBuffer)
	defer windowPool.Put(buf)
	at = segment.FloorPosition(m, index, offset)
	w := r.newWindow(s, buf[:], at)
	defer func() { r.observe(m, w.missed, err) }()
	for at < s.End {
		if at-w.start >= fetchBytes {
			w.slide(at)
		}
		b, err := w.batch(ctx, at)
		if err != nil {
			return 0, err
		}
		if b.LastOffset >= offset {
			wantsMore := use(b)
			if !wantsMore {
				break
			}
		}
		at += b.Size
	}
	return at, nil
}

// Position returns where in m's log the first batch that reaches offset
// starts, or where the log ends if there is none.
func (r *Reader) Position(ctx context.Context, m segment.Metadata, offset int64) (int64, error) {
	return r.Scan(ctx, m, offset, func(Batch) bool { return false })
}
