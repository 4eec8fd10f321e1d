package logdir_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

// A diskLog is a partition's folder, whose batches have two offsets each.
type diskLog struct {
	*testing.T
	logdir.Folder
	dirs []string
}

func newDiskLog(t *testing.T) diskLog {
	dirs := []string{t.TempDir(), t.TempDir()}
	l := diskLog{T: t, Folder: logdir.Folders(dirs, fake.Partition)[1], dirs: dirs}
	l.belongTo(fake.Partition.TopicID)
	return l
}

func (l diskLog) belongTo(topic segment.UUID) {
	write(l.T, filepath.Join(string(l.Folder), "partition.metadata"), []byte("version: 0\ntopic_id: "+topic.String()))
}

// segment writes a log and its offset index, with the unused entries that an open segment has.
func (l diskLog) segment(base int64, batches ...[]byte) {
	indexer := segment.NewIndexer(base)
	for _, data := range batches {
		b, err := segment.ParseBatch(data)
		check(l.T, err)
		indexer.Add(b)
	}
	index, _ := indexer.Finish()
	write(l.T, l.File(base, ".log"), slices.Concat(batches...))
	write(l.T, l.File(base, ".index"), append(index, make([]byte, 80)...))
}

func (l diskLog) reader() *logdir.Reader {
	r := logdir.NewReader(l.dirs, fake.Partition)
	l.Cleanup(r.Close)
	return r
}

// readFrom returns all that r gives from offset on, and the error that ends it.
func readFrom(r *logdir.Reader, offset int64) (log []byte, _ error) {
	for {
		data, err := r.Read(offset)
		if err != nil {
			return log, err
		}
		log = append(log, data...)
		for len(data) > 0 {
			b, err := segment.ParseBatch(data)
			if err != nil {
				return log, err
			}
			offset, data = b.LastOffset+1, data[b.Size:]
		}
	}
}

func TestAReaderReadsFromAnyOffsetToTheEnd(t *testing.T) {
	// The second header straddles the end of the first read, and one batch is larger than a read. Compaction has left gaps.
	batches := [][]byte{
		batchAt(10, 0, 1<<20-80), batchAt(12, 0, 5000), batchAt(16, 0, 1<<20+1), batchAt(18, 0, 0),
		batchAt(32, 0, 5000), batchAt(34, 0, 5000), batchAt(36, 0, 10),
	}
	l := newDiskLog(t)
	l.segment(10, batches[:4]...)
	l.segment(24)
	l.segment(30, batches[4:]...)
	l.segment(38)
	check(t, os.Remove(l.File(38, ".index")))
	for offset, first := range map[int64]int{9: 7, 10: 0, 11: 0, 12: 1, 14: 2, 17: 2, 19: 3, 20: 4, 25: 4, 30: 4, 35: 5, 37: 6, 38: 7, 99: 7} {
		got, err := readFrom(l.reader(), offset)
		if want := slices.Concat(batches[first:]...); !bytes.Equal(got, want) || !errors.Is(err, logdir.ErrNoRecord) {
			t.Errorf("from offset %d it read %d bytes, want %d: %v", offset, len(got), len(want), err)
		}
	}
}

func TestAReaderWhileTheBrokerWrites(t *testing.T) {
	first, second, third := batchAt(0, 0, 100), batchAt(2, 0, 100), batchAt(4, 0, 100)
	badMagic := bytes.Clone(second)
	badMagic[segment.MagicAt] = 9
	for name, c := range map[string]struct {
		tail      []byte
		meanwhile func(l diskLog)
		want      []byte
		wantErr   error
	}{
		"half a header is completed": {second[:30], func(l diskLog) { l.segment(0, first, second) }, second, logdir.ErrNoRecord},
		"half a batch is completed":  {second[:90], func(l diskLog) { l.segment(0, first, second) }, second, logdir.ErrNoRecord},
		"half a batch stays":         {second[:90], func(diskLog) {}, nil, logdir.ErrNoRecord},
		"the next header is damaged": {badMagic, func(l diskLog) { l.segment(4, third) }, nil, segment.ErrCorrupt},
		"the log rolls": {
			nil, func(l diskLog) { l.segment(0, first, second); l.segment(4, third) }, slices.Concat(second, third), logdir.ErrNoRecord,
		},
		"the log is truncated": {nil, func(l diskLog) { l.segment(0) }, nil, logdir.ErrNoRecord},
		"retention takes the next offsets": {
			nil, func(l diskLog) { check(t, os.Remove(l.File(0, ".log"))); l.segment(4, third) }, nil, logdir.ErrNoRecord,
		},
		"another topic takes the name": {nil, func(l diskLog) { l.belongTo(segment.UUID{9}); l.segment(2, second) }, nil, fs.ErrNotExist},
	} {
		l := newDiskLog(t)
		write(t, l.File(0, ".log"), slices.Concat(first, c.tail))
		r := l.reader()
		if got, err := r.Read(0); err != nil || !bytes.Equal(got, first) {
			t.Fatalf("%s: the first read gave %d bytes: %v", name, len(got), err)
		}
		c.meanwhile(l)
		if got, err := readFrom(r, 2); !bytes.Equal(got, c.want) || !errors.Is(err, c.wantErr) {
			t.Errorf("%s: it read %d bytes, want %d: %v", name, len(got), len(c.want), err)
		}
	}
}
