package rsm

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// A Segment is a stored segment whose manifest and indexes have been read and
// verified. It is safe for concurrent use.
type Segment struct {
	Manifest
	bucket  *Bucket
	stem    string // where it was found
	codec   codec
	indexes [indexCount][]byte
}

// Describe reads only the manifest of the segment id, which starts at the offset start.
func (b *Bucket) Describe(ctx context.Context, id segment.ID, start int64) (Manifest, error) {
	return repeat(ctx, func() (Manifest, error) {
		return b.describe(ctx, b.stem(segment.Metadata{ID: id, StartOffset: start}), id, start)
	})
}

func (b *Bucket) describe(ctx context.Context, stem string, id segment.ID, start int64) (m Manifest, err error) {
	key := stem + manifestSuffix
	data, err := b.get(ctx, key, maxManifestSize)
	if err == nil {
		m, err = b.parseManifest(data, id, start)
	}
	return m, readError(b.shown(key), err)
}

// Open reads the manifest and the indexes of m, side by side. A lost object
// matches [ErrNoObject], a damaged one [segment.ErrCorrupt], and a key that is
// missing or wrong [ErrNoKey].
func (b *Bucket) Open(ctx context.Context, m segment.Metadata) (s *Segment, err error) {
	for _, stem := range b.stems(m) {
		s, err = repeat(ctx, func() (*Segment, error) { return b.open(ctx, stem, m) })
		if !errors.Is(err, ErrNoObject) {
			break
		}
	}
	return s, err
}

func (b *Bucket) open(ctx context.Context, stem string, m segment.Metadata) (_ *Segment, err error) {
	s := &Segment{bucket: b, stem: stem}
	var all []byte
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		if s.Manifest, err = b.describe(ctx, stem, m.ID, m.StartOffset); err != nil {
			return err
		}
		if s.EndOffset != m.EndOffset || s.Size != m.Size {
			err = fmt.Errorf("%w: it ends at offset %d, after %d bytes; the metadata says offset %d, and %d bytes",
				segment.ErrCorrupt, s.EndOffset, s.Size, m.EndOffset, m.Size)
		} else {
			err = b.keys.unwrap(&s.codec, s.json.Encryption)
		}
		if s.Compressed {
			s.codec.zstd = b.zstd
		}
		return readError(b.shown(stem+manifestSuffix), err)
	})
	g.Go(func() (err error) {
		all, err = b.get(ctx, stem+indexesSuffix, maxIndexesSize)
		return readError(b.shown(stem+indexesSuffix), err)
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := s.splitIndexes(all); err != nil {
		return nil, readError(b.shown(stem+indexesSuffix), err)
	}
	return s, nil
}

// CheckKey returns a refusal that matches [ErrNoKey] if the key ring cannot open m. A segment that is damaged is no fault of the ring's.
func (b *Bucket) CheckKey(ctx context.Context, m segment.Metadata) (refusal, err error) {
	manifest, err := b.Describe(ctx, m.ID, m.StartOffset)
	if errors.Is(err, ErrNoObject) || errors.Is(err, segment.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return b.keys.unwrap(&codec{}, manifest.json.Encryption), nil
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

// LogKey names the object that holds the segment's records, for a person.
func (s *Segment) LogKey() string { return s.bucket.shown(s.stem + logSuffix) }

// Memory is about how many bytes s holds.
func (s *Segment) Memory() int64 {
	return 1024 + s.IndexesSize + s.StoredSize/BlockSize*4 + int64(len(s.layout.starts))*12
}
