package journal_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
)

// storedLog stores each batch as a backup segment of its own. The batch at index i has the offset i, and nil is a hole.
func storedLog(t *testing.T, store *fake.Store, batches ...[]byte) (journal.Reader, []journal.Span) {
	b := newBackup(t, store)
	for offset, data := range batches {
		putSegments(t, b, orders, 0, split(t, journal.Cursor{Offset: int64(offset)}, data))
	}
	held := journal.Holdings{Stretches: allSegments(t, b)}
	return journal.Reader{Backup: b}, held.Log(make(leaderLog, len(batches)).want(0))
}

func TestTransactionsComeInTheOrderInWhichTheyEnd(t *testing.T) {
	r, spans := storedLog(t, fake.NewStore(),
		commit(0, 5), inTransaction(1, 7), inTransaction(2, 8), inTransaction(3, 7), abort(4, 8), commit(5, 7),
		inTransaction(6, 8), nil, plain(8, 0), inTransaction(9, 7))
	var got []journal.Transaction
	must(t, r.Transactions(t.Context(), spans, func(tx journal.Transaction) { got = append(got, tx) }))
	want := []journal.Transaction{
		{Producer: 5, First: 0, Last: -1, Outcome: journal.Committed, Marker: 0, Epoch: 5, MarkerEpoch: 5},
		{Producer: 8, First: 2, Last: 2, Outcome: journal.Aborted, Marker: 4, Epoch: 4, MarkerEpoch: 5},
		{Producer: 7, First: 1, Last: 3, Outcome: journal.Committed, Marker: 5, Epoch: 4, MarkerEpoch: 5},
		{Producer: 8, First: 6, Last: 6, Outcome: journal.Broken, Epoch: 4},
		{Producer: 7, First: 9, Last: 9, Outcome: journal.Open, Epoch: 4},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAFilterTakesOnlyCommittedRecords(t *testing.T) {
	const noCut = math.MaxInt64
	emptied := oneRecord(1, 0)
	emptied.NumRecords = 0
	emptied.Records = nil
	idempotent := oneRecord(1, 0)
	idempotent.ProducerID = 7
	for name, c := range map[string]struct {
		log          [][]byte
		cut          int64
		cutOff, kept []journal.Part
		want         []int64
	}{
		"one of two interleaved transactions is aborted": {
			log: [][]byte{inTransaction(0, 7), inTransaction(1, 8), plain(2, 0), inTransaction(3, 7), commit(4, 8), abort(5, 7), plain(6, 0)},
			cut: noCut, want: []int64{1, 2, 6},
		},
		"a producer commits before and after an abort": {
			log: [][]byte{inTransaction(0, 7), commit(1, 7), inTransaction(2, 7), abort(3, 7), inTransaction(4, 7), commit(5, 7)},
			cut: noCut, want: []int64{0, 4},
		},
		"an abort spares what its producer wrote outside the transaction": {
			log: [][]byte{inTransaction(0, 7), batch.Encode(idempotent), inTransaction(2, 7), abort(3, 7)},
			cut: noCut, want: []int64{1},
		},
		"a hole may hide an abort": {
			log: [][]byte{inTransaction(0, 7), plain(1, 0), nil, inTransaction(3, 7), commit(4, 7)},
			cut: noCut, want: []int64{1, 3},
		},
		"a transaction is cut off, though its commit marker follows": {
			log: [][]byte{inTransaction(0, 7), commit(1, 7), inTransaction(2, 7), plain(3, 0), commit(4, 7)},
			cut: 4, cutOff: []journal.Part{{Producer: 7, First: 2, Last: 2}}, want: []int64{0, 3},
		},
		"from the cut on only the kept transaction is taken": {
			log: [][]byte{inTransaction(0, 7), plain(1, 0), plain(2, 0), inTransaction(3, 8), inTransaction(4, 7), commit(5, 7), inTransaction(6, 7)},
			cut: 2, kept: []journal.Part{{Producer: 7, First: 0, Last: 4}}, want: []int64{0, 1, 4},
		},
		"the cleaner has emptied a batch": {
			log: [][]byte{plain(0, 0), batch.Encode(emptied), plain(2, 0)},
			cut: noCut, want: []int64{0, 2},
		},
	} {
		r, spans := storedLog(t, fake.NewStore(), c.log...)
		filter, err := r.NewFilter(t.Context(), spans, c.cut, c.cutOff, c.kept)
		must(t, err)
		var got []int64
		must(t, r.Read(t.Context(), spans, func(b journal.Batch) error {
			if filter.Takes(b) {
				got = append(got, b.LastOffset)
			}
			return nil
		}))
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: took %v, want %v", name, got, c.want)
		}
	}
}

func TestAFilterReadsOnlyTransactionsUpToTheLastAbort(t *testing.T) {
	store := fake.NewStore()
	r, spans := storedLog(t, store, inTransaction(0, 7), plain(1, 0), abort(2, 7), inTransaction(3, 7), commit(4, 7))
	calls := store.Record()
	_, err := r.NewFilter(t.Context(), spans, math.MaxInt64, nil, nil)
	if got := calls.Take(); err != nil || got.Count("Get") != 2 {
		t.Errorf("it made the requests %q: %v", got, err)
	}
}
