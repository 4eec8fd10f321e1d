package logdir_test

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

// snapshotOf returns a producer snapshot with one open transaction for each first offset.
func snapshotOf(firsts ...int64) []byte {
	body := binary.BigEndian.AppendUint32(nil, uint32(len(firsts)))
	for _, first := range firsts {
		body = append(body, make([]byte, 38)...)
		body = binary.BigEndian.AppendUint64(body, uint64(first))
	}
	crc := crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))
	return append(binary.BigEndian.AppendUint32([]byte{0, 1}, crc), body...)
}

// backlogOf returns a folder whose segments have ten offsets each. The last is open, and has the given snapshot.
func backlogOf(t *testing.T, closed int64, snapshot []byte) logdir.Folder {
	folder := logdir.Folder(t.TempDir())
	for i := range closed + 1 {
		write(t, folder.File(10*i, ".log"), nil)
	}
	write(t, folder.File(10*closed, ".snapshot"), snapshot)
	return folder
}

// Each name that is listed is allocated, so the bytes count the names, and also what is read of an index.
func TestTheWorkForASegmentDoesNotGrowWithTheBacklog(t *testing.T) {
	bytesPerSegment := func(closed int64) int64 {
		folder := backlogOf(t, closed, snapshotOf())
		last := 10 * (closed - 1)
		abort := segment.AbortedTransaction{First: last, Last: last + 1, Stable: last + 2}
		write(t, folder.File(last, ".txnindex"), slices.Repeat(abort.AppendTo(nil), int(closed)))
		var indexes logdir.TxnIndexes
		return fake.Allocated(func() {
			for i := range closed {
				if aborted, err := indexes.AbortedAcross(folder, 10*(i+1)); aborted != nil || err != nil {
					t.Fatalf("got %v, %v", aborted, err)
				}
				write(t, folder.File(10*(closed+1+i), ".log"), nil) // The broker goes on rolling.
			}
		}) / closed
	}
	if small, large := bytesPerSegment(40), bytesPerSegment(400); large > small*12/10 {
		t.Errorf("a segment takes %d bytes in a backlog of 40, and %d in one of 400", small, large)
	}
}

func TestAnAbortSinceTheLastCopyIsFound(t *testing.T) {
	// The segments up to offset 40 are closed, and the first has been copied. Then the transaction from offset 15 is aborted.
	abortIn := func(folder logdir.Folder, base int64) {
		write(t, folder.File(base, ".log"), nil)
		write(t, folder.File(base, ".txnindex"), segment.AbortedTransaction{First: 15, Last: base, Stable: base + 1}.AppendTo(nil))
	}
	truncate := func(folder logdir.Folder) {
		if err := os.Remove(folder.File(40, ".snapshot")); err != nil {
			t.Fatal(err)
		}
		abortIn(folder, 30)
	}
	for name, c := range map[string]struct {
		snapshot []byte
		change   func(logdir.Folder)
	}{
		"in the open segment":    {snapshotOf(35, 15), func(f logdir.Folder) { abortIn(f, 40) }},
		"in a new segment":       {snapshotOf(15, 35), func(f logdir.Folder) { abortIn(f, 55) }},
		"with an empty snapshot": {nil, func(f logdir.Folder) { abortIn(f, 55) }},
		"with a cut snapshot":    {snapshotOf(15)[:20], func(f logdir.Folder) { abortIn(f, 55) }},
		"after a truncation":     {snapshotOf(), truncate},
		"after a truncation, and a roll at the same offset": {snapshotOf(), func(f logdir.Folder) {
			truncate(f)
			write(t, f.File(40, ".snapshot"), snapshotOf())
			later := time.Now().Add(time.Second) // The file system's clock may not have ticked yet.
			if err := os.Chtimes(f.File(40, ".snapshot"), later, later); err != nil {
				t.Fatal(err)
			}
		}},
	} {
		folder := backlogOf(t, 4, c.snapshot)
		var indexes logdir.TxnIndexes
		if aborted, err := indexes.AbortedAcross(folder, 10); aborted != nil || err != nil {
			t.Fatalf("%s: at first got %v, %v", name, aborted, err)
		}
		c.change(folder)
		for _, end := range []int64{20, 30} {
			if aborted, err := indexes.AbortedAcross(folder, end); len(aborted) != 1 || err != nil {
				t.Errorf("%s: across offset %d, got %v, %v", name, end, aborted, err)
			}
		}
	}
}

func TestALongIndexIsReadToItsEnd(t *testing.T) {
	folder := backlogOf(t, 2, snapshotOf())
	var want []segment.AbortedTransaction
	var index []byte
	for producer := range int64(300) {
		want = append(want, segment.AbortedTransaction{Producer: producer, First: 5, Last: 15, Stable: 5})
		index = want[producer].AppendTo(index)
	}
	write(t, folder.File(10, ".txnindex"), append(index, 0, 0, 0)) // The broker is in the middle of an entry.
	if got, err := new(logdir.TxnIndexes).AbortedAcross(folder, 10); !slices.Equal(got, want) || err != nil {
		t.Errorf("got %d of %d transactions, %v", len(got), len(want), err)
	}
}
