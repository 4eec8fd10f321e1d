package rsm

import (
	"context"
	"slices"
	"sort"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/segment"
)

const (
	parallelManifestReads = 16
	// maxIndexedEpochs keeps a page under maxPackedSize. A segment with more leader epochs is left out of the index.
	maxIndexedEpochs = 64
)

// UpdateIndex makes the index of p agree with the bucket, from the page that is for the offset from on. With 0, it
// builds or mends the whole index. It opens only the manifests that those pages lack, and writes only the pages that
// change. Calls for one partition may overlap or be cut off, which can only leave segments out of the index.
func (b *Bucket) UpdateIndex(ctx context.Context, p segment.Partition, from int64) error {
	pages, err := b.IndexPages(ctx, p)
	if err != nil {
		return err
	}
	listFrom := int64(0)
	if i := PageFor(pages, from); i > 0 {
		if err := b.TrimIndex(ctx, pages[:i+1]); err != nil {
			return err
		}
		pages = pages[i:]
		listFrom = pages[0].First
	}
	var listed []Listed
	for l, err := range b.Walk(ctx, p, listFrom) {
		if err != nil {
			return err
		}
		if l.Stands() {
			listed = append(listed, l)
		}
	}
	if len(pages) == 0 && len(listed) < MinIndexed {
		return nil
	}
	// The pages are taken from the last to the first, as each is for all that the later ones leave.
	for _, page := range slices.Backward(pages) {
		i := sort.Search(len(listed), func(i int) bool { return listed[i].StartOffset >= page.First })
		if err := b.updatePage(ctx, page, listed[i:]); err != nil {
			return err
		}
		listed = listed[:i]
	}
	return b.addPages(ctx, listed, nil)
}

// PageFor returns the position in pages of the one that is for a start offset, or -1 if they all begin after it.
func PageFor(pages []IndexPage, start int64) int {
	return sort.Search(len(pages), func(i int) bool { return pages[i].First > start }) - 1
}

// updatePage makes a page hold the listed segments. Those that do not fit go to new pages.
func (b *Bucket) updatePage(ctx context.Context, page IndexPage, listed []Listed) error {
	if len(listed) == 0 {
		return b.deleteIndexPages(ctx, []IndexPage{page})
	}
	known, err := b.ReadIndexPage(ctx, page)
	if err != nil {
		return err
	}
	own, rest := cutPage(listed)
	if err := b.addPages(ctx, rest, known); err != nil {
		return err
	}
	entries, err := b.indexEntries(ctx, own, known)
	if err != nil {
		return err
	}
	isNew := func(e IndexEntry) bool { return known[e.ID.UUID].ManifestSize != e.ManifestSize }
	if len(entries) == len(known) && !slices.ContainsFunc(entries, isNew) {
		return nil
	}
	return b.writeIndexPage(ctx, page, entries)
}

// addPages writes new pages for the listed segments.
func (b *Bucket) addPages(ctx context.Context, listed []Listed, known map[segment.UUID]IndexEntry) error {
	for len(listed) > 0 {
		own, rest := cutPage(listed)
		entries, err := b.indexEntries(ctx, own, known)
		if err != nil {
			return err
		}
		page := IndexPage{Partition: own[0].ID.Partition, First: own[0].StartOffset}
		if err := b.writeIndexPage(ctx, page, entries); err != nil {
			return err
		}
		listed = rest
	}
	return nil
}

// cutPage splits off the segments of one page. Copies that start at the same offset stay together.
func cutPage(listed []Listed) (page, rest []Listed) {
	n := min(len(listed), IndexPageSize)
	for n < len(listed) && listed[n].StartOffset == listed[n-1].StartOffset {
		n++
	}
	return listed[:n], listed[n:]
}

// indexEntries opens the manifests that known lacks. It leaves out a segment that shows damage, so that readers find that for themselves.
func (b *Bucket) indexEntries(ctx context.Context, listed []Listed, known map[segment.UUID]IndexEntry) (entries []IndexEntry, err error) {
	read := func(ctx context.Context, l Listed) (*IndexEntry, error) {
		if e := known[l.ID.UUID]; e.Describes(l) {
			return &e, nil
		}
		return b.readIndexEntry(ctx, l)
	}
	for e, err := range ordered.Map(ctx, ordered.Of(slices.Values(listed)), parallelManifestReads, read) {
		if err != nil {
			return nil, err
		}
		if e != nil {
			entries = append(entries, *e)
		}
	}
	return entries, nil
}

// readIndexEntry returns nil for a segment that is to be left out.
func (b *Bucket) readIndexEntry(ctx context.Context, l Listed) (*IndexEntry, error) {
	if l.Archived {
		return nil, nil
	}
	m, err := b.ReadManifest(ctx, l.ID, l.StartOffset)
	if isUnusable(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	e := &IndexEntry{
		Metadata:     m.Metadata,
		StoredSize:   m.StoredSize,
		IndexesSize:  m.IndexesSize,
		ManifestSize: l.Manifest,
		MinTimestamp: m.MinTimestamp,
		KnowsAborted: m.KnowsAborted,
		EpochStarts:  m.EpochStarts,
	}
	if !e.Describes(l) || len(e.Epochs) > maxIndexedEpochs {
		return nil, nil
	}
	return e, nil
}
