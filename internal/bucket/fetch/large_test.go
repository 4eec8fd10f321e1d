package fetch_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A largeRig has a segment of three batches. The second is large, and its header lies in two blocks.
type largeRig struct {
	*testing.T
	*fetch.Reader
	store  *fake.Store
	bucket *rsm.Bucket
	fake.Segment
}

const largeAt = rsm.BlockSize - 14

func newLargeRig(t *testing.T, size int, o rsm.Options) *largeRig {
	sized := func(offset int64, size int) []byte {
		records := make([]byte, size-segment.BatchHeaderSize)
		copy(records, fake.Noise(1, 3*rsm.BlockSize))
		return batch.Encode(kmsg.RecordBatch{FirstOffset: offset, Records: records})
	}
	r := &largeRig{T: t, store: fake.NewStore(), Segment: fake.NewSegmentOf(t, sized(0, largeAt), sized(1, size), sized(2, 100))}
	var err error
	r.bucket, err = rsm.New(r.store, o)
	must(t, err)
	must(t, r.Upload(t.Context(), r.bucket))
	cache, err := chunkcache.Open(chunkcache.Options{Dir: t.TempDir(), Limit: 1 << 30})
	must(t, err)
	r.Reader = fetch.New(r.bucket, cache, fetch.Options{IndexMemory: 1 << 20})
	t.Cleanup(func() {
		r.Close()
		must(t, cache.Close())
	})
	return r
}

// restore replaces the segment by a restored copy, whose batches are served with the epoch 7.
func (r *largeRig) restore() {
	source, err := r.bucket.Open(r.Context(), r.Metadata)
	must(r.T, err)
	r.ID.UUID[0]++
	r.Epochs = []segment.Epoch{{Epoch: 7}}
	must(r.T, r.bucket.Clone(r.Context(), source, r.Metadata, rsm.CloneOptions{End: r.Size}))
	for _, at := range []int64{0, largeAt, r.Size - 100} {
		segment.SetLeaderEpoch(r.Log[at:], 7)
	}
}

// disown makes the segment another plugin's, which has no checksums of tierd's. It returns the stored log.
func (r *largeRig) disown() (log []byte) {
	for key, data := range r.store.Objects() {
		if theirs, _, ours := bytes.Cut(data, []byte(`,"tierd":`)); ours {
			r.store.Set(key, slices.Concat(theirs, []byte("}}")))
		} else if strings.HasSuffix(key, ".log") {
			log = data
		}
	}
	return log
}

// expectStream reads the log as the plugin does.
func (r *largeRig) expectStream() {
	r.Helper()
	for at := int64(0); at < r.Size; {
		data, err := r.Read(r.Context(), nil, r.Metadata, at, 1<<20)
		if err != nil || len(data) == 0 || !bytes.HasPrefix(r.Log[at:], data) {
			r.Fatalf("at byte %d, got %d wrong bytes, %v", at, len(data), err)
		}
		at += int64(len(data))
	}
}

func TestALargeBatchReadsInEveryWay(t *testing.T) {
	for name, c := range map[string]struct {
		options rsm.Options
		change  func(*largeRig)
	}{
		"as uploaded":      {change: func(*largeRig) {}},
		"restored":         {change: (*largeRig).restore},
		"compressed":       {rsm.Options{Compression: rsm.CompressAll, ChunkSize: 700_000}, (*largeRig).restore},
		"another plugin's": {change: func(r *largeRig) { r.disown() }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newLargeRig(t, 2<<20+1, c.options)
			c.change(r)
			r.expectStream()
			var log []byte
			_, err := r.Scan(t.Context(), r.Metadata, 0, func(b fetch.Batch) bool {
				var err error
				log, err = b.AppendTo(log)
				return err == nil && b.LeaderEpoch == r.Epochs[0].Epoch
			})
			if err != nil || !bytes.Equal(log, r.Log) {
				t.Errorf("a scan gives %d bytes that are not the log, %v", len(log), err)
			}
		})
	}
}

func TestAScanTakesNoMoreThanItsStatedMemory(t *testing.T) {
	r := newLargeRig(t, 20<<20, rsm.Options{})
	r.restore()
	r.expectStream()
	var read int64
	allocated := fake.Allocated(func() {
		_, err := r.Scan(t.Context(), r.Metadata, 0, func(b fetch.Batch) bool {
			n, err := io.Copy(io.Discard, b.Open())
			read += n
			return err == nil
		})
		must(t, err)
	})
	if read != r.Size || allocated > fetch.ScanMemory {
		t.Errorf("a scan reads %d of %d bytes, and takes %d", read, r.Size, allocated)
	}
}

func TestADamagedLengthTakesNoMemory(t *testing.T) {
	const size = 12 << 20
	for _, length := range []uint32{size - 100, 2_000_000_000} {
		r := newLargeRig(t, size, rsm.Options{})
		binary.BigEndian.PutUint32(r.disown()[8:], length)
		var err error
		allocated := fake.Allocated(func() { _, err = r.Read(t.Context(), nil, r.Metadata, 0, 1) })
		if !errors.Is(err, segment.ErrCorrupt) || allocated > size/2 {
			t.Errorf("a length of %d takes %d bytes: %v", length, allocated, err)
		}
	}
}

func TestASecondDownloadOfALargeBatchIsCheckedToo(t *testing.T) {
	r := newLargeRig(t, 2<<20+1, rsm.Options{})
	log := r.disown()
	var loadErr error
	_, err := r.Scan(t.Context(), r.Metadata, 1, func(b fetch.Batch) bool {
		r.Forget(r.Metadata)
		log[1<<20] ^= 1
		_, loadErr = b.AppendTo(nil)
		return false
	})
	if err != nil || !errors.Is(loadErr, segment.ErrCorrupt) {
		t.Errorf("got %v, and %v", err, loadErr)
	}
}
