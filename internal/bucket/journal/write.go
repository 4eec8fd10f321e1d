package journal

import (
	"context"
	"time"

	"github.com/tierd/tierd/rsm"
)

// frameSize is how many bytes of small pieces are joined, to be compressed together.
const frameSize = 1 << 20

// A Draft gathers the pieces of the next journal object. Its zero value is empty.
type Draft struct {
	// Size is that of the batches so far.
	Size int64

	// keys has the partitions in the order of their first pieces.
	keys   []Key
	pieces map[Key][]Piece
}

// Add appends a piece to those of its partition.
func (d *Draft) Add(k Key, p Piece) {
	if d.pieces == nil {
		d.pieces = map[Key][]Piece{}
	}
	if d.pieces[k] == nil {
		d.keys = append(d.keys, k)
	}
	d.pieces[k] = append(d.pieces[k], p)
	d.Size += p.Size
}

// A Sealed is a journal object that is ready for its upload. It holds one of the backup's buffers until then.
type Sealed struct {
	writer   *rsm.FrameWriter
	name     string
	contents []stretchJSON
}

// Seal waits for a buffer, and encodes the pieces. The caller must upload the result.
func (d *Draft) Seal(ctx context.Context, b rsm.Backup, broker int32) (*Sealed, error) {
	w, err := b.NewFrameWriter(ctx)
	if err != nil {
		return nil, err
	}
	s := &Sealed{writer: w, name: journalObjectName(time.Now(), broker, token())}
	for _, k := range d.keys {
		for pieces := d.pieces[k]; len(pieces) > 0; {
			stored := stretchJSON{Key: k, Stretch: pieces[0].Stretch, Frames: rsm.Extent{Position: w.Position()}}
			count := 1
			for count < len(pieces) && stored.isFollowedBy(pieces[count].Stretch) {
				stored.extend(pieces[count].Stretch)
				count++
			}
			addFrames(w, pieces[:count])
			stored.Frames.Size = w.Position() - stored.Frames.Position
			s.contents = append(s.contents, stored)
			pieces = pieces[count:]
		}
	}
	return s, nil
}

func addFrames(w *rsm.FrameWriter, pieces []Piece) {
	var runs [][]byte
	var size int64
	for i, p := range pieces {
		runs = append(runs, p.Batches)
		size += p.Size
		if size >= frameSize || i == len(pieces)-1 {
			w.Add(runs...)
			runs = runs[:0]
			size = 0
		}
	}
}

// Upload writes the object, and gives its buffer back.
func (s *Sealed) Upload(ctx context.Context) error {
	defer s.writer.Close()
	return s.writer.Put(ctx, s.name, encodeContents(s.contents))
}

// A SegmentWriter stores the pieces of one partition as backup segments. It must be closed.
type SegmentWriter struct {
	Backup rsm.Backup
	Key    Key
	// Pass is 0, unless the pieces are one pass over a compacted log.
	Pass int64

	// writer is nil while no segment is open.
	writer *rsm.FrameWriter
	open   Stretch
}

// Add first uploads the open segment, if that is full or p does not continue it.
func (w *SegmentWriter) Add(ctx context.Context, p Piece) (err error) {
	p.Pass = w.Pass
	if w.writer != nil && w.open.Size < rsm.FramedSize && w.open.isFollowedBy(p.Stretch) {
		w.open.extend(p.Stretch)
		w.writer.Add(p.Batches)
		return nil
	}
	if err := w.Flush(ctx); err != nil {
		return err
	}
	writer, err := w.Backup.NewFrameWriter(ctx)
	if err != nil {
		return err
	}
	w.writer = writer
	w.open = p.Stretch
	w.writer.Add(p.Batches)
	return nil
}

// Flush uploads the open segment, if there is one.
func (w *SegmentWriter) Flush(ctx context.Context) error {
	if w.writer == nil {
		return nil
	}
	defer w.Close()
	contents := encodeContents([]stretchJSON{{Key: w.Key, Stretch: w.open, Frames: rsm.Extent{Size: w.writer.Position()}}})
	return w.writer.Put(ctx, segmentName(w.Key, w.open, time.Now(), token()), contents)
}

// EndPass is Flush for the last segment of a pass. Only from then on does the pass count.
func (w *SegmentWriter) EndPass(ctx context.Context) error {
	w.open.Flags |= EndsPass
	return w.Flush(ctx)
}

// Close drops the open segment.
func (w *SegmentWriter) Close() {
	if w.writer != nil {
		w.writer.Close()
	}
	w.writer = nil
}
