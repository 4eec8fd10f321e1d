package rsm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// readAttempts is how often a read is made when its body is cut or fails its
// checksum. Damage on the way passes; damage in the bucket does not.
const readAttempts = 3

// A Segment is a stored segment whose manifest and indexes have been read and
// verified. It is safe for concurrent use.
type Segment struct {
	store     Store
	logKey    string
	size      int64
	indexes   [indexCount][]byte
	checked   bool
	blockCRCs []byte
}

// Open reads the manifest and the indexes of m, side by side. A lost object
// matches [ErrNoObject], and a damaged one [segment.ErrCorrupt].
func (b *Bucket) Open(ctx context.Context, m segment.Metadata) (s *Segment, err error) {
	for range readAttempts {
		if s, err = b.open(ctx, m); !worthRepeating(ctx, err) {
			break
		}
	}
	return s, err
}

func (b *Bucket) open(ctx context.Context, m segment.Metadata) (*Segment, error) {
	stem := b.stem(m)
	var manifest *manifestJSON
	var all []byte
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		data, err := b.get(ctx, stem+manifestSuffix, maxManifestSize)
		if err == nil {
			manifest, err = parseManifest(data, m)
		}
		return readError(stem+manifestSuffix, err)
	})
	g.Go(func() (err error) {
		all, err = b.get(ctx, stem+indexesSuffix, maxIndexesSize)
		return readError(stem+indexesSuffix, err)
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	indexes, err := splitIndexes(all, manifest, m)
	if err != nil {
		return nil, readError(stem+indexesSuffix, err)
	}
	s := &Segment{store: b.store, logKey: stem + logSuffix, size: m.Size, indexes: indexes}
	if x := manifest.Segment.Extras; x != nil {
		s.checked, s.blockCRCs = true, x.BlockCRCs
	}
	return s, nil
}

// get reads a whole object of at most limit bytes.
func (b *Bucket) get(ctx context.Context, key string, limit int64) ([]byte, error) {
	body, err := b.store.Get(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, cutError{err}
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%w: the object is larger than %d bytes", errors.ErrUnsupported, limit)
	}
	return data, nil
}

// LogKey is the key of the object that holds the segment's records.
func (s *Segment) LogKey() string { return s.logKey }

// Checksummed reports whether ReadLog verifies what it reads. If not, another
// plugin wrote the segment, and the caller must use a [segment.Checker].
func (s *Segment) Checksummed() bool { return s.checked }

// Memory is about how many bytes s holds.
func (s *Segment) Memory() int64 {
	n := 256 + len(s.logKey) + len(s.blockCRCs)
	for _, index := range s.indexes {
		n += len(index)
	}
	return int64(n)
}

var blockPool = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// ReadLog reads the blocks from first up to, but not including, end with one
// request, and passes each to use once it is verified. A body that is cut is
// resumed. The block is valid only during the call.
func (s *Segment) ReadLog(ctx context.Context, first, end int, use func(block []byte) error) error {
	if first < 0 || first > end || int64(end-1)*BlockSize >= s.size {
		return fmt.Errorf("blocks %d to %d are outside %s, which has %d bytes", first, end, s.logKey, s.size)
	}
	buf := blockPool.Get().(*[BlockSize]byte)
	defer blockPool.Put(buf)
	for failures := 1; first < end; failures++ {
		next, err := s.readBlocks(ctx, first, end, buf[:], use)
		if next > first {
			first, failures = next, 1
		}
		if err != nil && (failures == readAttempts || !worthRepeating(ctx, err)) {
			return readError(s.logKey, err)
		}
	}
	return nil
}

// readBlocks returns the first block that it did not deliver.
func (s *Segment) readBlocks(ctx context.Context, i, end int, buf []byte, use func([]byte) error) (int, error) {
	from := int64(i) * BlockSize
	body, err := s.store.Get(ctx, s.logKey, from, min(int64(end)*BlockSize, s.size)-from)
	if err != nil {
		return i, err
	}
	defer body.Close()
	for ; i < end; i++ {
		at := int64(i) * BlockSize
		block := buf[:min(BlockSize, s.size-at)]
		if _, err := io.ReadFull(body, block); err != nil {
			return i, cutError{fmt.Errorf("after byte %d of %d: %w", at, s.size, err)}
		}
		if s.checked && crc32.Checksum(block, castagnoli) != binary.BigEndian.Uint32(s.blockCRCs[i*4:]) {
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

func readError(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, segment.ErrCorrupt) || errors.Is(err, ErrNoObject):
		return fmt.Errorf("read %s: %w; unless retention has just removed it, restore the object from a version or a replica of the bucket", key, err)
	}
	return fmt.Errorf("read %s: %w", key, err)
}
