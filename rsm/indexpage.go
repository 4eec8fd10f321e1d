package rsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierd/tierd/segment"
)

// A partition's index repeats what its manifests say, so that a reader need not open each of them. It is only a
// hint: a listing says which segments exist, and the manifest of a segment that the index lacks is opened.
// It is divided into pages by start offset, which are named
//
//	<prefix>tierd-index/v1/<topic>-<topic id>/<partition>/<first start offset, 20 digits>.json.zst
const (
	indexFolder = "tierd-index/v1/"

	// IndexVersion is that of an index page.
	IndexVersion = 1
	// IndexPageSize is how many segments fill a page.
	IndexPageSize = 2000
	// MinIndexed is the least number of segments that are worth an index. Fewer manifests are as quickly opened.
	MinIndexed = 8
)

// An IndexPage is a page as a listing shows it. It is for the segments that start from First on, and before the next page's First.
type IndexPage struct {
	Partition segment.Partition
	First     int64
	// Modified is zero if the store does not say.
	Modified time.Time
}

// An IndexEntry is what an index repeats of one manifest. Its fields are as in [Manifest].
type IndexEntry struct {
	segment.Metadata
	StoredSize, IndexesSize, ManifestSize int64
	MinTimestamp                          int64
	KnowsAborted                          bool
	EpochStarts                           []segment.EpochStart
}

// Describes reports whether e may stand for the manifest of a listed segment. It does not if any object has an unexpected size.
func (e IndexEntry) Describes(l Listed) bool {
	sameName := e.ID == l.ID && e.StartOffset == l.StartOffset
	// A missing object counts as an empty one, as Aiven's plugin writes no empty object.
	sameSizes := e.StoredSize == max(l.Log, 0) && e.IndexesSize == max(l.Indexes, 0) && e.ManifestSize == l.Manifest
	return sameName && sameSizes
}

// indexPageJSON is the stored page; docs/formats.md describes it.
type indexPageJSON struct {
	Version   int              `json:"version"`
	TopicID   segment.UUID     `json:"topicId"`
	Partition int32            `json:"partition"`
	Segments  []indexEntryJSON `json:"segments"`
	Checksum  string           `json:"crc32c"`
}

type indexEntryJSON struct {
	ID            segment.UUID         `json:"id"`
	StartOffset   int64                `json:"startOffset"`
	EndOffset     int64                `json:"endOffset"`
	MinTimestamp  int64                `json:"minTimestampMs"`
	MaxTimestamp  int64                `json:"maxTimestampMs"`
	EventTime     int64                `json:"eventTimestampMs"`
	BrokerID      int32                `json:"brokerId"`
	Size          int64                `json:"size"`
	ObjectSizes   [3]int64             `json:"objectSizes"`
	Epochs        []epochJSON          `json:"epochs"`
	EpochStarts   []segment.EpochStart `json:"epochStarts,omitempty"`
	TxnIndexEmpty bool                 `json:"txnIdxEmpty"`
	KnowsAborted  bool                 `json:"knowsAborted"`
}

type epochJSON struct {
	Epoch int32 `json:"epoch"`
	Start int64 `json:"startOffset"`
}

func (e IndexEntry) stored() indexEntryJSON {
	j := indexEntryJSON{
		ID:            e.ID.UUID,
		StartOffset:   e.StartOffset,
		EndOffset:     e.EndOffset,
		MinTimestamp:  e.MinTimestamp,
		MaxTimestamp:  e.MaxTimestamp,
		EventTime:     e.EventTime,
		BrokerID:      e.BrokerID,
		Size:          e.Size,
		ObjectSizes:   [3]int64{e.StoredSize, e.IndexesSize, e.ManifestSize},
		EpochStarts:   e.EpochStarts,
		TxnIndexEmpty: e.TxnIndexEmpty,
		KnowsAborted:  e.KnowsAborted,
	}
	for _, epoch := range e.Epochs {
		j.Epochs = append(j.Epochs, epochJSON(epoch))
	}
	return j
}

func (j indexEntryJSON) entry(p segment.Partition) IndexEntry {
	e := IndexEntry{
		Metadata: segment.Metadata{
			ID:            segment.ID{Partition: p, UUID: j.ID},
			StartOffset:   j.StartOffset,
			EndOffset:     j.EndOffset,
			MaxTimestamp:  j.MaxTimestamp,
			EventTime:     j.EventTime,
			Size:          j.Size,
			BrokerID:      j.BrokerID,
			State:         segment.CopyFinished,
			TxnIndexEmpty: j.TxnIndexEmpty,
		},
		StoredSize:   j.ObjectSizes[0],
		IndexesSize:  j.ObjectSizes[1],
		ManifestSize: j.ObjectSizes[2],
		MinTimestamp: j.MinTimestamp,
		KnowsAborted: j.KnowsAborted,
		EpochStarts:  j.EpochStarts,
	}
	for _, epoch := range j.Epochs {
		e.Epochs = append(e.Epochs, segment.Epoch(epoch))
	}
	return e
}

func (b *Bucket) indexPageKey(page IndexPage) string {
	return fmt.Sprintf("%s%s%s/%020d%s", b.prefix, indexFolder, partitionPath(page.Partition), page.First, packedSuffix)
}

// IndexPages returns the pages of p's index, by first offset.
func (b *Bucket) IndexPages(ctx context.Context, p segment.Partition) ([]IndexPage, error) {
	pages, err := b.listIndexPages(ctx, partitionPath(p)+"/")
	return pages[p], err
}

// AllIndexPages returns the pages of every index, by partition and first offset.
func (b *Bucket) AllIndexPages(ctx context.Context) (map[segment.Partition][]IndexPage, error) {
	return b.listIndexPages(ctx, "")
}

// listIndexPages looks in one folder inside indexFolder. It skips the objects that are no pages.
func (b *Bucket) listIndexPages(ctx context.Context, folder string) (map[segment.Partition][]IndexPage, error) {
	root := b.prefix + indexFolder
	all := map[segment.Partition][]IndexPage{}
	for o, err := range b.store.List(ctx, root+folder, "") {
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", b.shown(root+folder), err)
		}
		partition, name := path.Split(strings.TrimPrefix(o.Key, root))
		p, ok := parsePartition(strings.TrimSuffix(partition, "/"))
		first, _ := strconv.ParseUint(strings.TrimSuffix(name, packedSuffix), 10, 63) // A bad number fails the comparison below.
		page := IndexPage{Partition: p, First: int64(first), Modified: o.Modified}
		if ok && b.indexPageKey(page) == o.Key {
			all[p] = append(all[p], page)
		}
	}
	for _, pages := range all {
		slices.SortFunc(pages, func(a, b IndexPage) int { return cmp.Compare(a.First, b.First) })
	}
	return all, nil
}

// ReadIndexPage returns the entries of a page by segment id. It returns none if the page is gone, damaged or another partition's.
func (b *Bucket) ReadIndexPage(ctx context.Context, page IndexPage) (map[segment.UUID]IndexEntry, error) {
	var stored indexPageJSON
	err := b.getPacked(ctx, b.indexPageKey(page), &stored)
	if isUnusable(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	p := page.Partition
	if stored.Version != IndexVersion || stored.TopicID != p.TopicID || stored.Partition != p.Index {
		return nil, nil
	}
	entries := make(map[segment.UUID]IndexEntry, len(stored.Segments))
	for _, j := range stored.Segments {
		if e := j.entry(p); e.Validate() == nil {
			entries[j.ID] = e
		}
	}
	return entries, nil
}

// isUnusable reports whether the store has answered a read, and the object is gone, damaged or of an unknown version.
func isUnusable(err error) bool {
	return errors.Is(err, ErrNoObject) || errors.Is(err, segment.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported)
}

func (b *Bucket) writeIndexPage(ctx context.Context, page IndexPage, entries []IndexEntry) error {
	stored := indexPageJSON{Version: IndexVersion, TopicID: page.Partition.TopicID, Partition: page.Partition.Index, Checksum: blankChecksum}
	for _, e := range entries {
		stored.Segments = append(stored.Segments, e.stored())
	}
	return b.putPacked(ctx, b.indexPageKey(page), stored)
}

func (b *Bucket) deleteIndexPages(ctx context.Context, pages []IndexPage) error {
	if len(pages) == 0 {
		return nil
	}
	keys := make([]string, len(pages))
	for i, page := range pages {
		keys[i] = b.indexPageKey(page)
	}
	if err := b.store.Delete(ctx, keys); err != nil {
		return fmt.Errorf("delete from %s: %w", b.shown(b.prefix+indexFolder), err)
	}
	return nil
}
