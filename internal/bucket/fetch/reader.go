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
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const blockSize = rsm.BlockSize

// The bucket's blocks go into the cache as they are, so this fails to compile if their sizes differ.
var _ [blockSize]byte = [chunkcache.BlockSize]byte{}

const (
	parallelOpens = 32
	// fetchBytes is what a consumer asks of one partition by default.
	fetchBytes = 1 << 20
)

// Options configure a [Reader].
type Options struct {
	// ReadAhead is the most bytes fetched ahead of one sequential reader.
	ReadAhead int64
	// IndexMemory bounds the manifests and indexes that are kept.
	IndexMemory int64
	// Observe, if set, is told how each read of m ended, and whether it waited for the store.
	Observe func(m segment.Metadata, missed bool, err error)
}

// A Reader reads the segments of one bucket. It is safe for concurrent use.
type Reader struct {
	bucket   *rsm.Bucket
	cache    *chunkcache.Cache
	observe  func(m segment.Metadata, missed bool, err error)
	segments *memo[segment.ID, *rsm.Segment]
	// opening holds the memory for the indexes of the segments that are being opened.
	opening *semaphore.Weighted
	units   *memo[unitKey, []byte]
	ahead   *readAhead
	damage  damageMemory
	stop    func()

	// lastTransformed says whether the segment opened last was compressed or encrypted. If so,
	// the next probably is too, and blocks fetched before its manifest arrives would be wasted.
	lastTransformed atomic.Bool
}

// New returns a Reader, which must be closed before cache is.
func New(bucket *rsm.Bucket, cache *chunkcache.Cache, o Options) *Reader {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Reader{
		bucket: bucket, cache: cache, observe: o.Observe,
		segments: newMemo[segment.ID](ctx, o.IndexMemory, parallelOpens, (*rsm.Segment).Memory),
		opening:  semaphore.NewWeighted(openingMemory),
		units:    newMemo[unitKey](ctx, unitMemory, parallelUnits, func(unit []byte) int64 { return int64(len(unit)) }),
	}
	if r.observe == nil {
		r.observe = func(segment.Metadata, bool, error) {}
	}
	listing := newListing(ctx, bucket)
	r.ahead = newReadAhead(r, o.ReadAhead, listing)
	var wg sync.WaitGroup
	wg.Go(func() { r.ahead.run(ctx) })
	r.stop = func() {
		cancel()
		wg.Wait()
		_ = listing.busy.Wait() // They return no errors.
		r.units.wait()
		r.segments.wait()
	}
	return r
}

// Close ends the work in the background, and waits for it.
func (r *Reader) Close() { r.stop() }

// Follow gives read-ahead a function that returns the finished segment after m, and never
// waits. Until Follow is called, read-ahead lists the bucket to learn that.
func (r *Reader) Follow(following func(m segment.Metadata) (segment.Metadata, bool)) {
	r.ahead.following.Store(&following)
}

// beginOpen starts to load m's manifest and indexes, unless that is done or under way. See [memo.begin] for onLoaded.
func (r *Reader) beginOpen(m segment.Metadata, onLoaded func()) *loading[*rsm.Segment] {
	return r.segments.begin(m.ID, func(ctx context.Context) (*rsm.Segment, error) {
		if err := r.damage.recall(place{m.ID, manifestAndIndexes}); err != nil {
			return nil, err
		}
		s, err := r.openThin(ctx, m)
		r.damage.note(place{m.ID, manifestAndIndexes}, err)
		if err == nil {
			r.lastTransformed.Store(s.Transformed())
		}
		return s, err
	}, onLoaded)
}

// Open returns m with its manifest and indexes, which are thin as [rsm.Bucket.OpenThin] says.
func (r *Reader) Open(ctx context.Context, m segment.Metadata) (*rsm.Segment, error) {
	s, err := r.beginOpen(m, nil).await(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("wait for the manifest and indexes of %s: %w", m.ID, err)
		}
		const missed = true // Only a call that waits for the store can fail here.
		r.observe(m, missed, err)
	}
	return s, err
}

// Expect says that offset is about to be read. If m's index is not here yet, it
// guesses the place from the offset, and downloads both side by side. It never waits.
func (r *Reader) Expect(m segment.Metadata, offset int64) {
	opening := r.beginOpen(m, nil)
	// A caller that asks for a segment's last offset is a replica that rebuilds, and wants only the indexes.
	if opening.ready() || offset == m.EndOffset {
		return
	}
	// A caller that comes to a segment's start from before it is served by read-ahead,
	// or is Kafka 3.9 looking through every later segment for aborted transactions.
	if offset <= m.StartOffset && r.ahead.hasStreams(m.ID.Partition) {
		r.ahead.expectEntry(m)
		return
	}
	guess := int64(float64(m.Size) * float64(offset-m.StartOffset) / float64(m.EndOffset-m.StartOffset+1))
	const margin = blockSize / 2
	first := int((guess - margin) / blockSize)
	last := int((guess + fetchBytes + margin) / blockSize)
	r.prefetchEarly(m, opening, first, last+1)
}

// prefetchEarly downloads blocks of m while it is being opened, unless it is likely to be transformed.
func (r *Reader) prefetchEarly(m segment.Metadata, opening *loading[*rsm.Segment], first, end int) {
	if r.lastTransformed.Load() || r.damage.isRemembered(place{m.ID, manifestAndIndexes}) {
		return
	}
	download := func(ctx context.Context, first, end int, use func([]byte) error) error {
		return r.bucket.ReadLogEarly(ctx, m, func() (*rsm.Segment, error) { return opening.await(ctx) }, first, end, use)
	}
	r.cache.Prefetch(chunkcache.Object{Name: plainCacheName(m.ID), Size: m.Size, Owner: ownerOf(m), Download: download}, first, end)
}

// Read returns verified bytes of m's log from position on: at least want of
// them, unless the log or a batch of over 2 MiB ends first. It uses buf's capacity. The first read of a
// stream must be at the start of a batch, and each later one where the last ended.
func (r *Reader) Read(ctx context.Context, buf []byte, m segment.Metadata, position int64, want int) (data []byte, err error) {
	if position < 0 || position > m.Size {
		return nil, fmt.Errorf("byte %d is outside %s, which has %d bytes", position, m.ID, m.Size)
	}
	s, err := r.Open(ctx, m)
	if err != nil || position >= s.End {
		return nil, err
	}
	w := r.newWindow(s, buf, position)
	defer func() { r.observe(m, w.missed, err) }()
	end := min(position+int64(max(want, 1)), s.End)
	if s.Checksummed && !s.Restored {
		if err := w.extend(ctx, end); err != nil {
			return nil, err
		}
		return w.from(position), nil
	}
	// The log has no checksums of tierd's, or its epochs must be changed, so it is read batch by batch.
	at := position
	for at < end {
		b, err := w.batch(ctx, at)
		if err != nil {
			return nil, err
		}
		if b.large != nil {
			return w.endWithLarge(position, b)
		}
		at += b.Size
	}
	return w.from(position)[:at-position], nil
}

// Locate is Read for a caller that can read the cache's files, which saves two
// copies. The first place is the block that holds position. It returns none
// where the stored bytes must be decoded, parsed or changed.
func (r *Reader) Locate(ctx context.Context, s *rsm.Segment, position int64) ([]chunkcache.Place, error) {
	isServedAsStored := s.Checksummed && !s.Restored && !s.Transformed()
	if !isServedAsStored || position < 0 || position >= s.End {
		return nil, nil
	}
	r.ahead.recordRead(s.Metadata, position)
	object := r.objectOf(s)
	first := int(position / blockSize)
	missed := !r.cache.Has(object, first)
	// A fetch needs two more blocks than its size: it starts within a block, and the broker reads it from an earlier batch on.
	places, err := r.cache.Locate(ctx, object, first, first+fetchBytes/blockSize+2)
	if places != nil || err != nil {
		r.observe(s.Metadata, missed, err)
	}
	return places, err
}

// plainCacheName is the cache's name for a log that is neither compressed nor encrypted.
func plainCacheName(id segment.ID) string { return id.String() }

// transformedCacheName differs from plainCacheName, so that blocks which were
// fetched on a wrong guess that the log is plain are never used.
func transformedCacheName(id segment.ID) string { return id.String() + ", as it is stored" }

// objectOf describes the stored log of s to the cache.
func (r *Reader) objectOf(s *rsm.Segment) chunkcache.Object {
	object := chunkcache.Object{Size: s.StoredSize, Owner: ownerOf(s.Metadata), Download: r.damage.guard(s.ID, s.Checksummed, s.ReadLog)}
	if s.Transformed() {
		object.Name = transformedCacheName(s.ID)
	} else {
		object.Name = plainCacheName(s.ID)
	}
	return object
}

// IsDamage reports whether a read's error needs an operator. Any other may pass.
func IsDamage(err error) bool {
	return IsLoss(err) || LacksKeyOrVersion(err)
}

// IsLoss reports whether an object is missing or corrupt.
func IsLoss(err error) bool {
	return errors.Is(err, segment.ErrCorrupt) || errors.Is(err, rsm.ErrNoObject)
}

// FirstUnreadable returns the first of some errors for which [LacksKeyOrVersion] holds, or nil.
func FirstUnreadable(damage ...error) error {
	if i := slices.IndexFunc(damage, LacksKeyOrVersion); i >= 0 {
		return damage[i]
	}
	return nil
}

// LacksKeyOrVersion reports whether an object may be sound, and this program lacks its key pair or its version.
func LacksKeyOrVersion(err error) bool {
	return errors.Is(err, rsm.ErrNoKey) || errors.Is(err, errors.ErrUnsupported)
}
