package rsm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/tierd/tierd/segment"
)

// readAttempts is how often a read is made when its body is cut or fails its
// checksum. Damage on the way passes; damage in the bucket does not.
const readAttempts = 3

var blockPool = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// ReadLog reads the blocks of the log's object from first up to, but not
// including, end with one request, and passes each to use once it is verified.
// A body that is cut is resumed. The block is valid only during the call.
func (s *Segment) ReadLog(ctx context.Context, first, end int, use func(block []byte) error) error {
	if first < 0 || first > end || int64(end-1)*BlockSize >= s.StoredSize {
		return fmt.Errorf("blocks %d to %d are outside %s, which has %d bytes", first, end, s.LogKey(), s.StoredSize)
	}
	for failures := 1; first < end; failures++ {
		next := first
		body, err := s.bucket.getBlocks(ctx, s.stem, s.StoredSize, first, end)
		if err == nil {
			next, err = s.readBlocks(body, first, end, use)
			_ = body.Close() // only read
		}
		if next > first {
			first, failures = next, 1
		}
		if err != nil && (failures == readAttempts || !worthRepeating(ctx, err)) {
			return readError(s.LogKey(), err)
		}
	}
	return nil
}

// ReadLogEarly is [Segment.ReadLog] for a segment that is still being opened.
// It saves a round trip, as it makes its request before it waits for opened.
// It fails if the segment turns out to be transformed.
func (b *Bucket) ReadLogEarly(ctx context.Context, m segment.Metadata, opened func() (*Segment, error), first, end int, use func(block []byte) error) error {
	stem := b.stems(m)[0]
	body, failed := b.getBlocks(ctx, stem, m.Size, first, end)
	if failed == nil {
		defer body.Close()
	}
	s, err := opened()
	switch {
	case err != nil:
		return err
	case s.Transformed():
		return fmt.Errorf("%s is compressed or encrypted", s.LogKey())
	case failed == nil:
		if first, err = s.readBlocks(body, first, end, use); !worthRepeating(ctx, err) {
			return readError(s.LogKey(), err)
		}
	}
	return s.ReadLog(ctx, first, end, use)
}

func (b *Bucket) getBlocks(ctx context.Context, stem string, size int64, first, end int) (io.ReadCloser, error) {
	from := int64(first) * BlockSize
	body, err := b.store.Get(ctx, stem+logSuffix, from, min(int64(end)*BlockSize, size)-from)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	return body, err
}

// readBlocks returns the first block that it did not deliver.
func (s *Segment) readBlocks(body io.Reader, i, end int, use func([]byte) error) (int, error) {
	buf := blockPool.Get().(*[BlockSize]byte)
	defer blockPool.Put(buf)
	for ; i < end; i++ {
		at := int64(i) * BlockSize
		block := buf[:min(BlockSize, s.StoredSize-at)]
		if _, err := io.ReadFull(body, block); err != nil {
			return i, cutError{fmt.Errorf("after byte %d of %d: %w", at, s.StoredSize, err)}
		}
		if s.Checksummed && crc32.Checksum(block, castagnoli) != binary.BigEndian.Uint32(s.json.Segment.Extras.BlockCRCs[i*4:]) {
			return i, fmt.Errorf("%w: bytes %d to %d fail their checksum", segment.ErrCorrupt, at, at+int64(len(block))-1)
		}
		if err := use(block); err != nil {
			return i, err
		}
	}
	return i, nil
}

// A cutError is a failure in the middle of a body, which a Store cannot retry.
type cutError struct{ cause error }

func (e cutError) Error() string { return "the body ended early: " + e.cause.Error() }

func worthRepeating(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (errors.Is(err, segment.ErrCorrupt) || errors.As(err, new(cutError)))
}

func repeat[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	for range readAttempts {
		if value, err = read(); !worthRepeating(ctx, err) {
			break
		}
	}
	return value, err
}

func readError(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, segment.ErrCorrupt) || errors.Is(err, ErrNoObject):
		return fmt.Errorf("read %s: %w; unless retention has just removed it, restore the object from a version or a replica of the bucket", key, err)
	}
	return fmt.Errorf("read %s: %w", key, err)
}
