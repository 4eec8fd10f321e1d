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
// checksum. Another attempt cures damage on the way, but not damage in the bucket.
const readAttempts = 3

var blockPool = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// ReadLog reads the blocks of the log's object from first up to, but not
// including, end with one request, and passes each to use once it is verified.
// A body that is cut is resumed. The block is valid only during the call.
func (s *Segment) ReadLog(ctx context.Context, first, end int, use func(block []byte) error) error {
	if first < 0 || first > end || int64(end-1)*BlockSize >= s.StoredSize {
		return fmt.Errorf("blocks %d to %d are outside %s, which has %d bytes", first, end, s.LogKey(), s.StoredSize)
	}
	for attempt := 1; first < end; attempt++ {
		next := first
		body, err := s.bucket.getBlocks(ctx, s.baseKey, s.StoredSize, first, end)
		if err == nil {
			next, err = s.readBlocks(body, first, end, use)
			_ = body.Close() // It was only read.
		}
		if next > first {
			// Progress starts the count again, so that a long read survives many cuts.
			first = next
			attempt = 1
		}
		if err != nil && (attempt == readAttempts || !worthRepeating(ctx, err)) {
			return readError(s.LogKey(), err)
		}
	}
	return nil
}

// ReadLogEarly is [Segment.ReadLog] for a segment that is still being opened.
// It saves a round trip, as it makes its request before it waits for opened.
// It fails if the segment turns out to be transformed.
func (b *Bucket) ReadLogEarly(
	ctx context.Context, m segment.Metadata, opened func() (*Segment, error), first, end int, use func(block []byte) error,
) error {
	baseKey := b.baseKeys(m)[0]
	body, earlyErr := b.getBlocks(ctx, baseKey, m.Size, first, end)
	if earlyErr == nil {
		defer body.Close()
	}
	s, err := opened()
	if err != nil {
		return err
	}
	if s.Transformed() {
		return fmt.Errorf("%s is compressed or encrypted", s.LogKey())
	}
	if earlyErr != nil {
		return s.ReadLog(ctx, first, end, use)
	}
	next, err := s.readBlocks(body, first, end, use)
	if worthRepeating(ctx, err) {
		return s.ReadLog(ctx, next, end, use)
	}
	return readError(s.LogKey(), err)
}

// getBlocks requests blocks of a log's object, which should have size bytes. One that ends before them is corrupt.
func (b *Bucket) getBlocks(ctx context.Context, baseKey string, size int64, first, end int) (io.ReadCloser, error) {
	from := int64(first) * BlockSize
	to := min(int64(end)*BlockSize, size)
	body, err := b.store.Get(ctx, baseKey+logSuffix, from, to-from)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	return body, err
}

// readBlocks verifies the blocks in body and passes them to use. It returns the first block that it did not deliver.
func (s *Segment) readBlocks(body io.Reader, first, end int, use func([]byte) error) (next int, err error) {
	buf := blockPool.Get().(*[BlockSize]byte)
	defer blockPool.Put(buf)
	for i := first; i < end; i++ {
		at := int64(i) * BlockSize
		block := buf[:min(BlockSize, s.StoredSize-at)]
		_, err := io.ReadFull(mustGoOn{body}, block)
		if errors.Is(err, errTooShort) {
			return i, fmt.Errorf("after byte %d of %d: %w", at, s.StoredSize, err)
		}
		if err != nil {
			return i, cutError{fmt.Errorf("after byte %d of %d: %w", at, s.StoredSize, err)}
		}
		if s.Checksummed && crc32.Checksum(block, castagnoli) != s.blockCRC(i) {
			return i, fmt.Errorf("%w: bytes %d to %d fail their checksum", segment.ErrCorrupt, at, at+int64(len(block))-1)
		}
		if err := use(block); err != nil {
			return i, err
		}
	}
	return max(first, end), nil
}

func (s *Segment) blockCRC(block int) uint32 {
	return binary.BigEndian.Uint32(s.json.Segment.Extras.BlockCRCs[block*crcSize:])
}

// mustGoOn reads a body whose object is known to be longer. If that ends as planned, and not by a broken connection, the object is damaged.
type mustGoOn struct{ io.Reader }

func (r mustGoOn) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		return n, errTooShort
	}
	return n, err
}

var errTooShort = fmt.Errorf("%w: the object is too short", segment.ErrCorrupt)

// A cutError is a failure in the middle of a body, which a Store cannot retry.
type cutError struct{ cause error }

func (e cutError) Error() string { return "the body ended early: " + e.cause.Error() }

func worthRepeating(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (errors.Is(err, segment.ErrCorrupt) || errors.As(err, new(cutError)))
}

// retryRead calls read again while its error is worth that, up to readAttempts times in all.
func retryRead[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	for range readAttempts {
		value, err = read()
		if !worthRepeating(ctx, err) {
			break
		}
	}
	return value, err
}

// readError adds the key to err, and a remedy if the object is lost or damaged. It returns nil for nil.
func readError(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, segment.ErrCorrupt) || errors.Is(err, ErrNoObject):
		return fmt.Errorf("read %s: %w; unless retention has just removed it, "+
			"restore the object from a version or a replica of the bucket, or run `tierd repair`", key, err)
	}
	return fmt.Errorf("read %s: %w", key, err)
}
