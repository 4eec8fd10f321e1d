package rsm

import (
	"bytes"
	"context"

	"github.com/tierd/tierd/segment"
)

const (
	// largeIndexes is the size of a segment's indexes from which they are thinned in memory, and cached whole.
	largeIndexes = 64 << 10
	// timeStretch is how much further a lookup by time may read in a thin segment.
	timeStretch = 4 * BlockSize
)

// An IndexCache keeps the object with the indexes of one segment as it is stored, so an encrypted one stays encrypted.
// It may lose the object at any time, and what it returns is checked like a download.
type IndexCache interface {
	// Get returns a copy of the object, which the caller may change.
	Get() (stored []byte, ok bool)
	// Put keeps a copy of stored.
	Put(stored []byte)
	// Drop forgets the object.
	Drop()
}

type noIndexCache struct{}

func (noIndexCache) Get() ([]byte, bool) { return nil, false }
func (noIndexCache) Put([]byte)          {}
func (noIndexCache) Drop()               {}

// OpenThin is [Bucket.Open] for a reader that keeps many segments open. Large offset and time indexes keep
// only a few entries for each block of the log, which is a fiftieth of the memory. The whole indexes go to cache.
func (b *Bucket) OpenThin(ctx context.Context, m segment.Metadata, cache IndexCache) (*Segment, error) {
	s, err := b.openThrough(ctx, m, cache)
	if err != nil || s.IndexesSize < largeIndexes {
		return s, err
	}
	whole := s.indexes
	for kind, index := range whole {
		switch segment.Index(kind) {
		case segment.OffsetIndex:
			s.indexes[kind] = segment.ThinOffsetIndex(index, BlockSize)
		case segment.TimeIndex:
			s.indexes[kind] = segment.ThinTimeIndex(m, index, whole[segment.OffsetIndex], timeStretch)
		default:
			s.indexes[kind] = bytes.Clone(index) // Otherwise it would keep all the others in memory.
		}
	}
	s.isThin = true
	return s, nil
}

// WholeIndex is [Segment.Index] with all the entries that were uploaded. If s has only some, it takes
// them from cache, or else from the store.
func (s *Segment) WholeIndex(ctx context.Context, kind segment.Index, cache IndexCache) ([]byte, error) {
	wasThinned := s.isThin && (kind == segment.OffsetIndex || kind == segment.TimeIndex)
	if !wasThinned {
		return s.Index(kind)
	}
	return retryRead(ctx, func() ([]byte, error) {
		indexes, err := s.bucket.getIndexes(ctx, s.baseKey, cache)
		if err != nil {
			return nil, err
		}
		whole := *s
		if err := whole.acceptIndexes(indexes, cache); err != nil {
			return nil, err
		}
		return whole.Index(kind)
	})
}

// storedIndexes is the object with a segment's indexes, before it has been checked.
type storedIndexes struct {
	content   []byte
	wasCached bool
}

func (b *Bucket) getIndexes(ctx context.Context, baseKey string, cache IndexCache) (storedIndexes, error) {
	if content, ok := cache.Get(); ok {
		return storedIndexes{content: content, wasCached: true}, nil
	}
	content, err := b.get(ctx, baseKey+indexesSuffix, maxIndexesSize)
	return storedIndexes{content: content}, readError(b.shown(baseKey+indexesSuffix), err)
}

// acceptIndexes checks the indexes, and keeps them in s. Large ones stay in cache only if they are sound.
func (s *Segment) acceptIndexes(indexes storedIndexes, cache IndexCache) error {
	if !indexes.wasCached && len(indexes.content) >= largeIndexes {
		cache.Put(indexes.content) // This comes first, as the check decrypts in place.
	}
	err := s.splitIndexes(indexes.content)
	if err != nil {
		cache.Drop()
	}
	return readError(s.bucket.shown(s.baseKey+indexesSuffix), err)
}
