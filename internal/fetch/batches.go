package fetch

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/segment"
)

// Batches passes each batch of m to use, from the first that reaches offset
// on, until use returns false. The batch's bytes are valid only during the
// call. It returns where in the log the last batch that it passed starts, or
// m.Size if use wanted more.
func (r *Reader) Batches(ctx context.Context, m segment.Metadata, offset int64, use func(b segment.Batch, data []byte) bool) (int64, error) {
	index, err := r.Index(ctx, m, segment.OffsetIndex)
	if err != nil {
		return 0, err
	}
	var data, buf []byte
	at := segment.FloorPosition(m, index, offset)
	// need makes data hold n bytes from at. It reads on, and never a byte twice.
	need := func(n int64) error {
		if n = min(n, m.Size-at); int64(len(data)) >= n {
			return nil
		}
		more, err := r.Read(ctx, nil, m, at+int64(len(data)), int(n)-len(data))
		if len(data) == 0 {
			data = more
		} else {
			buf = append(append(buf[:0], data...), more...)
			data = buf
		}
		return err
	}
	for at < m.Size {
		if err := need(segment.BatchHeaderSize); err != nil {
			return 0, err
		}
		b, err := segment.ParseBatch(data)
		if err == nil && b.Size > m.Size-at {
			err = fmt.Errorf("%w: a batch claims %d bytes", segment.ErrCorrupt, b.Size)
		}
		if err != nil {
			return 0, fmt.Errorf("at byte %d of %s: %w", at, m.ID, err)
		}
		if err := need(b.Size); err != nil {
			return 0, err
		}
		if b.LastOffset >= offset && !use(b, data[:b.Size]) {
			break
		}
		at, data = at+b.Size, data[b.Size:]
	}
	return at, nil
}

// Position returns where in m's log the first batch that reaches offset
// starts, or m.Size if there is none.
func (r *Reader) Position(ctx context.Context, m segment.Metadata, offset int64) (int64, error) {
	return r.Batches(ctx, m, offset, func(segment.Batch, []byte) bool { return false })
}
