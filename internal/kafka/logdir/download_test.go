package logdir_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func batchAt(offset, timestamp int64, size int) []byte {
	return batch.Encode(kmsg.RecordBatch{
		FirstOffset: offset, LastOffsetDelta: 1, PartitionLeaderEpoch: 7, MaxTimestamp: timestamp, NumRecords: 2, Records: make([]byte, size),
	})
}

// readBack checks each segment of f with its indexes, and returns their base offsets and all their batches.
func readBack(t *testing.T, f logdir.Folder) (bases []int64, batches []segment.Batch) {
	files, err := filepath.Glob(string(f) + "/*.log")
	check(t, err)
	for _, file := range files {
		base, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(file), ".log"), 10, 64)
		check(t, err)
		bases = append(bases, base)
		log, logErr := os.ReadFile(file)
		offsets, offsetsErr := os.ReadFile(f.File(base, ".index"))
		times, timesErr := os.ReadFile(f.File(base, ".timeindex"))
		check(t, errors.Join(logErr, offsetsErr, timesErr))
		m := segment.Metadata{StartOffset: base, EndOffset: base + batch.MaxSpan, Size: int64(len(log))}
		_, err = segment.NewChecker(m, 0).Write(log)
		check(t, errors.Join(err, segment.CheckIndex(m, segment.OffsetIndex, offsets), segment.CheckIndex(m, segment.TimeIndex, times)))

		newest := int64(-1)
		for at := int64(0); at < m.Size; {
			b, err := segment.ParseBatch(log[at:])
			check(t, err)
			const twoIntervals = 2*4096 + 3000
			if floor := segment.FloorPosition(m, offsets, b.LastOffset); floor > at || floor < at-twoIntervals {
				t.Fatalf("the index leads to byte %d for the batch at byte %d", floor, at)
			}
			if b.MaxTimestamp > newest && segment.FloorOffset(m, times, b.MaxTimestamp) > b.LastOffset {
				t.Fatalf("a lookup by time passes the batch at offset %d", b.FirstOffset)
			}
			newest = max(newest, b.MaxTimestamp)
			batches = append(batches, b)
			at += b.Size
		}
	}
	return bases, batches
}

func TestADownloadIsALogThatEndsAtItsNextOffset(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		start := r.Int64N(100)
		end := start
		var firsts []int64
		for range r.IntN(4) * r.IntN(30) {
			hole := []int64{0, 0, 0, 5, batch.MaxSpan}[r.IntN(4+min(len(firsts), 1))]
			firsts = append(firsts, end+hole)
			end += hole + 2
		}
		next := end + []int64{0, 1e9, 5e9}[r.IntN(3)]
		f := logdir.Folder(filepath.Join(t.TempDir(), "orders-0"))
		check(t, f.Download("key", logdir.Bounds{Start: start, Local: start, Next: next}, func(w *logdir.Writer) (err error) {
			for _, first := range firsts {
				if r.IntN(20) == 0 {
					w.Roll()
				}
				err = errors.Join(err, w.Append(batchAt(first, r.Int64N(1000), r.IntN(2900))))
			}
			return err
		}))
		check(t, f.PlaceDownload("key"))

		bases, batches := readBack(t, f)
		var got []int64
		reached := start
		for _, b := range batches {
			if b.MaxTimestamp >= 0 {
				got = append(got, b.FirstOffset)
			}
			if b.LeaderEpoch != 0 || b.FirstOffset < reached {
				t.Fatalf("seed %d: after offset %d comes %+v", seed, reached, b)
			}
			reached = b.LastOffset + 1
		}
		if !slices.Equal(got, firsts) || reached != next || bases[0] != start || bases[len(bases)-1] != next {
			t.Errorf("seed %d: from %d to %d it has the segments %v, and the batches %v up to %d", seed, start, next, bases, got, reached)
		}
		if needsNoEmptyBatch := firsts != nil && next-end <= 1e9; needsNoEmptyBatch && len(batches) != len(firsts) {
			t.Errorf("seed %d: it has an empty batch", seed)
		}
	}
}

func downloaded(t *testing.T) (dir string, f logdir.Folder) {
	dir = t.TempDir()
	f = logdir.Folder(filepath.Join(dir, "orders-0"))
	check(t, f.Download("key", logdir.Bounds{Next: 2}, func(w *logdir.Writer) error { return w.Append(batchAt(0, 1, 10)) }))
	return dir, f
}

func namesIn(dir string) (names string) {
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if !entry.IsDir() || filepath.Dir(path) == dir {
			names += fmt.Sprint(" ", strings.TrimLeft(entry.Name(), "0"))
		}
		return nil
	})
	return names
}

func TestOnlyADownloadThatNoBrokerHasAdoptedIsRemoved(t *testing.T) {
	const log = " orders-0 .index .log .timeindex 2.index 2.log 2.timeindex leader-epoch-checkpoint"
	place := func(f logdir.Folder) error { return f.PlaceDownload("key") }
	for name, c := range map[string]struct {
		then func(logdir.Folder) error
		left string
	}{
		"staged": {func(logdir.Folder) error { return nil }, ""},
		"placed": {place, ""},
		"adopted": {func(f logdir.Folder) error {
			return errors.Join(place(f), os.WriteFile(string(f)+"/partition.metadata", nil, 0o600))
		}, log + " partition.metadata"},
		"a log that has lost its topic id": {func(f logdir.Folder) error {
			return errors.Join(place(f), os.Remove(string(f)+"/tierd-download"))
		}, log},
	} {
		dir, f := downloaded(t)
		check(t, errors.Join(c.then(f), f.RemoveDownload()))
		if left := namesIn(dir); left != c.left {
			t.Errorf("%s: left%s", name, left)
		}
	}
}

func TestADownloadTakesThePlaceOfNoLog(t *testing.T) {
	_, f := downloaded(t)
	check(t, errors.Join(os.Mkdir(string(f), 0o700), os.WriteFile(f.File(0, ".log"), []byte("theirs"), 0o600)))
	err := f.PlaceDownload("key")
	if theirs, _ := os.ReadFile(f.File(0, ".log")); err == nil || string(theirs) != "theirs" {
		t.Errorf("the log has %q: %v", theirs, err)
	}
}

// A broker that starts opens the folder around the download, and later deletes all of it.
func TestADownloadThatABrokerIsDeleting(t *testing.T) {
	dir, f := downloaded(t)
	outer, _ := filepath.Glob(dir + "/*-delete")
	brokersFile := logdir.Folder(outer[0]).File(0, ".log")
	check(t, os.WriteFile(brokersFile, nil, 0o600))
	if !f.HasDownload("key") || f.HasDownload("other") {
		t.Error("the key does not tell the download")
	}
	check(t, os.Remove(logdir.Folder(outer[0]+"/log").File(0, ".log")))
	if f.HasDownload("key") || f.PlaceDownload("key") == nil {
		t.Error("it counts as whole")
	}
	check(t, f.RemoveDownload())
	if _, err := os.Stat(brokersFile); err != nil {
		t.Error(err)
	}
}
