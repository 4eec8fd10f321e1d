package journal_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
)

func allSegments(t *testing.T, b rsm.Backup) (all []journal.Stretch) {
	t.Helper()
	for topic, err := range journal.ListAllSegments(t.Context(), b) {
		must(t, err)
		for _, segments := range topic {
			all = append(all, segments...)
		}
	}
	return all
}

func allPoints(t *testing.T, b rsm.Backup) (ids []journal.PointID) {
	t.Helper()
	for name, err := range journal.ListPoints(t.Context(), b) {
		must(t, err)
		ids = append(ids, name.PointID)
	}
	return ids
}

func TestTheNamesOfBackupSegmentsRoundTrip(t *testing.T) {
	b := newBackup(t, fake.NewStore())
	stretches := map[journal.Key]journal.Stretch{
		payments: {Previous: -1, MinTimestamp: -1, MaxTimestamp: -1},
		orders: {
			Range: offsets(math.MaxInt64-1, math.MaxInt64), Epoch: math.MaxInt32, Previous: 8, Flags: journal.Thinned | journal.Aborts,
			Size: 1 << 40, MinTimestamp: 9, MaxTimestamp: math.MaxInt64,
		},
		// The number of this partition begins as that of orders does.
		{TopicID: orders.TopicID, Index: 30}: {Range: offsets(4, 6)},
	}
	for k, s := range stretches {
		putSegments(t, b, k, 0, []journal.Piece{{Stretch: s, Batches: plain(0, 0)}})
	}
	for k, want := range stretches {
		got, err := journal.ListSegments(t.Context(), b, k)
		if err != nil || !slices.Equal(described(got), []journal.Stretch{want}) {
			t.Errorf("%v has %+v: %v", k, got, err)
		}
	}
	if got := allSegments(t, b); len(got) != len(stretches) {
		t.Errorf("all topics have %+v", got)
	}
}

func TestPointsAreListedFromTheNewestWhateverTheClocksDo(t *testing.T) {
	b := newBackup(t, fake.NewStore())
	if p, err := journal.ReadNewest(t.Context(), b); p != nil || err != nil {
		t.Errorf("an empty backup has the point %+v: %v", p, err)
	}
	var id journal.PointID
	var want []journal.PointID
	for _, ms := range []int64{999, 1000, 1000, 400, goldenTimeMs} {
		id = id.Next(time.UnixMilli(ms))
		must(t, journal.WritePoint(t.Context(), b, journal.Point{Name: journal.PointName{PointID: id}}))
		want = slices.Insert(want, 0, id)
	}
	if got := allPoints(t, b); !slices.Equal(got, want) {
		t.Errorf("listed %v, want %v", got, want)
	}
	// This time is the start of one that a point with the same serial has.
	absent := journal.PointID{Serial: 1000, TimeMs: 100}
	if p, err := journal.FindPoint(t.Context(), b, absent); !errors.Is(err, rsm.ErrNoObject) {
		t.Errorf("found %+v: %v", p, err)
	}
}

func TestAWindowIncludesTheJournalObjectsAtItsEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackup(t, fake.NewStore())
		began := time.Now()
		for offset := range int64(4) {
			putJournal(t, b, orders, split(t, journal.Cursor{Offset: offset}, plain(offset, 0)))
			time.Sleep(time.Millisecond)
		}
		second := began.Add(time.Millisecond)
		third := began.Add(2 * time.Millisecond)
		for window, want := range map[journal.Window][]int64{
			{}:                        {0, 1, 2, 3},
			{From: second}:            {1, 2, 3},
			{To: third}:               {0, 1, 2},
			{From: second, To: third}: {1, 2},
		} {
			var got []int64
			for o, err := range journal.ListJournal(t.Context(), b, window) {
				must(t, err)
				got = append(got, o.Written.Sub(began).Milliseconds())
			}
			if !slices.Equal(got, want) {
				t.Errorf("%v has the objects of the milliseconds %v, want %v", window, got, want)
			}
		}
	})
}

// What a listing yields may be deleted, so it must yield nothing that a later release or an operator has put there.
func TestNamesOfUnknownFormsAreIgnored(t *testing.T) {
	const partition = "segments/-_8AAAAAAAAAAAAAAAAAAA/0/"
	b := newBackup(t, loadGolden(t))
	for _, name := range []string{
		"journal/notes.txt",
		"journal/2026.txt",
		"journal/1798209772039",
		"journal/1798209772039.2",
		"journal/1798209772039.two.ABCDEFGHIJ",
		"journal/1798209772039.2.ABCDEFGHIJ.copy",
		"segments/notes.txt",
		"segments/orders/0/0.5.1.-1.0.0.152.1002.1005.1798209772039.ABCDEFGHIJ",
		partition + "0.5.1.-1.0.0.152.1002.1005.1798209772039",
		partition + "0.5.1.-1.0.0.152.1002.1005.1798209772039.ABCDEFGHIJ.copy",
		partition + "0.five.1.-1.0.0.152.1002.1005.1798209772039.ABCDEFGHIJ",
		"points/0-notes.txt",
		"points/9223370238645003000.1798209772039",
		"points/9223370238645003000.1798209772039.0.0.copy",
		"restores/notes.txt",
		"restores/access.nobody",
		"restores/topic.BgAAAAAAAAAAAAAAAAAAAA.1.2",
		"restores/finished.BgAAAAAAAAAAAAAAAAAAAA.one.2",
	} {
		must(t, b.PutEmpty(t.Context(), name))
	}
	var listed []string
	for _, c := range readJournal(t, b) {
		listed = append(listed, c.Key)
	}
	if len(listed) != 1 {
		t.Errorf("the journal has %q", listed)
	}
	if got := allSegments(t, b); len(got) != 1 {
		t.Errorf("the backup segments are %+v", got)
	}
	if got := allPoints(t, b); !slices.Equal(got, []journal.PointID{goldenPointName.PointID}) {
		t.Errorf("the points are %v", got)
	}
	if got, err := journal.ReadRestores(t.Context(), b); err != nil || !reflect.DeepEqual(got, goldenRestores) {
		t.Errorf("the restores are %+v: %v", got, err)
	}
}
