package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/tierd/tierd/segment"
)

const (
	// maxHeldBatch is the size of the largest batch that a window holds. A larger one is read in pieces, when it is needed.
	maxHeldBatch = 2 << 20
	// maxUncheckedBatch is the most memory that is taken on the word of a batch's header. A log
	// with tierd's checksums has true headers, but a damaged offset index may point between them.
	maxUncheckedBatch = 8 << 20
)

// A Batch is a batch of a stored log. It is valid only during the call that it is passed to.
type Batch struct {
	segment.Batch
	// Only one of these is set.
	data  []byte
	large *largeBatch
}

// Open returns the batch's bytes as a stream. It may be called several times.
func (b Batch) Open() io.Reader {
	if b.large == nil {
		return bytes.NewReader(b.data)
	}
	return &largeReader{pieces: b.large.pieces()}
}

// AppendTo adds the batch's bytes to buf. It takes memory for a very large batch only once the CRC has shown that its length is true.
func (b Batch) AppendTo(buf []byte) ([]byte, error) {
	l := b.large
	if l == nil {
		return append(buf, b.data...), nil
	}
	if l.sums == nil && b.Size > maxUncheckedBatch {
		if err := l.check(segment.NewChecker(l.window.segment.Metadata, l.start)); err != nil {
			return buf, err
		}
	}
	longer := slices.Grow(buf, int(b.Size))[:len(buf)+int(b.Size)]
	if _, err := io.ReadFull(b.Open(), longer[len(buf):]); err != nil {
		return buf, err
	}
	return longer, nil
}

// maxReadBatch bounds a batch that [Reader.Read] must return in one piece. The shim takes no larger reply.
const maxReadBatch = 254 << 20

// endWithLarge returns the window's bytes from position on, and then all of b, which begins in the window.
func (w *window) endWithLarge(position int64, b Batch) ([]byte, error) {
	if b.Size > maxReadBatch {
		return nil, fmt.Errorf("read %s: %w: the batch at offset %d has %d bytes, and a broker gets at most %d MiB at once "+
			"from a restored or imported segment; read it with `tierd cat` or through a read replica",
			w.segment.LogKey(), errors.ErrUnsupported, b.FirstOffset, b.Size, maxReadBatch>>20)
	}
	return b.AppendTo(w.from(position)[:b.large.start-position])
}

// A largeBatch is the place of a batch that is not in memory.
type largeBatch struct {
	// ctx and window are those of the read that has come upon the batch.
	ctx        context.Context
	window     *window
	start, end int64
	// sums has the checksum of each piece, once the batch's own CRC has held. The cache may
	// drop a block after that, and if the log has no checksums, only these vouch for the new download.
	sums []uint32
}

// check reads all of the batch through checker.
func (l *largeBatch) check(checker *segment.Checker) error {
	var sums []uint32
	for p := l.pieces(); p.at < l.end; {
		piece, err := p.next()
		if err != nil {
			return err
		}
		if _, err := checker.Write(piece); err != nil {
			return l.window.dropDamaged(l.start, p.at, err)
		}
		sums = append(sums, crc32.ChecksumIEEE(piece))
	}
	l.sums = sums
	return nil
}

// pieces reads a large batch, one block of the log at a time.
type pieces struct {
	batch  *largeBatch
	window window
	at     int64
}

func (l *largeBatch) pieces() *pieces {
	w := l.window
	return &pieces{batch: l, window: window{reader: w.reader, segment: w.segment, object: w.object}, at: l.start}
}

// next returns the stored bytes up to the end of the block or of the batch. They are valid until the next call.
func (p *pieces) next() ([]byte, error) {
	l := p.batch
	block := p.at / blockSize
	end := min((block+1)*blockSize, l.end)
	p.window.slide(p.at)
	err := p.window.extend(l.ctx, end)
	l.window.missed = l.window.missed || p.window.missed
	if err != nil {
		return nil, err
	}
	piece := p.window.from(p.at)[:end-p.at]
	if l.sums != nil && crc32.ChecksumIEEE(piece) != l.sums[block-l.start/blockSize] {
		return nil, p.window.dropDamaged(p.at, end, fmt.Errorf("at byte %d: %w: two downloads differ", p.at, segment.ErrCorrupt))
	}
	p.at = end
	return piece, nil
}

// A largeReader gives the bytes of a large batch as they are served.
type largeReader struct {
	*pieces
	unread []byte
}

func (r *largeReader) Read(buf []byte) (n int, err error) {
	if len(r.unread) == 0 {
		r.unread, err = r.nextServed()
	}
	n = copy(buf, r.unread)
	r.unread = r.unread[n:]
	return n, err
}

func (r *largeReader) nextServed() ([]byte, error) {
	if r.at == r.batch.end {
		return nil, io.EOF
	}
	if r.at != r.batch.start {
		return r.next()
	}
	// The header may lie in two blocks.
	var head []byte
	for len(head) < segment.BatchHeaderSize {
		piece, err := r.next()
		if err != nil {
			return nil, err
		}
		head = append(head, piece...)
	}
	r.window.setServedEpoch(head)
	return head, nil
}
