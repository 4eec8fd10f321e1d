package fetch

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A window is a stretch of a log, in memory.
type window struct {
	reader  *Reader
	segment *rsm.Segment
	object  chunkcache.Object
	// start is the position of buf in the log.
	start int64
	buf   []byte

	// checker checks the CRCs of the batches. It is nil if the log has tierd's own checksums.
	checker *segment.Checker
	// sequential says that the window belongs to a reader that goes on in order.
	sequential bool
	// missed says that the read has had to wait for the store.
	missed bool
}

func (r *Reader) newWindow(s *rsm.Segment, buf []byte, position int64) *window {
	w := &window{reader: r, segment: s, object: r.objectOf(s), buf: buf}
	w.restart(position)
	if !s.Checksummed {
		w.checker = segment.NewChecker(s.Metadata, position)
	}
	w.sequential = r.ahead.recordRead(s.Metadata, position)
	return w
}

// restart empties the window, and moves it to position.
func (w *window) restart(position int64) {
	w.buf = w.buf[:0]
	w.start = position
	if !w.segment.Transformed() {
		w.start -= position % blockSize
	}
}

func (w *window) end() int64 { return w.start + int64(len(w.buf)) }

func (w *window) from(position int64) []byte { return w.buf[position-w.start:] }

// slide drops what lies before position.
func (w *window) slide(position int64) {
	if position < w.end() {
		kept := copy(w.buf, w.from(position))
		w.buf = w.buf[:kept]
		w.start = position
	} else {
		w.restart(position)
	}
	w.sequential = w.reader.ahead.recordRead(w.segment.Metadata, position)
}

// extend reads until the window reaches end, and on to the end of that block.
func (w *window) extend(ctx context.Context, end int64) (err error) {
	for err == nil && w.end() < end {
		if w.segment.Transformed() {
			err = w.appendDecoded(ctx, blocksUpTo(end)*blockSize)
		} else {
			err = w.appendBlock(ctx)
		}
	}
	return err
}

// blocksUpTo returns how many blocks hold the bytes before end.
func blocksUpTo(end int64) int64 { return (end + blockSize - 1) / blockSize }

func (w *window) appendBlock(ctx context.Context) (err error) {
	block := int(w.end() / blockSize)
	w.missed = w.missed || !w.reader.cache.Has(w.object, block)
	w.buf, err = w.reader.cache.AppendBlock(ctx, w.buf, w.object, block)
	return err
}

// batch checks the batch at a position, and makes it ready to be served. It extends
// the window over the batch, unless that is large. It must be called for each batch in turn.
func (w *window) batch(ctx context.Context, at int64) (b Batch, err error) {
	s := w.segment
	if err := w.extend(ctx, min(at+segment.BatchHeaderSize, s.End)); err != nil {
		return b, err
	}
	b.Batch, err = segment.ParseBatch(w.from(at))
	if err == nil && b.Size > s.End-at {
		err = fmt.Errorf("%w: a batch claims %d bytes, and the log has only %d more", segment.ErrCorrupt, b.Size, s.End-at)
	}
	if err != nil {
		return b, w.dropDamaged(at, w.end(), fmt.Errorf("at byte %d: %w", at, err))
	}
	if s.Restored {
		b.LeaderEpoch = s.Epochs[0].Epoch
	}
	if b.Size > maxHeldBatch {
		b.large = &largeBatch{ctx: ctx, window: w, start: at, end: at + b.Size}
		if w.checker != nil {
			err = b.large.check(w.checker)
		}
		return b, err
	}
	if err := w.extend(ctx, at+b.Size); err != nil {
		return b, err
	}
	b.data = w.from(at)[:b.Size]
	if w.checker != nil {
		if _, err := w.checker.Write(b.data); err != nil {
			return b, w.dropDamaged(at, w.end(), err)
		}
	}
	w.setServedEpoch(b.data)
	return b, nil
}

// setServedEpoch gives a batch of a restored segment the epoch of its new partition.
// A Java group would commit the old epoch, and after a restart wait for the partition to reach it.
func (w *window) setServedEpoch(batch []byte) {
	if w.segment.Restored {
		segment.SetLeaderEpoch(batch, w.segment.Epochs[0].Epoch)
	}
}

// dropDamaged removes from the caches what was read from at up to end, and returns err with the object's key.
// The bytes may have been damaged on the way here, and then a new download is sound.
func (w *window) dropDamaged(at, end int64, err error) error {
	if s := w.segment; s.Transformed() {
		for position := at; position < end; position = s.Unit(position).End {
			w.reader.units.forget(unitKey{w.object.Owner, s.Unit(position).Start})
		}
		at = s.Unit(at).StoredStart
		end = s.Unit(end - 1).StoredEnd
	}
	w.reader.cache.Forget(w.object, int(at/blockSize), int(blocksUpTo(end)))
	err = fmt.Errorf("read %s: %w", w.segment.LogKey(), err)
	w.reader.damage.note(place{w.segment.ID, int(at / blockSize)}, err)
	return err
}
