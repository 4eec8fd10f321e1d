package logdir_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFindGoesByTheTopicsID(t *testing.T) {
	p := fake.Partition
	empty, earlierTopic, right := t.TempDir(), t.TempDir(), t.TempDir()
	for dir, id := range map[string]segment.UUID{earlierTopic: {9}, right: p.TopicID} {
		write(t, filepath.Join(dir, "orders-3", "partition.metadata"), []byte("version: 0\ntopic_id: "+id.String()))
	}
	got, err := logdir.Find([]string{empty, earlierTopic, right}, p)
	if string(got) != filepath.Join(right, "orders-3") || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := logdir.Find([]string{earlierTopic}, p); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with only an earlier topic of the name, got %q, %v", got, err)
	}
	notAFolder := filepath.Join(right, "orders-3", "partition.metadata")
	if _, err := logdir.Find([]string{empty, notAFolder}, p); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("with a log directory that cannot be read, got %v", err)
	}
}

func TestRead(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	if _, err := logdir.Read(dirs, fake.Partition); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no folder, got %v", err)
	}

	// The folder has no topic id yet, and no checkpoint.
	folder := logdir.Folders(dirs, fake.Partition)[1]
	write(t, folder.File(0, ".log.deleted"), make([]byte, 7))
	write(t, folder.File(9, ".log"), make([]byte, 500))
	write(t, folder.File(10, ".log"), append(batch.Empty(10, 10), make([]byte, 1000)...))
	// A link to nothing is listed and then not found, like a segment that the broker deletes meanwhile.
	if err := os.Symlink("gone", folder.File(5, ".log")); err != nil {
		t.Fatal(err)
	}
	log, err := logdir.Read(dirs, fake.Partition)
	var got []string
	for _, s := range log.Segments {
		got = append(got, fmt.Sprintf("%d: %d bytes, closed=%t", s.Base, s.Size, !s.Closed.IsZero()))
	}
	want := []string{"9: 500 bytes, closed=true", "10: 61 bytes, closed=false"}
	if !slices.Equal(got, want) || log.Dir != dirs[1] || log.Epochs != nil || err != nil {
		t.Errorf("got %q in %s with the epochs %v, %v", got, log.Dir, log.Epochs, err)
	}

	write(t, filepath.Join(string(folder), "leader-epoch-checkpoint"), []byte("0\n1\n4 9\n"))
	if log, err := logdir.Read(dirs, fake.Partition); fmt.Sprint(log.Epochs) != "[{4 9}]" {
		t.Errorf("the epochs are %v, %v", log.Epochs, err)
	}
}

func TestEpochsOf(t *testing.T) {
	// The segment holds the offsets from 10 to 15.
	folder := logdir.Folder(t.TempDir())
	var log []byte
	for i, epoch := range []int32{1, 1, 3, 3, 3, 7} {
		log = append(log, batch.Encode(kmsg.RecordBatch{FirstOffset: 10 + int64(i), PartitionLeaderEpoch: epoch})...)
	}
	write(t, folder.File(10, ".log"), log)
	for name, checkpoint := range map[string]string{
		"it begins before the segment":       "0 0\n1 4\n3 12\n7 15\n",
		"it has epochs with no records here": "0 10\n1 10\n3 12\n5 15\n7 15\n8 16\n",
		"a trim has cut it inside an epoch":  "3 13\n5 15\n7 15\n8 16\n",
		"a trim has cut it after the end":    "9 20\n",
	} {
		epochs, err := segment.ParseCheckpoint(fmt.Appendf(nil, "0\n%d\n%s", strings.Count(checkpoint, "\n"), checkpoint))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := folder.EpochsOf(10, 16, epochs); fmt.Sprint(got) != "[{1 10} {3 12} {7 15}]" {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestAbortedAcross(t *testing.T) {
	folder := logdir.Folder(t.TempDir())
	for base, entries := range map[int64][]segment.AbortedTransaction{
		0:   {{Producer: 1, First: 10, Last: 20, Stable: 21}},
		100: {{Producer: 2, First: 100, Last: 105, Stable: 50}, {Producer: 3, First: 99, Last: 110, Stable: 50}},
		200: {{Producer: 4, First: 50, Last: 210, Stable: 211}},
	} {
		var index []byte
		for _, a := range entries {
			index = a.AppendTo(index)
		}
		write(t, folder.File(base, ".txnindex"), index)
	}
	// This index cannot be read, so a search fails unless the last stable offset has ended it before.
	if err := os.Mkdir(folder.File(300, ".txnindex"), 0o700); err != nil {
		t.Fatal(err)
	}
	for end, want := range map[int64][]int64{100: {3, 4}, 200: {4}} {
		aborted, err := new(logdir.TxnIndexes).AbortedAcross(folder, end)
		var producers []int64
		for _, a := range aborted {
			producers = append(producers, a.Producer)
		}
		if !slices.Equal(producers, want) || err != nil {
			t.Errorf("across offset %d, got the producers %v, %v; want %v", end, producers, err, want)
		}
	}
	if aborted, err := new(logdir.TxnIndexes).AbortedAcross(folder, 300); err == nil {
		t.Errorf("with an unreadable index, got %v and no error", aborted)
	}
}

func TestOnlyAWholeSnapshotCounts(t *testing.T) {
	whole, err := os.ReadFile(fake.NewSegment(t, 0, 0).Source.ProducerSnapshot)
	if err != nil {
		t.Fatal(err)
	}
	folder := logdir.Folder(t.TempDir())
	write(t, folder.File(1, ".snapshot"), whole)
	write(t, folder.File(2, ".snapshot"), whole[:len(whole)-1])
	write(t, folder.File(3, ".snapshot"), nil)
	for offset, want := range map[int64]string{1: folder.File(1, ".snapshot"), 2: "", 3: "", 4: ""} {
		if got := folder.Snapshot(offset); got != want {
			t.Errorf("at offset %d, got %q, want %q", offset, got, want)
		}
	}
}

func TestReadKeepsTheEpochsIfASegmentCannotBeRead(t *testing.T) {
	dirs := []string{t.TempDir()}
	folder := logdir.Folders(dirs, fake.Partition)[0]
	epochs := []segment.Epoch{{Epoch: 2, Start: 5}}
	write(t, filepath.Join(string(folder), "leader-epoch-checkpoint"), segment.FormatCheckpoint(epochs))
	linkToItself := folder.File(0, ".log")
	if err := os.Symlink(linkToItself, linkToItself); err != nil {
		t.Fatal(err)
	}
	if log, err := logdir.Read(dirs, fake.Partition); err == nil || !slices.Equal(log.Epochs, epochs) {
		t.Errorf("got %+v, %v", log, err)
	}
}
