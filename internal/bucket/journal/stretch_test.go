package journal_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/segment"
)

func TestSplitDropsTheBatchThatAFetchHasCut(t *testing.T) {
	last := plain(2, 0)
	for size := range last {
		pieces := split(t, logStart, plain(0, 0), plain(1, 0), last[:size])
		if len(pieces) != 1 || pieces[0].Range != offsets(0, 1) || !bytes.Equal(pieces[0].Batches, slices.Concat(plain(0, 0), plain(1, 0))) {
			t.Fatalf("with %d bytes of the last batch: %+v", size, pieces)
		}
	}
}

func TestSplitRefusesDamagedBatches(t *testing.T) {
	rotten := plain(1, 0)
	rotten[len(rotten)-2]++
	for name, second := range map[string][]byte{"a changed byte": rotten, "an earlier offset": plain(0, 0)} {
		pieces, err := journal.Split(logStart, slices.Concat(plain(0, 0), second))
		if pieces != nil || !errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), "check this broker's disk") {
			t.Errorf("%s: got %+v, %v", name, pieces, err)
		}
	}
}

func TestOverlappingObjectsGiveEachBatchOnce(t *testing.T) {
	b := newBackup(t, fake.NewStore())
	putSegments(t, b, orders, 0, split(t, logStart, plain(0, 0), plain(1, 0), plain(2, 0)))
	putJournal(t, b, orders, split(t, journal.Cursor{Offset: 2}, plain(2, 0), plain(3, 0), plain(4, 0)))
	putSegments(t, b, orders, 0, split(t, journal.Cursor{Offset: 4}, plain(4, 1), plain(5, 1)))
	held := journal.Holdings{Stretches: slices.Concat(allSegments(t, b), readJournal(t, b)[0].Stretches[orders])}
	got, err := readBatches(t, b, held.Log(leaderLog{0, 0, 0, 0, 1, 1}.want(1)))
	want := slices.Concat(plain(1, 0), plain(2, 0), plain(3, 0), plain(4, 1), plain(5, 1))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %q: %v", got, err)
	}
}
