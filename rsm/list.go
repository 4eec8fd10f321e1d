package rsm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/tierd/tierd/segment"
)

// A Listed is a segment as a listing shows it.
type Listed struct {
	ID          segment.ID
	StartOffset int64
	// Log, Indexes and Manifest are the sizes of the three objects. One that is not there has -1.
	Log, Indexes, Manifest int64
	// Modified is when the newest object was written. It is zero if the store does not say.
	Modified time.Time
	// Archived says that one of the objects is in a storage class from which it cannot be read.
	Archived bool
	// Class is the storage class of the log. It is empty if the store does not say.
	Class string
	// Outranked says that another segment of its family stands in its place. Only [Bucket.Walk] sets it.
	Outranked bool

	// confirmed says that it has the fourth object of a replacement.
	confirmed bool
}

// newListed returns m with none of its objects seen yet.
func newListed(m segment.Metadata) Listed {
	return Listed{ID: m.ID, StartOffset: m.StartOffset, Log: -1, Indexes: -1, Manifest: -1}
}

// Bytes is the size of the objects that are there.
func (l Listed) Bytes() int64 { return max(l.Log, 0) + max(l.Indexes, 0) + max(l.Manifest, 0) }

func (l Listed) isWhole() bool { return min(l.Log, l.Indexes, l.Manifest) >= 0 }

// Walk yields the segments of p that start at from or later, by start offset, or ends with an error.
// It keeps only those of one start offset in memory, and skips objects that belong to no segment.
func (b *Bucket) Walk(ctx context.Context, p segment.Partition, from int64) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		folder := b.folder(p)
		lastKey := ""
		if from > 0 {
			lastKey = fmt.Sprintf("%s%020d", folder, from)
		}
		// The objects of a segment are neighbours in the listing, and so are the segments that start at one offset.
		var current []Listed
		yieldCurrent := func() (more bool) {
			rank(current)
			for _, l := range current {
				if !yield(l, nil) {
					return false
				}
			}
			current = current[:0]
			return true
		}
		for o, err := range b.store.List(ctx, folder, lastKey) {
			m, suffix, ours := b.parseKey(o.Key)
			if err == nil && ours && o.Key <= lastKey {
				err = fmt.Errorf("%w: the store lists keys out of order; use a general-purpose bucket", errors.ErrUnsupported)
			}
			if err != nil {
				yield(Listed{}, fmt.Errorf("list %s: %w", b.shown(folder), err))
				return
			}
			if !ours || !isSegmentSuffix(suffix) {
				continue
			}
			lastKey = o.Key
			if len(current) > 0 && current[0].StartOffset != m.StartOffset && !yieldCurrent() {
				return
			}
			if len(current) == 0 || current[len(current)-1].ID != m.ID {
				current = append(current, newListed(m))
			}
			current[len(current)-1].add(suffix, o)
		}
		yieldCurrent()
	}
}

func (l *Listed) add(suffix string, o Object) {
	switch suffix {
	case logSuffix:
		l.Log = o.Size
		l.Class = o.Class
	case standsSuffix:
		l.confirmed = true
		return // It says nothing of when the segment was written, and is never read.
	case indexesSuffix:
		l.Indexes = o.Size
	default:
		l.Manifest = o.Size
	}
	l.Archived = l.Archived || o.Archived
	if o.Modified.After(l.Modified) {
		l.Modified = o.Modified
	}
}

// listSegment returns m as a listing shows it now.
func (b *Bucket) listSegment(ctx context.Context, m segment.Metadata) (Listed, error) {
	l, _, err := b.locate(ctx, m)
	return l, err
}

// locate is listSegment that also returns the first key, without its suffix, at which any object of m lies.
func (b *Bucket) locate(ctx context.Context, m segment.Metadata) (l Listed, foundAt string, _ error) {
	l = newListed(m)
	for _, baseKey := range b.baseKeys(m) {
		if l.Bytes() == 0 {
			foundAt = baseKey
		}
		ctx := WithWantedKeys(ctx, baseKey+indexesSuffix, baseKey+logSuffix, baseKey+manifestSuffix)
		for o, err := range b.store.List(ctx, baseKey+".", "") {
			if err != nil {
				return l, "", fmt.Errorf("list %s: %w", b.shown(baseKey), err)
			}
			if suffix := strings.TrimPrefix(o.Key, baseKey); isSegmentSuffix(suffix) {
				l.add(suffix, o)
			}
		}
		if l.Manifest >= 0 {
			break
		}
	}
	return l, foundAt, nil
}

// Whole yields the id of each segment of p that has all its objects, or ends with an error.
func (b *Bucket) Whole(ctx context.Context, p segment.Partition) iter.Seq2[segment.UUID, error] {
	return func(yield func(segment.UUID, error) bool) {
		for listed, err := range b.Walk(ctx, p, 0) {
			if (err != nil || listed.isWhole()) && !yield(listed.ID.UUID, err) {
				return
			}
		}
	}
}

// Has reports whether any object of m is there, and whether its manifest is.
func (b *Bucket) Has(ctx context.Context, m segment.Metadata) (some, manifest bool, err error) {
	l, err := b.listSegment(ctx, m)
	return max(l.Log, l.Indexes, l.Manifest) >= 0, l.Manifest >= 0, err
}

// Segments yields the id of each segment of p that has a manifest, in no
// order, or ends with an error. Unlike Walk, it also works on a store that lists keys out of order.
func (b *Bucket) Segments(ctx context.Context, p segment.Partition) iter.Seq2[segment.UUID, error] {
	return func(yield func(segment.UUID, error) bool) {
		for o, err := range b.store.List(ctx, b.folder(p), "") {
			if err != nil {
				yield(segment.UUID{}, fmt.Errorf("list %s: %w", b.shown(b.folder(p)), err))
				return
			}
			m, suffix, ok := b.parseKey(o.Key)
			if !ok || suffix != manifestSuffix {
				continue
			}
			if !yield(m.ID.UUID, nil) {
				return
			}
		}
	}
}

// Uploads yields the segments with an open multipart upload, and when that
// began, or ends with an error. Not every store lists them all.
func (b *Bucket) Uploads(ctx context.Context) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		for o, err := range b.store.Uploads(ctx) {
			if err != nil {
				yield(Listed{}, fmt.Errorf("list the open uploads: %w", err))
				return
			}
			m, suffix, ok := b.parseKey(o.Key)
			if !ok || !isSegmentSuffix(suffix) {
				continue
			}
			l := newListed(m)
			l.Modified = o.Modified
			if !yield(l, nil) {
				return
			}
		}
	}
}
