package fetch

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/segment"
)

// maxBatchSize bounds the memory for checking one batch of a segment that has
// no checksums of ours. It is the most that a broker accepts by default in one
// request (socket.request.max.bytes).
const maxBatchSize = 100 << 20

// A window is neighbouring blocks of a log, in memory.
type window struct {
	cache  *chunkcache.Cache
	object chunkcache.Object
	start  int64 // of buf in the log; the start of a block
	buf    []byte
}

func (w *window) end() int64 { return w.start + int64(len(w.buf)) }

func (w *window) from(position int64) []byte { return w.buf[position-w.start:] }

// extend reads blocks until the window reaches end.
func (w *window) extend(ctx context.Context, end int64) (err error) {
	for err == nil && w.end() < end {
		w.buf, err = w.cache.AppendBlock(ctx, w.buf, w.object, int(w.end()/blockSize))
	}
	return err
}

// batches returns whole batches from position on, each checked by its own CRC.
func (w *window) batches(ctx context.Context, m segment.Metadata, position int64, want int) ([]byte, error) {
	checker := segment.NewChecker(m, position)
	at := position
	for at < m.Size && (at == position || at-position < int64(want)) {
		if err := w.extend(ctx, min(at+segment.BatchHeaderSize, m.Size)); err != nil {
			return nil, err
		}
		b, err := segment.ParseBatch(w.from(at))
		if err != nil {
			return nil, fmt.Errorf("at byte %d: %w", at, err)
		}
		if b.Size > min(m.Size-at, maxBatchSize) {
			return nil, fmt.Errorf("at byte %d: %w: a batch claims %d bytes", at, segment.ErrCorrupt, b.Size)
		}
		if err := w.extend(ctx, at+b.Size); err != nil {
			return nil, err
		}
		if _, err := checker.Write(w.from(at)[:b.Size]); err != nil {
			return nil, err
		}
		at += b.Size
	}
	if at == position {
		return nil, nil
	}
	return w.from(position)[:at-position], nil
}
