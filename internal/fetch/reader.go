// Package fetch reads stored segments for Kafka's consumers: through the chunk
// cache, and ahead of those that read in order.
//
// A read is one call with no state to release, so a caller that vanishes leaks
// nothing, and one that comes back after a restart simply goes on.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// The bucket's blocks go into the cache as they are.
const blockSize = rsm.BlockSize

var _ [blockSize]byte = [chunkcache.BlockSize]byte{}

// Options configure a [Reader].
type Options struct {
	// ReadAhead is the most bytes fetched ahead of one sequential reader.
	ReadAhead int64
	// IndexMemory bounds the manifests and indexes that are kept.
	IndexMemory int64
	// Following returns the finished segment after m, if it knows one. It must
	// not wait. If it is nil, read-ahead stops at the end of a segment.
	Following func(m segment.Metadata) (segment.Metadata, bool)
}

// A Reader is safe for concurrent use.
type Reader struct {
	cache    *chunkcache.Cache
	segments *openSegments
	ahead    *readAhead
	stop     func()
}

// New returns a Reader, which must be closed before cache is.
func New(bucket *rsm.Bucket, cache *chunkcache.Cache, o Options) *Reader {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Reader{cache: cache, segments: newOpenSegments(ctx, bucket, o.IndexMemory)}
	r.ahead = newReadAhead(r, o)
	var wg sync.WaitGroup
	wg.Go(func() { r.ahead.run(ctx) })
	r.stop = func() {
		cancel()
		wg.Wait()
		r.segments.wait()
	}
	return r
}

// Close ends the work in the background, and waits for it.
func (r *Reader) Close() { r.stop() }

// Index returns one verified index of m, or [rsm.ErrNoIndex].
func (r *Reader) Index(ctx context.Context, m segment.Metadata, kind segment.Index) ([]byte, error) {
	s, err := r.segments.get(ctx, m)
	if err != nil {
		return nil, err
	}
	return s.Index(kind)
}

// Read returns verified bytes of m's log from position on: at least want of
// them, unless the log ends first. It uses buf's room. The first read of a
// stream must be at the start of a batch, and each later one where the last ended.
func (r *Reader) Read(ctx context.Context, buf []byte, m segment.Metadata, position int64, want int) ([]byte, error) {
	if position < 0 || position > m.Size {
		return nil, fmt.Errorf("byte %d is outside %s, which has %d bytes", position, m.ID, m.Size)
	}
	s, err := r.segments.get(ctx, m)
	if err != nil {
		return nil, err
	}
	w := window{cache: r.cache, object: objectOf(s, m), buf: buf[:0], start: position - position%blockSize}
	r.ahead.note(m, position)
	if s.Checksummed() {
		if err := w.extend(ctx, min(position+int64(max(want, 1)), m.Size)); err != nil {
			return nil, err
		}
		return w.from(position), nil
	}
	data, err := w.batches(ctx, m, position, want)
	if errors.Is(err, segment.ErrCorrupt) {
		// It may have been damaged on the way here, and then a new download is sound.
		r.cache.Forget(w.object, int(w.start/blockSize), int((w.end()+blockSize-1)/blockSize))
		err = fmt.Errorf("read %s: %w", s.LogKey(), err)
	}
	return data, err
}

func objectOf(s *rsm.Segment, m segment.Metadata) chunkcache.Object {
	return chunkcache.Object{Name: s.LogKey(), Size: m.Size, Download: s.ReadLog}
}

// IsDamage tells a read's error that needs an operator from one that may pass.
func IsDamage(err error) bool {
	return errors.Is(err, segment.ErrCorrupt) || errors.Is(err, rsm.ErrNoObject) || errors.Is(err, errors.ErrUnsupported)
}
