package fetch

import (
	"context"
	"encoding/binary"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// openingMemory bounds the whole indexes of the segments that are being opened.
	openingMemory = 40 << 20
	// indexInterval is Kafka's default for the bytes of a log between two entries of an index.
	indexInterval = 4096
)

// Index returns one verified index of m, or [rsm.ErrNoIndex]. A large offset index or time index has only some of its entries.
func (r *Reader) Index(ctx context.Context, m segment.Metadata, kind segment.Index) ([]byte, error) {
	s, err := r.Open(ctx, m)
	if err != nil {
		return nil, err
	}
	return s.Index(kind)
}

// WholeIndex is Index with all the entries that were uploaded.
func (r *Reader) WholeIndex(ctx context.Context, m segment.Metadata, kind segment.Index) ([]byte, error) {
	s, err := r.Open(ctx, m)
	if err != nil {
		return nil, err
	}
	return s.WholeIndex(ctx, kind, cachedIndexes{r.cache, m})
}

// openThin opens m once there is memory for its whole indexes.
func (r *Reader) openThin(ctx context.Context, m segment.Metadata) (*rsm.Segment, error) {
	entries := min(m.Size/indexInterval, m.EndOffset-m.StartOffset+1)
	likelySize := min(max(entries, 0)*(segment.OffsetEntrySize+segment.TimeEntrySize), openingMemory)
	if err := r.opening.Acquire(ctx, likelySize); err != nil {
		return nil, err
	}
	defer r.opening.Release(likelySize)
	return r.bucket.OpenThin(ctx, m, cachedIndexes{r.cache, m})
}

// cachedIndexes is the [rsm.IndexCache] of one segment, in the chunk cache. That cache finds an object by its
// name and its size, and only the manifest knows the size of the indexes. So a second object holds that size.
type cachedIndexes struct {
	cache   *chunkcache.Cache
	segment segment.Metadata
}

func (c cachedIndexes) object(size int64) chunkcache.Object {
	return chunkcache.Object{Name: c.segment.ID.String() + ", its indexes", Size: size, Owner: ownerOf(c.segment)}
}

func (c cachedIndexes) sizeObject() chunkcache.Object {
	const uint64Size = 8
	return chunkcache.Object{Name: c.segment.ID.String() + ", the size of its indexes", Size: uint64Size, Owner: ownerOf(c.segment)}
}

// find returns the object with the indexes, if the cache knows their size.
func (c cachedIndexes) find() (chunkcache.Object, bool) {
	size, ok := c.cache.Get(c.sizeObject())
	if !ok {
		return chunkcache.Object{}, false
	}
	return c.object(int64(binary.BigEndian.Uint64(size))), true
}

func (c cachedIndexes) Get() ([]byte, bool) {
	object, ok := c.find()
	if !ok {
		return nil, false
	}
	return c.cache.Get(object)
}

func (c cachedIndexes) Put(stored []byte) {
	c.cache.Put(c.object(int64(len(stored))), stored)
	c.cache.Put(c.sizeObject(), binary.BigEndian.AppendUint64(nil, uint64(len(stored))))
}

func (c cachedIndexes) Drop() {
	if object, ok := c.find(); ok {
		c.cache.Forget(object, 0, object.Blocks())
	}
	c.cache.Forget(c.sizeObject(), 0, 1)
}
