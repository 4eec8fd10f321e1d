package logdir

import (
	"bufio"
	"errors"
	"math"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

const (
	writeBufferSize = 256 << 10
	// segmentSize is where a segment ends at the latest, give or take a batch.
	segmentSize = 512 << 20
	// syncSize is after how many bytes a sync begins, so that the disk works while more is downloaded.
	syncSize = 16 << 20
)

// A Writer writes a log that a broker can adopt as it is, with all batches in leader epoch 0. It writes
// the indexes too, as the broker would build them on the thread that applies all its changes of leadership.
type Writer struct {
	folder Folder
	bounds Bounds
	// written is the offset after the last batch that has gone to a file.
	written int64
	// open is nil between two segments.
	open *segmentWriter
	// last is held back, as the log's end may have to be written into it.
	last []byte
	// rolls says that the next batch begins a segment.
	rolls bool
}

// Append adds a whole batch, which must lie after the earlier ones.
func (w *Writer) Append(data []byte) error {
	if err := w.writeLast(); err != nil {
		return err
	}
	w.last = append(w.last, data...)
	segment.SetLeaderEpoch(w.last, 0)
	if !w.rolls {
		return nil
	}
	w.rolls = false
	return w.closeSegment()
}

// Roll makes the next batch begin a segment.
func (w *Writer) Roll() { w.rolls = true }

func (w *Writer) writeLast() error {
	if len(w.last) == 0 {
		return nil
	}
	b, err := segment.ParseBatch(w.last)
	if err != nil {
		return err
	}
	if w.open != nil && (!fitsIn(w.open.base, b) || w.open.indexer.Size() >= segmentSize) {
		if err := w.closeSegment(); err != nil {
			return err
		}
	}
	if w.open == nil {
		base := w.written // For the first file, this is the log start.
		if !fitsIn(base, b) {
			base = b.FirstOffset
		}
		w.open, err = newSegmentWriter(w.folder, base)
		if err != nil {
			return err
		}
	}
	err = w.open.write(b, w.last)
	w.written = b.LastOffset + 1
	w.last = w.last[:0]
	return err
}

// fitsIn reports whether the indexes of a segment with that base offset can name the offsets of b.
func fitsIn(base int64, b segment.Batch) bool { return b.LastOffset-base <= math.MaxInt32 }

func (w *Writer) closeSegment() error {
	if w.open == nil {
		return nil
	}
	open := w.open
	w.open = nil
	return open.close()
}

// finish makes the last batch end just before where new records begin. A follower
// of a log that ends in a hole never gets in sync, and a consumer never reaches its end.
func (w *Writer) finish() error {
	next := w.bounds.Next
	if len(w.last) > 0 && !w.bounds.Shared {
		batch.ExtendTo(w.last, next-1) // If it cannot be, empty batches follow.
	}
	if err := w.writeLast(); err != nil {
		return err
	}
	// A share group tracks each offset that one fetch spans. So it gets a batch of one offset, in a segment of its own.
	if w.bounds.Shared && w.written < next {
		w.Roll()
		if err := errors.Join(w.Append(batch.TransactionMarker(next-1)), w.writeLast()); err != nil {
			return err
		}
	}
	for first := w.written; first < next; first += batch.MaxSpan {
		if err := w.Append(batch.Empty(first, next-1)); err != nil {
			return err
		}
	}
	if err := errors.Join(w.writeLast(), w.closeSegment()); err != nil {
		return err
	}
	return w.folder.writeEmptyLog(w.bounds.Start, next)
}

// A segmentWriter writes the three files of one segment.
type segmentWriter struct {
	folder  Folder
	base    int64
	file    *os.File
	log     *bufio.Writer
	indexer *segment.Indexer
	// syncs runs one sync at a time, and syncedAt is the size at which the last began.
	syncs    errgroup.Group
	syncedAt int64
}

func newSegmentWriter(f Folder, base int64) (*segmentWriter, error) {
	file, err := os.OpenFile(f.File(base, ".log"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	s := &segmentWriter{
		folder: f, base: base, file: file, log: bufio.NewWriterSize(file, writeBufferSize),
		indexer: segment.NewIndexer(base),
	}
	s.syncs.SetLimit(1)
	return s, nil
}

func (s *segmentWriter) write(b segment.Batch, data []byte) error {
	if size := s.indexer.Size(); size-s.syncedAt >= syncSize && s.syncs.TryGo(s.file.Sync) {
		s.syncedAt = size
	}
	s.indexer.Add(b)
	_, err := s.log.Write(data)
	return err
}

func (s *segmentWriter) close() error {
	offsetIndex, timeIndex := s.indexer.Finish()
	return errors.Join(
		s.log.Flush(), s.syncs.Wait(), s.file.Sync(), s.file.Close(),
		writeSynced(s.folder.File(s.base, ".index"), offsetIndex),
		writeSynced(s.folder.File(s.base, ".timeindex"), timeIndex),
	)
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
