package catalog

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// parallelPages is how many pages of an index are read side by side.
const parallelPages = 8

// Load opens the manifests of p, and so finds those that are damaged. It reuses the undamaged entries of old,
// which may be nil, unless their size has changed.
func Load(ctx context.Context, bucket *rsm.Bucket, p Partition, old *Stored) (*Stored, error) {
	return loader{bucket: bucket, old: old}.load(ctx, p, 0)
}

// LoadIndexed is [Load] for readers of records, and takes what it can from the partition's index. If a manifest has
// been damaged since it was indexed, and has kept its size, that shows only when its segment is opened.
func LoadIndexed(ctx context.Context, bucket *rsm.Bucket, p Partition, old *Stored) (*Stored, error) {
	return loader{bucket: bucket, old: old, usesIndex: true}.load(ctx, p, 0)
}

// LoadFrom is [LoadIndexed] without most segments that lie before offset. It has all later ones, as a later segment can undo an earlier.
func LoadFrom(ctx context.Context, bucket *rsm.Bucket, p Partition, offset int64) (*Stored, error) {
	return loader{bucket: bucket, usesIndex: true}.load(ctx, p, offset)
}

// A loader finds the entries of listed segments.
type loader struct {
	bucket *rsm.Bucket
	// old may be nil.
	old       *Stored
	usesIndex bool
}

func (l loader) load(ctx context.Context, p Partition, offset int64) (*Stored, error) {
	var listed, outranked []rsm.Listed
	for s, err := range listedFrom(ctx, l.bucket, p.Partition, offset) {
		if err != nil {
			return nil, err
		}
		if s.Outranked {
			outranked = append(outranked, s)
		} else {
			listed = append(listed, s)
		}
	}
	entries, err := l.entriesOf(ctx, listed)
	if err != nil {
		return nil, err
	}
	stored := newStored(p, entries)
	stored.Outranked = outranked
	return stored, nil
}

// entriesOf returns the entries of listed segments, in their order. It leaves out those that have been deleted since the listing.
func (l loader) entriesOf(ctx context.Context, listed []rsm.Listed) ([]*Entry, error) {
	entries := make([]*Entry, len(listed))
	for i, s := range listed {
		entries[i] = l.oldEntry(s)
	}
	if l.usesIndex {
		l.fillFromIndex(ctx, listed, entries)
	}
	read := func(ctx context.Context, i int) (_ struct{}, err error) {
		entries[i], err = readEntry(ctx, l.bucket, listed[i])
		return struct{}{}, err
	}
	for _, err := range ordered.Map(ctx, ordered.Of(slices.Values(lacking(entries))), ParallelReads, read) {
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(entries, func(e *Entry) bool { return e == nil }), nil
}

// oldEntry returns nil unless the entry of the last load still holds.
func (l loader) oldEntry(listed rsm.Listed) *Entry {
	if l.old == nil {
		return nil
	}
	entry := l.old.Entries[listed.ID.UUID]
	if entry == nil || entry.Damage != nil || entry.Bytes != listed.Bytes() {
		return nil
	}
	return entry
}

// lacking returns the positions of the entries that are nil.
func lacking(entries []*Entry) (positions []int) {
	for i, entry := range entries {
		if entry == nil {
			positions = append(positions, i)
		}
	}
	return positions
}

// fillFromIndex sets the entries that are nil, as far as the index has them. It reads only the pages that are for those.
// Its failures are ignored: the manifests are then opened, and a store that is down fails those reads too.
func (l loader) fillFromIndex(ctx context.Context, listed []rsm.Listed, entries []*Entry) {
	wanted := lacking(entries)
	if len(wanted) < rsm.MinIndexed {
		return
	}
	pages, _ := l.bucket.IndexPages(ctx, listed[0].ID.Partition)
	wantedOf := make([][]int, len(pages))
	for _, i := range wanted {
		if page := rsm.PageFor(pages, listed[i].StartOffset); page >= 0 {
			wantedOf[page] = append(wantedOf[page], i)
		}
	}
	var reads errgroup.Group
	reads.SetLimit(parallelPages)
	for page, positions := range wantedOf {
		if len(positions) == 0 {
			continue
		}
		reads.Go(func() error {
			indexed, err := l.bucket.ReadIndexPage(ctx, pages[page])
			for _, i := range positions {
				entries[i] = indexedEntry(indexed[listed[i].ID.UUID], listed[i])
			}
			return err
		})
	}
	_ = reads.Wait()
}

// indexedEntry returns nil unless the index describes the segment as it is listed.
func indexedEntry(e rsm.IndexEntry, listed rsm.Listed) *Entry {
	if !e.Describes(listed) {
		return nil
	}
	return &Entry{Metadata: e.Metadata, MinTimestamp: e.MinTimestamp, Bytes: listed.Bytes(), KnowsAborted: e.KnowsAborted, EpochStarts: e.EpochStarts}
}

// readEntry returns nil for a segment that has been deleted since it was listed.
func readEntry(ctx context.Context, bucket *rsm.Bucket, listed rsm.Listed) (*Entry, error) {
	manifest, err := bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
	fromListing := segment.Metadata{ID: listed.ID, StartOffset: listed.StartOffset}
	switch {
	case errors.Is(err, rsm.ErrNoObject):
		// One answer of the store's must not be enough to leave a segment out.
		_, stillListed, listErr := bucket.Has(ctx, fromListing)
		if listErr != nil || !stillListed {
			return nil, listErr
		}
		return &Entry{Metadata: fromListing, Damage: err}, nil
	case errors.Is(err, segment.ErrCorrupt):
		return &Entry{Metadata: fromListing, Damage: err}, nil
	case err != nil:
		return nil, err
	}
	return &Entry{
		Metadata:     manifest.Metadata,
		MinTimestamp: manifest.MinTimestamp,
		Bytes:        listed.Bytes(),
		KnowsAborted: manifest.KnowsAborted,
		EpochStarts:  manifest.EpochStarts,
		Damage:       CheckSizes(bucket, manifest, listed),
	}, nil
}
