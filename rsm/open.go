package rsm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// A Segment is a stored segment whose manifest and indexes have been read and
// verified. It is safe for concurrent use.
type Segment struct {
	Manifest
	bucket *Bucket
	// baseKey is the key, without the suffix, at which the segment was found.
	baseKey string
	codec   codec
	indexes [indexCount][]byte
	aborts  segment.AbortSearch
	// isThin says that the offset index and the time index have only some of their entries.
	isThin bool
}

// ReadManifest reads only the manifest of the segment id, which starts at the offset start.
func (b *Bucket) ReadManifest(ctx context.Context, id segment.ID, start int64) (Manifest, error) {
	return retryRead(ctx, func() (Manifest, error) {
		return b.readManifest(ctx, b.baseKey(segment.Metadata{ID: id, StartOffset: start}), id, start)
	})
}

func (b *Bucket) readManifest(ctx context.Context, baseKey string, id segment.ID, start int64) (Manifest, error) {
	key := baseKey + manifestSuffix
	data, err := b.get(ctx, key, maxManifestSize)
	if err != nil {
		return Manifest{}, readError(b.shown(key), err)
	}
	m, err := b.parseManifest(data, id, start)
	return m, readError(b.shown(key), err)
}

// Open reads the manifest and the indexes of m, side by side. A lost object
// matches [ErrNoObject], a damaged one [segment.ErrCorrupt], and a key that is
// missing or wrong [ErrNoKey].
func (b *Bucket) Open(ctx context.Context, m segment.Metadata) (*Segment, error) {
	return b.openThrough(ctx, m, noIndexCache{})
}

func (b *Bucket) openThrough(ctx context.Context, m segment.Metadata, cache IndexCache) (s *Segment, err error) {
	for _, baseKey := range b.baseKeys(m) {
		s, err = retryRead(ctx, func() (*Segment, error) { return b.open(ctx, baseKey, m, cache) })
		if !errors.Is(err, ErrNoObject) {
			break
		}
	}
	return s, err
}

func (b *Bucket) open(ctx context.Context, baseKey string, m segment.Metadata, cache IndexCache) (*Segment, error) {
	s := &Segment{bucket: b, baseKey: baseKey}
	var indexes storedIndexes
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		s.Manifest, err = b.readManifest(ctx, baseKey, m.ID, m.StartOffset)
		if err != nil {
			return err
		}
		err = s.checkAgainst(m)
		if err == nil {
			err = s.setUpCodec()
		}
		return readError(b.shown(baseKey+manifestSuffix), err)
	})
	g.Go(func() (err error) {
		indexes, err = b.getIndexes(ctx, baseKey, cache)
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := s.acceptIndexes(indexes, cache); err != nil {
		return nil, err
	}
	s.aborts = segment.NewAbortSearch(s.indexes[segment.TransactionIndex])
	return s, nil
}

// Aborted yields the entries of the transaction index that end at or after offsets.First, and begin at or before offsets.Last.
func (s *Segment) Aborted(offsets segment.Range) iter.Seq[segment.AbortedTransaction] {
	return s.aborts.Overlapping(s.indexes[segment.TransactionIndex], offsets)
}

// checkAgainst fails if the manifest contradicts the metadata m.
func (s *Segment) checkAgainst(m segment.Metadata) error {
	if s.EndOffset != m.EndOffset || s.Size != m.Size {
		return fmt.Errorf("%w: it ends at offset %d, after %d bytes; the metadata says offset %d, and %d bytes",
			segment.ErrCorrupt, s.EndOffset, s.Size, m.EndOffset, m.Size)
	}
	return nil
}

// setUpCodec prepares to decompress and decrypt, as far as the manifest calls for that.
func (s *Segment) setUpCodec() error {
	if s.Compressed {
		s.codec.zstd = s.bucket.zstd
	}
	return s.bucket.keys.unwrap(&s.codec, s.json.Encryption)
}

// CheckKey returns a refusal that matches [ErrNoKey] if the key ring cannot open m. A manifest that is
// missing, damaged or of an unknown version says nothing about the ring, so it gives neither a refusal nor an error.
func (b *Bucket) CheckKey(ctx context.Context, m segment.Metadata) (refusal, err error) {
	manifest, err := b.ReadManifest(ctx, m.ID, m.StartOffset)
	if errors.Is(err, ErrNoObject) || errors.Is(err, segment.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return b.CheckKeyOf(manifest), nil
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

// LogKey names the object that holds the segment's records, as messages may show it.
func (s *Segment) LogKey() string { return s.bucket.shown(s.baseKey + logSuffix) }

// Memory is about how many bytes s holds.
func (s *Segment) Memory() int64 {
	const (
		fixed = 1024
		// A compressed chunk has 8 bytes in the layout, and up to 4 in the manifest.
		perChunk = 12
	)
	size := fixed + s.StoredSize/BlockSize*crcSize + int64(len(s.layout.starts))*perChunk + s.aborts.Memory()
	for _, index := range s.indexes {
		size += int64(len(index))
	}
	return size
}
