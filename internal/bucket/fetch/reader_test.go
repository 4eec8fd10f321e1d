package fetch_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const latency = 30 * time.Millisecond

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a partition in a store that takes latency to answer, in virtual time.
type rig struct {
	*testing.T
	*fetch.Reader
	store    *fake.Store
	bucket   *rsm.Bucket
	cacheDir string
	segments []fake.Segment

	gets, logBytes atomic.Int64
}

type options struct {
	bucket  rsm.Options
	listing bool // no metadata manager says which segment follows
}

func inRig(t *testing.T, count, batches, cacheSize int64, test func(r *rig)) {
	options{}.inRig(t, count, batches, cacheSize, test)
}

func (o options) inRig(t *testing.T, count, batches, cacheSize int64, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: fake.NewStore(), cacheDir: t.TempDir()}
		bucket, err := rsm.New(r.store, o.bucket)
		must(t, err)
		for i := range count {
			s := fake.NewSegment(t, i*batches, (i+1)*batches-1)
			must(t, s.Upload(t.Context(), bucket))
			r.segments = append(r.segments, s)
		}
		r.store.SetHook(func(_ context.Context, call string, do func() error) error {
			var key string
			var off, n int64
			_, _ = fmt.Sscanf(call, "Get %s %d %d", &key, &off, &n)
			r.gets.Add(1)
			r.logBytes.Add(max(n, 0))
			time.Sleep(latency)
			return do()
		})
		cache, err := chunkcache.Open(chunkcache.Options{Dir: r.cacheDir, Limit: cacheSize})
		must(t, err)
		defer cache.Close()
		r.Reader, r.bucket = fetch.New(bucket, cache, fetch.Options{ReadAhead: 64 << 20, IndexMemory: 1 << 20}), bucket
		if !o.listing {
			r.Follow(func(m segment.Metadata) (segment.Metadata, bool) {
				if next := m.StartOffset/batches + 1; next < count {
					return r.segments[next].Metadata, true
				}
				return segment.Metadata{}, false
			})
		}
		defer r.Close()
		test(r)
	})
}

// fetch reads as a broker does for one request, and returns the position for the next.
func (r *rig) fetch(s fake.Segment, position int64) (int64, error) {
	for kind := range segment.Index(3) {
		if _, err := r.Index(r.Context(), s.Metadata, kind); err != nil {
			return 0, err
		}
	}
	end := min(position+1<<20, s.Size)
	for at, want := position, 0; at < end; want = int(end - at) {
		data, err := r.Read(r.Context(), nil, s.Metadata, at, want)
		if err != nil {
			return 0, err
		}
		if len(data) < max(want, 1) || !bytes.HasPrefix(s.Log[at:], data) {
			r.Fatalf("at byte %d: %d wrong or too few bytes", at, len(data))
		}
		at += int64(len(data))
	}
	time.Sleep(2 * time.Millisecond)
	return end - end%fake.BatchSize, nil
}

// scan returns how many round trips it took to read everything in order.
func (r *rig) scan() (roundTrips int, size int64) {
	began := time.Now()
	for _, s := range r.segments {
		for at := int64(0); at < s.Size; {
			var err error
			at, err = r.fetch(s, at)
			must(r.T, err)
		}
		size += s.Size
	}
	return int(time.Since(began) / latency), size
}

func TestSeekTakesTwoRoundTripsAndOneChunk(t *testing.T) {
	inRig(t, 2, 200, 1<<30, func(r *rig) {
		began := time.Now()
		_, err := r.fetch(r.segments[0], 20*fake.BatchSize)
		must(r.T, err)
		if took := time.Since(began); took >= 3*latency {
			r.Errorf("it took %v", took)
		}
		time.Sleep(time.Second)
		if r.gets.Load() != 3 || r.logBytes.Load() > chunkcache.ChunkSize {
			r.Errorf("%d GETs, with %d bytes of the log", r.gets.Load(), r.logBytes.Load())
		}
	})
}

func TestExpectedSeekTakesOneRoundTrip(t *testing.T) {
	for _, batch := range []int64{0, 20, 80, 198} { // 80 is near the end of a chunk
		inRig(t, 1, 200, 1<<30, func(r *rig) {
			began := time.Now()
			r.Expect(r.segments[0].Metadata, batch)
			_, err := r.fetch(r.segments[0], batch*fake.BatchSize)
			took := time.Since(began)
			time.Sleep(time.Second)
			if err != nil || took >= 2*latency || r.gets.Load() != 3 || r.logBytes.Load() > 2<<20 {
				r.Errorf("batch %d: %v, %d GETs, and %d bytes of the log: %v", batch, took, r.gets.Load(), r.logBytes.Load(), err)
			}
		})
	}
}

func TestReadAheadBeginsAtTheLookupOfTheSecondSegment(t *testing.T) {
	inRig(t, 40, 10, 1<<30, func(r *rig) {
		began := time.Now()
		for _, s := range r.segments[:4] {
			r.Expect(s.Metadata, s.StartOffset)
			_, err := r.fetch(s, 0)
			must(r.T, err)
		}
		if took := time.Since(began); took >= 3*latency {
			r.Errorf("four small segments took %v", took)
		}
	})
}

// Kafka 3.9 looks each later segment up, in search of aborted transactions.
func TestReadAheadDoesNotFollowLookupsAlone(t *testing.T) {
	inRig(t, 40, 10, 1<<30, func(r *rig) {
		_, err := r.fetch(r.segments[0], 0)
		must(r.T, err)
		for _, s := range r.segments[1:] {
			r.Expect(s.Metadata, s.StartOffset)
			time.Sleep(2 * latency)
		}
		if downloaded := r.logBytes.Load() / r.segments[0].Size; downloaded > 17 {
			r.Errorf("the logs of %d segments were downloaded", downloaded)
		}
	})
}

func TestReadAheadCrossesSegmentsWithNoMetadataManager(t *testing.T) {
	options{listing: true}.inRig(t, 40, 20, 1<<30, func(r *rig) {
		if trips, size := r.scan(); trips > 20 || r.logBytes.Load() != size { // with no read-ahead, 82
			r.Errorf("%d round trips, and %d bytes of %d", trips, r.logBytes.Load(), size)
		}
	})
}

func TestManyReadersDownloadOnceThroughASmallCache(t *testing.T) {
	const readers, batches = 6, 800
	inRig(t, 2*readers, batches, readers*batches*fake.BatchSize/4, func(r *rig) {
		r.Follow(func(segment.Metadata) (segment.Metadata, bool) { return segment.Metadata{}, false })
		var positions [readers]int64
		for positions[0] < batches*fake.BatchSize { // in step, as one consumer's partitions are
			for i := range positions {
				var err error
				positions[i], err = r.fetch(r.segments[2*i], positions[i])
				must(r.T, err)
			}
		}
		if want := int64(readers * batches * fake.BatchSize); r.logBytes.Load() != want {
			r.Errorf("downloaded %d bytes of %d", r.logBytes.Load(), want)
		}
	})
}

func TestTransformedSegments(t *testing.T) {
	keys := map[string]*rsa.PrivateKey{"k": fake.KeyPair(0)}
	for name, o := range map[string]rsm.Options{
		"compressed": {Compression: rsm.CompressAll}, "encrypted": {KeyPair: "k", KeyPairs: keys, ChunkSize: 100_000},
		"both": {Compression: rsm.CompressAll, KeyPair: "k", KeyPairs: keys},
	} {
		options{bucket: o}.inRig(t, 2, 200, 1<<30, func(r *rig) {
			r.Expect(r.segments[1].Metadata, 350) // a wrong guess must do no harm
			if at, err := r.Position(r.Context(), r.segments[1].Metadata, 350); err != nil || at != 150*fake.BatchSize {
				r.Fatalf("%s: batch 350 is at byte %d: %v", name, at, err)
			}
			if trips, size := r.scan(); trips > 8 || r.logBytes.Load() > size+2<<20 {
				r.Errorf("%s: %d round trips, and %d bytes for %d", name, trips, r.logBytes.Load(), size)
			}
			files, _ := filepath.Glob(filepath.Join(r.cacheDir, "*"))
			readable := slices.ContainsFunc(files, func(file string) bool {
				data, _ := os.ReadFile(file)
				return bytes.Contains(data, r.segments[0].Log[1000:1032])
			})
			if readable != (o.KeyPair == "") { // noise does not compress
				r.Errorf("%s: records can be read in the cache: %v", name, readable)
			}
		})
	}
}

func TestScanIsReadAheadAndDownloadedOnce(t *testing.T) {
	for name, c := range map[string]struct{ count, batches, mostTrips, mostGets int64 }{
		"large segments": {2, 800, 8, 4 + 12}, // with no read-ahead, 25 round trips and 24 GETs
		"small segments": {40, 20, 8, 3 * 40}, // and here 82 round trips
	} {
		inRig(t, c.count, c.batches, 1<<30, func(r *rig) {
			trips, size := r.scan()
			if int64(trips) > c.mostTrips || r.gets.Load() > c.mostGets || r.logBytes.Load() != size {
				r.Errorf("%s: %d round trips, %d GETs, and %d bytes of %d", name, trips, r.gets.Load(), r.logBytes.Load(), size)
			}
		})
	}
}

func TestRandomReadsMatchUnderAnyCacheSize(t *testing.T) {
	for seed, size := range []int64{1, 5 << 20, 9 << 20, 1 << 30} {
		inRig(t, 3, 120, size, func(r *rig) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for range 25 {
				s, batch := r.segments[random.IntN(3)], random.Int64N(120)
				at, err := r.Position(r.Context(), s.Metadata, s.StartOffset+batch)
				if err != nil || at != batch*fake.BatchSize {
					r.Fatalf("seed %d: batch %d is at byte %d, %v", seed, batch, at, err)
				}
				for n := random.IntN(4); n >= 0 && at < s.Size; n-- {
					at, err = r.fetch(s, at)
					must(r.T, err)
				}
			}
		})
	}
}

func TestAnotherPluginsSegmentIsCheckedByItsBatches(t *testing.T) {
	inRig(t, 1, 30, 1<<30, func(r *rig) {
		var log []byte
		for key, data := range r.store.Objects() {
			if theirs, _, ours := bytes.Cut(data, []byte(`,"tierd":`)); ours {
				r.store.Set(key, slices.Concat(theirs, []byte("}}")))
			} else if strings.HasSuffix(key, ".log") {
				log = data
			}
		}
		log[10*fake.BatchSize+99] ^= 1
		if _, err := r.fetch(r.segments[0], 0); !errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), ".log: at byte 500000") {
			r.Errorf("got %v", err)
		}
		log[10*fake.BatchSize+99] ^= 1 // the bad bytes must not stay in the cache
		r.scan()
	})
}

func TestReadAheadGoesOnBetweenTheFetchesOfManyPartitions(t *testing.T) {
	const readers, batches = 9, 170 // The cache has 16 downloads for read-ahead, and each reader needs two.
	inRig(t, readers, batches, 1<<30, func(r *rig) {
		r.Follow(func(segment.Metadata) (segment.Metadata, bool) { return segment.Metadata{}, false })
		readAll := func(position int64) (took time.Duration) {
			began := time.Now()
			var wg sync.WaitGroup
			for i := range readers {
				wg.Go(func() {
					if _, err := r.Read(r.Context(), nil, r.segments[i].Metadata, position, 1); err != nil {
						r.Error(err)
					}
				})
			}
			wg.Wait()
			return time.Since(began)
		}
		readAll(0)
		readAll(2 << 20)
		time.Sleep(5 * latency)
		if took := readAll(4 << 20); took > 0 {
			r.Errorf("a fetch waited %v for the store, which had been idle", took)
		}
	})
}
