package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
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
	stored, err := catalog.Load(t.Context(), w.bucket, catalog.Partition{Partition: fake.Partition, Descriptor: &rsm.Descriptor{LogStart: logStart}}, nil)
	must(t, err)
	s := scope{from: logStart, limit: limit, until: until, asOf: unbounded}
	if limit != unbounded { // It is a later attempt.
		s.copies, err = catalog.Load(t.Context(), w.bucket, catalog.Partition{Partition: target}, nil)
		must(t, err)
	}
	p, err := planSegments(t.Context(), w.reader, 0, stored, s)
	must(t, err)
	p.continueAt(p.End)
	return p
}

func (w world) copier(p Partition) *copier {
	return &copier{bucket: w.bucket, plan: p, to: target, segmentDone: func() {}}
}

func offsetsOf(segments []segment.Metadata) (text string) {
	for _, m := range segments {
		text += fmt.Sprintf(" %d-%d", m.StartOffset, m.EndOffset)
		if m.IsFiller() {
			text += ":empty"
		}
		if m.State != segment.CopyFinished {
			text += ":garbage"
		}
	}
	return text
}

// The first attempt has copied all, and is killed before it records that. Then the source loses segments.
func TestALaterAttemptKeepsTheOnlyCopies(t *testing.T) {
	ranges := [][]int64{{0, 3, 0, 0}, {4, 6, 0, 4}, {7, 9, 0, 7}}
	for _, lost := range [][]int{{0}, {1}, {2}, {0, 1, 2}} {
		w := newWorld(t, ranges...)
		first := w.plan(t, 0, unbounded, unbounded)
		copies, err := w.copier(first).copyAll(t.Context())
		must(t, err)
		for _, i := range lost {
			must(t, w.bucket.Delete(t.Context(), fake.NewSegment(t, ranges[i][0], ranges[i][1]).Metadata))
		}
		again := w.plan(t, 0, first.End, unbounded)
		c := w.copier(again)
		segments, err := c.copyAll(t.Context())
		must(t, errors.Join(err, c.removeUnrecorded(t.Context(), slices.Clone(segments))))
		if offsetsOf(segments) != " 0-3 4-6 7-9" || again.Start != 0 || again.Gaps != nil {
			t.Errorf("without %v it restores%s from %d, with the gaps %v", lost, offsetsOf(segments), again.Start, again.Gaps)
		}
		for _, m := range copies {
			_, err := w.bucket.Open(t.Context(), m)
			must(t, err)
		}
	}
}

func TestAFillerGivesWayToRecordsThatAreBack(t *testing.T) {
	w := newWorld(t, []int64{0, 3, 0, 0}, []int64{7, 9, 0, 7})
	first := w.plan(t, 0, unbounded, unbounded)
	_, err := w.copier(first).copyAll(t.Context())
	must(t, errors.Join(err, fake.NewSegment(t, 4, 6).Upload(t.Context(), w.bucket)))
	segments, err := w.copier(w.plan(t, 0, first.End, unbounded)).copyAll(t.Context())
	if got := offsetsOf(segments); got != " 0-3 4-6 7-9 4-6:empty:garbage" {
		t.Errorf("got%s: %v", got, err)
	}
}

// The first attempt freezes at its first copy. A second finishes, and the broker tiers new records.
func TestAnAttemptThatWakesLateRemovesOnlyItsOwn(t *testing.T) {
	w := newWorld(t, []int64{0, 3, 0, 0}, []int64{4, 9, 0, 4})
	p := w.plan(t, 0, unbounded, unbounded)
	late := w.copier(p)
	frozen, wake, ended := make(chan bool, 2), make(chan bool), make(chan error)
	w.store.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, "Copy") {
			frozen <- true
			<-wake
		}
		return do()
	})
	go func() {
		_, err := late.copyAll(t.Context())
		ended <- err
	}()
	<-frozen
	<-frozen
	w.store.SetHook(nil)
	recorded, err := w.copier(p).copyAll(t.Context())
	tiered := fake.NewSegment(t, 10, 12)
	tiered.ID.Partition, tiered.State = target, segment.CopyFinished
	must(t, errors.Join(err, tiered.Upload(t.Context(), w.bucket)))
	recorded = append(recorded, tiered.Metadata)

	close(wake)
	must(t, <-ended)
	must(t, late.removeUnrecorded(t.Context(), slices.Clone(recorded)))
	for _, m := range recorded {
		_, err := w.bucket.Open(t.Context(), m)
		must(t, err)
	}
	if objects := len(w.store.Objects()); objects != 3*(2+3) {
		t.Errorf("%d objects are left", objects)
	}
}

// Producer 7's transaction begins in the first segment, and has no batch in the second. No snapshot says so.
func TestAnOpenTransactionIsFoundWithNoSnapshot(t *testing.T) {
	w := newWorld(t)
	for _, s := range []fake.Segment{fake.NewSegment(t, 0, 1), fake.NewSegment(t, 2, 3)} {
		if s.StartOffset == 0 {
			copy(s.Log[fake.BatchSize:], batch.Encode(kmsg.RecordBatch{
				FirstOffset: 1, Attributes: 16, ProducerID: 7, Records: make([]byte, fake.BatchSize-segment.BatchHeaderSize),
			}))
			must(t, os.WriteFile(s.Source.Log, s.Log, 0o600))
		}
		s.Source.ProducerSnapshot = ""
		must(t, s.Upload(t.Context(), w.bucket))
	}
	if p := w.plan(t, 0, unbounded, unbounded); len(p.Aborts) != 1 || p.Aborts[0].Producer != 7 || p.Aborts[0].First != 1 {
		t.Errorf("it aborts %+v", p.Aborts)
	}
}

func TestWhatIsRestored(t *testing.T) {
	const all = unbounded
	for name, c := range map[string]struct {
		segments        [][]int64
		logStart, until int64
		want            string // the offsets that each new segment serves, after the log start
	}{
		"an overlap stays":                     {[][]int64{{0, 5, 0, 0}, {3, 9, 0, 3, 1, 7}}, 0, all, "0 0-5 3-9"},
		"a segment within another is left out": {[][]int64{{0, 5, 0, 0}, {2, 4, 0, 2}, {6, 9, 0, 6}}, 0, all, "0 0-5 6-9"},
		"undone records are cut":               {[][]int64{{0, 6, 0, 0}, {7, 12, 0, 7}, {4, 9, 1, 4}}, 0, all, "0 0-3 4-9"},
		"two unclean elections":                {[][]int64{{0, 7, 0, 0, 1, 5}, {0, 12, 0, 0, 2, 11}}, 0, all, "0 0-12"},
		"a gap is filled":                      {[][]int64{{0, 3, 0, 0}, {8, 9, 0, 8}}, 0, all, "0 0-3 4-7 8-9"},
		"deleted records stay deleted":         {[][]int64{{0, 3, 0, 0}, {4, 9, 0, 4}}, 6, all, "6 4-9"},
		"all are deleted":                      {[][]int64{{0, 3, 0, 0}}, 20, all, "20"},
		"until the middle of a segment":        {[][]int64{{0, 3, 0, 0}, {4, 9, 0, 4}}, 0, 1006, "0 0-3 4-6"},
		"until the middle of an overlap":       {[][]int64{{0, 5, 0, 0}, {3, 9, 0, 3}}, 0, 1004, "0 0-2 3-4"},
		"until the end of a segment":           {[][]int64{{0, 3, 0, 0}, {8, 9, 0, 8}}, 0, 1003, "0 0-3"},
		"until before the start":               {[][]int64{{0, 9, 0, 0}}, 5, 1001, "5"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.segments...)
			first := w.plan(t, c.logStart, all, c.until)
			if again := w.plan(t, c.logStart, first.End, all); again.Start != first.Start || again.End != first.End {
				t.Errorf("a second attempt has the offsets %d to %d, and the first %d to %d", again.Start, again.End, first.Start, first.End)
			}
			segments, err := w.copier(first).copyAll(t.Context())
			must(t, err)
			got := fmt.Sprint(first.Start)
			for _, m := range segments {
				last := int64(-1)
				_, err := w.reader.Scan(t.Context(), m, m.StartOffset, func(b fetch.Batch) bool {
					last = b.LastOffset
					return true
				})
				got += fmt.Sprintf(" %d-%d", m.StartOffset, last)
				if err != nil || last != m.EndOffset {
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
			p, source := w.plan(t, 0, unbounded, unbounded), w.store.Objects()
			var calls atomic.Int32
			w.store.SetHook(func(_ context.Context, _ string, do func() error) error {
				if calls.Add(1) != n {
					return do()
				}
				if takesEffect {
					_ = do()
				}
				return errors.New("injected")
			})
			_, err := w.copier(p).copyAll(t.Context())
			failed = calls.Load() >= n
			if failed != (err != nil) {
				t.Fatalf("call %d of %d failed, and the error is %v", n, calls.Load(), err)
			}
			w.store.SetHook(nil)
			again := w.copier(p)
			segments, err := again.copyAll(t.Context())
			must(t, errors.Join(err, again.removeUnrecorded(t.Context(), segments)))
			after := w.store.Objects()
			maps.DeleteFunc(after, func(key string, _ []byte) bool { return source[key] == nil })
			if !reflect.DeepEqual(after, source) || len(w.store.Objects()) != 15 {
				t.Fatalf("after call %d failed, the source has changed, or there are %d objects", n, len(w.store.Objects()))
			}
		}
	}
}

func TestAnAbortIsCarriedBackToItsStart(t *testing.T) {
	ends := segment.AbortedTransaction{Producer: 1, First: 15, Last: 35}
	aborted := overlappingAborted(plannedSegment{Range: segment.Range{First: 30, Last: 39}, aborts: []segment.OpenTransaction{{Producer: 2, First: 25}}}, ends.AppendTo(nil), nil)
	for last, want := int64(29), 2; last > 0; last, want = last-10, want-1 {
		aborted = overlappingAborted(plannedSegment{Range: segment.Range{First: last - 9, Last: last}}, nil, aborted)
		if len(aborted) != want || (want > 0 && aborted[0] != ends) {
			t.Errorf("up to offset %d: %v", last, aborted)
		}
	}
}

// An erasure has taken the offsets 4 to 6, and the restore ends with them, as the rest is too new.
func TestARestoredLogEndsWithABatchOrAFiller(t *testing.T) {
	w := newWorld(t, []int64{7, 9, 0, 7})
	erased := fake.NewSegment(t, 0, 3)
	erased.EndOffset = 6
	erased.ID.UUID = erased.ID.UUID.Successor(segment.Erased)
	must(t, erased.Upload(t.Context(), w.bucket))
	for until, want := range map[int64]string{1005: " 0-3 4-6:empty", unbounded: " 0-6 7-9"} {
		p := w.plan(t, 0, unbounded, until)
		c := w.copier(p)
		c.to.TopicID[1] = byte(until)
		segments, err := c.copyAll(t.Context())
		must(t, err)
		if offsetsOf(segments) != want || p.Gaps != nil {
			t.Errorf("until %d it restores%s with the gaps %v, want%s", until, offsetsOf(segments), p.Gaps, want)
		}
	}
}
