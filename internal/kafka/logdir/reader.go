package logdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/tierd/tierd/segment"
)

// readSize is how much of a log is read at once, unless a batch is larger.
const readSize = 1 << 20

// ErrNoRecord means that a log on disk has no batch at or after an offset, or begins after it.
var ErrNoRecord = errors.New("the broker's log no longer has that offset")

// A Reader reads a partition's batches from its files, in order. It knows nothing of the high watermark, and the broker may
// truncate the log meanwhile. So the caller must check the batches' CRCs and leader epochs. It must be closed.
type Reader struct {
	dirs      []string
	partition segment.Partition

	// file is nil until the first read. position is that of its next batch.
	file     *os.File
	base     int64
	position int64
	buffer   []byte
}

// NewReader opens nothing yet.
func NewReader(dirs []string, p segment.Partition) *Reader { return &Reader{dirs: dirs, partition: p} }

// Read returns at least one whole batch, from the first that reaches offset on.
// It never goes back to one that it has returned. They are valid until the next call.
func (r *Reader) Read(offset int64) ([]byte, error) {
	for {
		batches, err := r.readFile(offset)
		if len(batches) > 0 || err != nil {
			return batches, err
		}
		if err := r.openNext(offset); err != nil {
			return nil, err
		}
	}
}

// openNext opens the segment that has offset, or the one after the open one if that has been read to its end.
func (r *Reader) openNext(offset int64) error {
	folder, err := Find(r.dirs, r.partition)
	if err != nil {
		return err
	}
	bases, err := folder.BaseOffsets()
	if err != nil {
		return err
	}
	after, _ := slices.BinarySearch(bases, offset+1)
	next := after - 1
	if r.file != nil && next >= 0 {
		afterOpen, _ := slices.BinarySearch(bases, r.base+1)
		next = max(next, afterOpen)
	}
	if next < 0 || next == len(bases) {
		return ErrNoRecord
	}
	r.Close()
	r.base = bases[next]
	r.file, err = os.Open(folder.File(r.base, ".log"))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoRecord
	}
	if err != nil {
		return err
	}
	r.position, err = indexedBefore(folder.File(r.base, ".index"), offset-r.base)
	if err != nil {
		return err
	}
	// Another topic may have taken the folder's name since it was found.
	_, err = Find(r.dirs, r.partition)
	return err
}

// readFile returns nothing at the end of the open file.
func (r *Reader) readFile(offset int64) ([]byte, error) {
	for size := int64(readSize); r.file != nil; {
		r.buffer = slices.Grow(r.buffer[:0], int(size))[:size]
		n, err := r.file.ReadAt(r.buffer, r.position)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		start, end, nextSize, err := wholeBatchesIn(r.buffer[:n], offset)
		r.position += end
		switch {
		case end > start:
			return r.buffer[start:end], nil
		case err != nil:
			return nil, err
		case int64(n) < size:
			return nil, nil
		}
		size = max(readSize, nextSize)
	}
	return nil, nil
}

// wholeBatchesIn returns where the whole batches in data end, where the first of them starts that reaches
// offset, and the size of the batch after them, if data has its header. It fails if that header is damaged.
func wholeBatchesIn(data []byte, offset int64) (start, end, nextSize int64, _ error) {
	for {
		b, err := segment.ParseBatch(data[end:])
		if err != nil && len(data[end:]) < segment.BatchHeaderSize {
			return start, end, 0, nil
		}
		if err != nil || end+b.Size > int64(len(data)) {
			return start, end, b.Size, err
		}
		end += b.Size
		if b.LastOffset < offset {
			start = end
		}
	}
}

// Close closes the open file.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close() // It was only read.
	}
	r.file = nil
}
