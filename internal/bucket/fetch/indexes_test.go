package fetch_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const denseBatches = 4000

// A denseRig has segments whose indexes have an entry for each of their tiny batches: 80 kB for each.
type denseRig struct {
	*testing.T
	*fetch.Reader
	store            *fake.Store
	bucket           *rsm.Bucket
	cacheDir         string
	cache            *chunkcache.Cache
	segments         []segment.Metadata
	offsets, times   []byte
	indexGets, opens atomic.Int64
}

func newDenseRig(t *testing.T, count int, o rsm.Options, memory int64) *denseRig {
	r := &denseRig{T: t, store: fake.NewStore(), cacheDir: t.TempDir()}
	var err error
	r.bucket, err = rsm.New(r.store, o)
	must(t, err)
	be := binary.BigEndian
	s := fake.NewSegment(t, 0, 0)
	s.Log, s.Source.TransactionIndex = nil, ""
	for i := range int64(denseBatches) {
		r.offsets = be.AppendUint32(be.AppendUint32(r.offsets, uint32(i)), uint32(len(s.Log)))
		r.times = be.AppendUint32(be.AppendUint64(r.times, uint64(i)), uint32(i))
		s.Log = append(s.Log, batch.Encode(kmsg.RecordBatch{
			FirstOffset: i, FirstTimestamp: i, MaxTimestamp: i, NumRecords: 1, Records: batch.AppendRecord(nil, kmsg.Record{}),
		})...)
	}
	s.EndOffset, s.Size, s.MaxTimestamp = denseBatches-1, int64(len(s.Log)), denseBatches-1
	for path, content := range map[string][]byte{s.Source.Log: s.Log, s.Source.OffsetIndex: r.offsets, s.Source.TimeIndex: r.times} {
		must(t, os.WriteFile(path, content, 0o600))
	}
	for i := range count {
		s.ID.Partition.Index = int32(i)
		must(t, s.Upload(t.Context(), r.bucket))
		r.segments = append(r.segments, s.Metadata)
	}
	r.store.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.Contains(call, ".indexes") {
			r.indexGets.Add(1)
		} else if strings.Contains(call, ".rsm-manifest") {
			r.opens.Add(1)
		}
		return do()
	})
	r.start(memory)
	t.Cleanup(r.stop)
	return r
}

func (r *denseRig) start(memory int64) {
	var err error
	r.cache, err = chunkcache.Open(chunkcache.Options{Dir: r.cacheDir, Limit: 1 << 30})
	must(r.T, err)
	r.Reader = fetch.New(r.bucket, r.cache, fetch.Options{IndexMemory: memory})
}

func (r *denseRig) stop() {
	r.Close()
	must(r.T, r.cache.Close())
}

// readAll reads each segment in turn, as the gateway and then as the broker does.
func (r *denseRig) readAll(offset int64) {
	r.Helper()
	for _, m := range r.segments {
		at, err := r.Position(r.Context(), m, offset)
		if want := segment.FloorPosition(m, r.offsets, offset); err != nil || at != want {
			r.Fatalf("offset %d is at byte %d, want %d: %v", offset, at, want, err)
		}
		for kind, want := range map[segment.Index][]byte{segment.OffsetIndex: r.offsets, segment.TimeIndex: r.times} {
			if got, err := r.WholeIndex(r.Context(), m, kind); err != nil || !bytes.Equal(got, want) {
				r.Fatalf("the %s has %d other bytes: %v", kind, len(got), err)
			}
		}
	}
}

func (r *denseRig) expectIndexGets(want int) {
	r.Helper()
	if got := r.indexGets.Swap(0); got != int64(want) {
		r.Errorf("%d downloads of indexes, want %d", got, want)
	}
}

func TestSegmentsThatAreReadSideBySideAreOpenedOnce(t *testing.T) {
	for _, count := range []int{3, 30} {
		r := newDenseRig(t, count, rsm.Options{}, 160_000) // That is the whole indexes of two.
		r.readAll(7)
		r.readAll(3000)
		r.expectIndexGets(count)
		if got := r.opens.Load(); got != int64(count) {
			t.Errorf("%d downloads of %d manifests", got, count)
		}
	}
}

func TestIndexesThatHaveLeftMemoryComeFromTheCache(t *testing.T) {
	r := newDenseRig(t, 3, rsm.Options{}, 0)
	r.readAll(7)
	r.readAll(3000)
	r.expectIndexGets(3)

	r.stop()
	r.start(0)
	r.readAll(7)
	r.expectIndexGets(0)

	files, _ := filepath.Glob(filepath.Join(r.cacheDir, "*.tierd2"))
	for _, path := range files {
		content, err := os.ReadFile(path)
		must(t, err)
		content[len(content)/3]++
		must(t, os.WriteFile(path, content, 0o600))
	}
	r.readAll(7)
	r.readAll(3000)
	r.expectIndexGets(3)

	r.Prune(func(segment.Metadata) bool { return true })
	if files, _ = filepath.Glob(filepath.Join(r.cacheDir, "*.tierd2")); len(files) > 0 {
		t.Errorf("%d files of deleted segments stay", len(files))
	}
}

func TestDamagedIndexesAreNotKept(t *testing.T) {
	r := newDenseRig(t, 1, rsm.Options{}, 1<<20)
	var stored []byte
	for key, content := range r.store.Objects() {
		if strings.HasSuffix(key, ".indexes") {
			stored = content
		}
	}
	stored[100]++
	if _, err := r.Open(t.Context(), r.segments[0]); !errors.Is(err, segment.ErrCorrupt) {
		t.Fatalf("got %v", err)
	}
	if used, _ := r.cache.Usage(); used > 0 {
		t.Errorf("the cache has %d bytes", used)
	}
	stored[100]--
	r.readAll(7)
}

func TestEncryptedIndexesStayEncryptedInTheCache(t *testing.T) {
	r := newDenseRig(t, 1, rsm.Options{KeyPair: "k", KeyPairs: map[string]*rsa.PrivateKey{"k": fake.KeyPair(0)}}, 0)
	r.readAll(7)
	r.expectIndexGets(1)
	files, _ := filepath.Glob(filepath.Join(r.cacheDir, "*.tierd2"))
	for _, path := range files {
		content, err := os.ReadFile(path)
		must(t, err)
		if bytes.Contains(content, r.times[:120]) {
			t.Errorf("%s has the time index in the clear", path)
		}
	}
}
