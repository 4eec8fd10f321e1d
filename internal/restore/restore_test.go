package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var target = segment.Partition{TopicID: segment.UUID{9}, Topic: "new"}

type world struct {
	store  *fake.Store
	bucket *rsm.Bucket
	reader *fetch.Reader
}

// Each segment is its first and last offset, and then pairs of an epoch and its start. A record's time is 1000 plus its offset.
func newWorld(t *testing.T, segments ...[]int64) world {
	w := world{store: fake.NewStore()}
	var err error
	w.bucket, err = rsm.New(w.store, rsm.Options{})
	must(t, err)
	cache, err := chunkcache.Open(chunkcache.Options{Limit: 64 << 20})
	must(t, err)
	w.reader = fetch.New(w.bucket, cache, fetch.Options{IndexMemory: 1 << 20})
	t.Cleanup(func() { w.reader.Close(); _ = cache.Close() })
	for _, numbers := range segments {
		s := fake.NewSegment(t, numbers[0], numbers[1])
		s.Epochs = nil
		for pair := range slices.Chunk(numbers[2:], 2) {
			s.Epochs = append(s.Epochs, segment.Epoch{Epoch: int32(pair[0]), Start: pair[1]})
		}
		must(t, s.Upload(t.Context(), w.bucket))
	}
	return w
}

func (w world) plan(t *testing.T, logStart, limit, until int64) Partition {
	stored, err := catalog.Load(t.Context(), w.bucket, catalog.Partition{Partition: fake.Partition, Note: &rsm.Note{LogStart: logStart}}, nil)
	must(t, err)
	p, err := planPartition(t.Context(), w.reader, 0, stored, limit, until)
	must(t, err)
	p.continueAt(p.End)
	return p
}

func TestWhatIsRestored(t *testing.T) {
	const all = math.MaxInt64
	for name, c := range map[string]struct {
		segments        [][]int64
		logStart, until int64
		want            string // the offsets that each new segment serves, after the log start
	}{
		"an overlap stays":              {[][]int64{{0, 5, 0, 0}, {3, 9, 0, 3, 1, 7}}, 0, all, "0 0-5 3-9"},
		"a twin is left out":            {[][]int64{{0, 5, 0, 0}, {2, 4, 0, 2}, {6, 9, 0, 6}}, 0, all, "0 0-5 6-9"},
		"undone records are cut":        {[][]int64{{0, 6, 0, 0}, {7, 12, 0, 7}, {4, 9, 1, 4}}, 0, all, "0 0-3 4-9"},
		"two unclean elections":         {[][]int64{{0, 7, 0, 0, 1, 5}, {0, 12, 0, 0, 2, 11}}, 0, all, "0 0-12"},
		"a gap is filled":               {[][]int64{{0, 3, 0, 0}, {8, 9, 0, 8}}, 0, all, "0 0-3 4-7 8-9"},
		"deleted records stay deleted":  {[][]int64{{0, 3, 0, 0}, {4, 9, 0, 4}}, 6, all, "6 4-9"},
		"all are deleted":               {[][]int64{{0, 3, 0, 0}}, 20, all, "20"},
		"until the middle of a segment": {[][]int64{{0, 3, 0, 0}, {4, 9, 0, 4}}, 0, 1006, "0 0-3 4-6"},
		"until the middle of a twin":    {[][]int64{{0, 5, 0, 0}, {3, 9, 0, 3}}, 0, 1004, "0 0-2 3-4"},
		"until the end of a segment":    {[][]int64{{0, 3, 0, 0}, {8, 9, 0, 8}}, 0, 1003, "0 0-3"},
		"until before the start":        {[][]int64{{0, 9, 0, 0}}, 5, 1001, "5"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.segments...)
			first := w.plan(t, c.logStart, all, c.until)
			if again := w.plan(t, c.logStart, first.End, all); again.Start != first.Start || again.End != first.End {
				t.Errorf("a second attempt has the offsets %d to %d, and the first %d to %d", again.Start, again.End, first.Start, first.End)
			}
			segments, err := copyParts(t.Context(), w.bucket, first, target, "", func() {})
			must(t, err)
			got := fmt.Sprint(first.Start)
			for _, m := range segments {
				last := int64(-1)
				_, err := w.reader.Batches(t.Context(), m, m.StartOffset, func(b segment.Batch, _ []byte) bool {
					last = b.LastOffset
					return true
				})
				if got += fmt.Sprintf(" %d-%d", m.StartOffset, last); err != nil || last != m.EndOffset {
					t.Errorf("%+v ends at %d: %v", m, last, err)
				}
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestEachCallFailsInTurn(t *testing.T) {
	for _, takesEffect := range []bool{false, true} {
		for n, failed := int32(1), true; failed; n++ {
			w := newWorld(t, []int64{0, 1, 0, 0}, []int64{4, 5, 0, 4})
			p, source := w.plan(t, 0, math.MaxInt64, math.MaxInt64), w.store.Objects()
			var calls atomic.Int32
			w.store.SetHook(func(_ context.Context, _ string, do func() error) error {
				if calls.Add(1) != n {
					return do()
				} else if takesEffect {
					_ = do()
				}
				return errors.New("injected")
			})
			_, err := copyParts(t.Context(), w.bucket, p, target, "", func() {})
			if failed = calls.Load() >= n; failed != (err != nil) {
				t.Fatalf("call %d of %d failed, and the error is %v", n, calls.Load(), err)
			}
			w.store.SetHook(nil)
			_, err = copyParts(t.Context(), w.bucket, p, target, "", func() {})
			must(t, err)
			after := w.store.Objects()
			if maps.DeleteFunc(after, func(key string, _ []byte) bool { return source[key] == nil }); !reflect.DeepEqual(after, source) || len(w.store.Objects()) != 15 {
				t.Fatalf("after call %d failed, the source has changed, or there are %d objects", n, len(w.store.Objects()))
			}
		}
	}
}

func TestAnAbortIsCarriedBackToItsStart(t *testing.T) {
	ends := segment.Aborted{Producer: 1, First: 15, Last: 35}
	aborted := overlapping(part{Range: rlmm.Range{First: 30, Last: 39}, open: []segment.Open{{Producer: 2, First: 25}}}, ends.AppendTo(nil), nil)
	for last, want := int64(29), 2; last > 0; last, want = last-10, want-1 {
		if aborted = overlapping(part{Range: rlmm.Range{First: last - 9, Last: last}}, nil, aborted); len(aborted) != want || want > 0 && aborted[0] != ends {
			t.Errorf("up to offset %d: %v", last, aborted)
		}
	}
}

func TestOnlyASeedIsRemoved(t *testing.T) {
	dir := t.TempDir()
	folders := []string{filepath.Join(dir, "seed"), filepath.Join(dir, "adopted"), filepath.Join(dir, "written")}
	must(t, sow(folders, seed{Next: 7}))
	must(t, sow(folders, seed{Next: 9}))
	must(t, os.WriteFile(filepath.Join(folders[1], topicIDFile), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(folders[2], "00000000000000000009.log"), []byte{1}, 0o600))
	must(t, weed(folders))
	if left, _ := filepath.Glob(dir + "/*/*.log"); len(left) != 2 || sow(folders[1:2], seed{}) == nil || sow(folders[2:], seed{}) == nil {
		t.Errorf("left %v, or sowed over it", left)
	}
}

func TestTheGoldenOrder(t *testing.T) {
	golden, err := os.ReadFile("testdata/order-v1.json")
	must(t, err)
	want := order{1, "S", stepClear, segment.UUID{1}, segment.UUID{2}, []seed{{3, 5, 70, 100}}}
	if got, err := parseOrder("t", golden); err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(marshal(want), bytes.TrimSpace(golden)) {
		t.Errorf("got %+v, %v", got, err)
	}
}
