package rsm_test

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func keysUnder(store *fake.Store, prefix string) []string {
	keys := slices.Sorted(maps.Keys(store.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func TestTheGoldenHints(t *testing.T) {
	store := fake.NewStore()
	bucket := newBucket(t, store, rsm.Options{})
	fake.StoreFillers(t, bucket, fake.Partition, 0, rsm.MinIndexed-2)
	elected := fake.NewTimedSegment(t, 7, 3, 100, 300)
	elected.Source.LeaderEpochs = []byte("0\n2\n0 0\n3 7\n")
	must(t, elected.Upload(t.Context(), bucket))
	must(t, bucket.UpdateIndex(t.Context(), fake.Partition, 0))
	writer, p := segment.UUID{9}, segment.Partition{TopicID: fake.Partition.TopicID, Index: 3}
	changes := []rsm.Change{
		{Serial: 4, Partition: p, Kind: rsm.SegmentsAdded, Starts: segment.Range{First: 5, Last: 7}},
		{Serial: 5, Partition: p, Kind: rsm.SegmentsRemoved, Starts: segment.Range{First: 1, Last: 2}},
		{Serial: 6, Partition: p, Kind: rsm.DescriptorChanged},
	}
	must(t, bucket.WriteChanges(t.Context(), writer, changes))
	written := store.Objects()
	maps.DeleteFunc(written, func(key string, _ []byte) bool { return !strings.HasPrefix(key, "tierd-") })
	if *update {
		save(t, "v1-hints", written)
	}

	// Another version of the compressor may write other frames, so their contents are compared.
	golden := load(t, "v1-hints")
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	for key, frame := range written {
		got, err := decoder.DecodeAll(frame, nil)
		must(t, err)
		want, err := decoder.DecodeAll(golden.Objects()[key], nil)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s differs from the golden file: %s, %v", key, got, err)
		}
	}

	old := newBucket(t, golden, rsm.Options{})
	got, err := old.ReadChanges(t.Context(), writer)
	if err != nil || !slices.Equal(got, changes) {
		t.Errorf("got the changes %+v, %v", got, err)
	}
	entries, err := old.ReadIndexPage(t.Context(), rsm.IndexPage{Partition: fake.Partition})
	must(t, err)
	manifest, err := bucket.ReadManifest(t.Context(), elected.ID, elected.StartOffset)
	must(t, err)
	entry := entries[elected.ID.UUID]
	sameStarts := len(entry.EpochStarts) == 1 && slices.Equal(entry.EpochStarts, manifest.EpochStarts)
	if len(entries) != rsm.MinIndexed || !reflect.DeepEqual(entry.Metadata, manifest.Metadata) || entry.MinTimestamp != 100 || !sameStarts {
		t.Errorf("got %d entries, and %+v", len(entries), entry)
	}
}

func TestAnIndexGrowsAndShrinksByPages(t *testing.T) {
	const last = rsm.IndexPageSize + 9
	store := fake.NewStore()
	bucket := newBucket(t, store, rsm.Options{})
	stored := fake.StoreFillers(t, bucket, fake.Partition, 0, last)
	must(t, bucket.UpdateIndex(t.Context(), fake.Partition, 0))
	pages := keysUnder(store, "tierd-index/")
	if len(pages) != 2 {
		t.Fatalf("got the pages %q", pages)
	}

	stored = append(stored, fake.StoreFillers(t, bucket, fake.Partition, last+1, last+3)...)
	calls := store.Record()
	must(t, bucket.UpdateIndex(t.Context(), fake.Partition, last+1))
	if got := calls.Take(); got.Count("Get") != 1+3 || got.Count("Put") != 1 || got.Count("Put "+pages[1]) != 1 {
		t.Errorf("three more segments took %q", got)
	}
	must(t, bucket.UpdateIndex(t.Context(), fake.Partition, last+1))
	if got := calls.Take(); got.Count("Put") != 0 {
		t.Errorf("no change took %q", got)
	}

	must(t, bucket.Delete(t.Context(), stored[:rsm.IndexPageSize]...))
	must(t, bucket.UpdateIndex(t.Context(), fake.Partition, last+1))
	if got := keysUnder(store, "tierd-index/"); !slices.Equal(got, pages[1:]) {
		t.Errorf("after the first page's segments expired, the pages are %q", got)
	}
}

func TestIndexesGoWithTheirTopicAndNothingElseDoes(t *testing.T) {
	store := fake.NewStore()
	bucket := newBucket(t, store, rsm.Options{})
	sibling := fake.Partition
	sibling.Index = 30
	swept, orphan := fake.Partition, fake.TopicPartition(1)
	stored := map[segment.Partition][]segment.Metadata{}
	for _, p := range []segment.Partition{swept, sibling, orphan} {
		stored[p] = fake.StoreFillers(t, bucket, p, 0, rsm.MinIndexed)
		must(t, bucket.UpdateIndex(t.Context(), p, 0))
	}
	// Another cluster's key.prefix may lie anywhere.
	foreign := "tierd-index/v1/" + bucket.Name(stored[orphan][0]) + ".log"
	store.Set(foreign, []byte{1})

	must(t, bucket.Delete(t.Context(), slices.Concat(stored[swept], stored[orphan])...))
	must(t, bucket.DeleteDescriptors(t.Context(), swept))
	must(t, bucket.DeleteOrphanIndexes(t.Context()))
	pages, err := bucket.AllIndexPages(t.Context())
	must(t, err)
	if len(pages) != 1 || pages[sibling] == nil || store.Objects()[foreign] == nil {
		t.Errorf("left are %q", keysUnder(store, "tierd-index/"))
	}

	store.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.Contains(call, "tierd-index/") {
			return rsm.ErrDenied
		}
		return do()
	})
	must(t, bucket.DeleteDescriptors(t.Context(), sibling))
}
