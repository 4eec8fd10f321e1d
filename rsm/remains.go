package rsm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/klauspost/compress/zstd"

	"github.com/tierd/tierd/segment"
)

// uncheckedRead is how much of a log one request asks for where no checksum can be checked.
const uncheckedRead = 4 << 20

var (
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
	// errStopped ends a read whose caller wants no more.
	errStopped = errors.New("no more is wanted")
	// ErrArchived means that an object cannot be read until someone brings it back from its storage class.
	ErrArchived = errors.New("an object is in an archive class, where no reader can get it; " +
		"move it to a class that is read at once, and remove the lifecycle rule that has archived it")
)

// Remains are what the bucket has of a recorded segment, which may be all of it.
type Remains struct {
	// Metadata is what is recorded.
	segment.Metadata
	// Manifest is nil if it is missing or corrupt.
	Manifest *Manifest
	// Damage is the first thing that is wrong with the manifest, the indexes or the log's size, or nil.
	Damage error

	// opened has the indexes if hasIndexes, and the codec if the manifest is there.
	opened     *Segment
	hasIndexes bool
	// logSize is that of the log's object, as it is listed, or -1.
	logSize int64
}

// Examine reads the manifest and the indexes of m. An object counts as lost only if a listing lacks it. Its errors
// are those of the store, and those of a segment that may be sound: [ErrNoKey], [ErrArchived] and [errors.ErrUnsupported].
func (b *Bucket) Examine(ctx context.Context, m segment.Metadata) (*Remains, error) {
	listed, baseKey, err := b.locate(ctx, m)
	if err != nil {
		return nil, err
	}
	if listed.Archived {
		return nil, fmt.Errorf("%s: %w", b.shown(baseKey), ErrArchived)
	}
	s := &Segment{bucket: b, baseKey: baseKey}
	r := &Remains{Metadata: m, opened: s, logSize: listed.Log}
	hasManifest, err := r.try(ctx, manifestSuffix, listed.Manifest, func() (err error) {
		s.Manifest, err = b.readManifest(ctx, baseKey, m.ID, m.StartOffset)
		return cmp.Or(err, s.checkAgainst(m))
	})
	if !hasManifest {
		return r, err
	}
	r.Manifest = &s.Manifest
	if err := s.setUpCodec(); err != nil {
		return nil, readError(b.shown(baseKey+manifestSuffix), err)
	}
	if max(listed.Log, 0) != s.StoredSize {
		r.noteDamage(logSuffix, listed.Log)
	}
	r.hasIndexes, err = r.try(ctx, indexesSuffix, listed.Indexes, func() error {
		indexes, err := b.getIndexes(ctx, baseKey, noIndexCache{})
		if err != nil {
			return err
		}
		return s.splitIndexes(indexes.content)
	})
	return r, err
}

// try reads an object that is listed with a size, and reports whether it is sound.
func (r *Remains) try(ctx context.Context, suffix string, size int64, read func() error) (isSound bool, err error) {
	if size >= 0 {
		_, err = retryRead(ctx, func() (struct{}, error) { return struct{}{}, read() })
	}
	if size < 0 || errors.Is(err, segment.ErrCorrupt) {
		r.noteDamage(suffix, size)
		return false, nil
	}
	return err == nil, err
}

func (r *Remains) noteDamage(suffix string, size int64) {
	what := segment.ErrCorrupt
	if size < 0 {
		what = ErrNoObject
	}
	r.Damage = cmp.Or(r.Damage, fmt.Errorf("its %s: %w", suffix, what))
}

// Indexes returns those that were stored, by [segment.Index], or reports false if they are lost.
func (r *Remains) Indexes() ([indexCount][]byte, bool) {
	if !r.hasIndexes {
		return [indexCount][]byte{}, false
	}
	return r.opened.indexes, true
}

// End returns how many bytes of the log belong to the segment, as far as that is known.
func (r *Remains) End() int64 {
	if r.Manifest == nil {
		return r.Size
	}
	return r.Manifest.End
}

// A Trust says how far the bytes of a [LogPart] can be believed.
type Trust int

// The kinds of trust.
const (
	// Checked bytes have passed a checksum.
	Checked Trust = iota
	// Unchecked bytes have no checksum but those of their batches.
	Unchecked
	// Damaged bytes have failed one, though some of them may be right.
	Damaged
)

// A LogPart is the next bytes of a log, decoded. They are valid until the next part is read.
type LogPart struct {
	Data  []byte
	Trust Trust
}

// Log yields the log in order, past any damage, or ends with an error of the store's. It ends early if the object does.
func (r *Remains) Log(ctx context.Context) iter.Seq2[LogPart, error] {
	return func(yield func(LogPart, error) bool) {
		use := func(part LogPart) error {
			if !yield(part, nil) {
				return errStopped
			}
			return nil
		}
		var err error
		switch {
		case r.Manifest == nil:
			err = r.readUndescribed(ctx, use)
		case r.opened.Transformed():
			err = r.readBlocks(ctx, (&chunkDecoder{segment: r.opened, use: use}).add)
		default:
			err = r.readBlocks(ctx, use)
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(LogPart{}, err)
		}
	}
}

// readBlocks passes on the blocks of the log's object as they are stored.
func (r *Remains) readBlocks(ctx context.Context, use func(LogPart) error) error {
	s := r.opened
	size := min(r.logSize, s.StoredSize)
	wholeBlocks := int(size / BlockSize)
	if size == s.StoredSize {
		wholeBlocks = int((size + BlockSize - 1) / BlockSize)
	}
	trust := Unchecked
	if s.Checksummed {
		trust = Checked
	}
	for block := 0; int64(block)*BlockSize < size; block++ {
		var useErr error
		err := s.ReadLog(ctx, block, wholeBlocks, func(data []byte) error {
			block++
			useErr = use(LogPart{Data: data, Trust: trust})
			if useErr != nil {
				return errStopped
			}
			return nil
		})
		if useErr != nil || (err != nil && !errors.Is(err, segment.ErrCorrupt)) {
			return cmp.Or(useErr, err)
		}
		// The next block has failed its checksum, or is cut short, unless the log has ended.
		at := int64(block) * BlockSize
		if at >= size {
			break
		}
		data, err := r.readUnchecked(ctx, at, min(BlockSize, size-at))
		if err == nil {
			err = use(LogPart{Data: data, Trust: Damaged})
		}
		if err != nil || block >= wholeBlocks {
			return err
		}
	}
	return nil
}

func (r *Remains) readUnchecked(ctx context.Context, at, size int64) ([]byte, error) {
	s := r.opened
	data, err := retryRead(ctx, func() ([]byte, error) {
		body, err := s.bucket.store.Get(ctx, s.baseKey+logSuffix, at, size)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		data := make([]byte, size)
		if _, err := io.ReadFull(body, data); err != nil {
			return nil, cutError{err}
		}
		return data, nil
	})
	return data, readError(s.LogKey(), err)
}

// A chunkDecoder turns the stored blocks of a compressed or encrypted log into its chunks. One that cannot be decoded becomes zeros.
type chunkDecoder struct {
	segment *Segment
	use     func(LogPart) error
	// position is that of the next chunk in the log, and pending has the stored bytes from there on.
	position int64
	pending  []byte
	// trust is the least of the pending blocks'.
	trust   Trust
	decoded []byte
}

func (d *chunkDecoder) add(block LogPart) error {
	d.pending = append(d.pending, block.Data...)
	d.trust = max(d.trust, block.Trust)
	for d.position < d.segment.Size {
		unit := d.segment.unitOf(1, d.position)
		size := unit.StoredEnd - unit.StoredStart
		if int64(len(d.pending)) < size {
			break
		}
		decoded, err := d.segment.Decode(d.decoded[:0], unit, d.pending[:size])
		part := LogPart{Data: decoded, Trust: d.trust}
		if err != nil {
			part = LogPart{Data: make([]byte, unit.End-unit.Start), Trust: Damaged}
		}
		d.decoded = part.Data
		d.position = unit.End
		d.pending = d.pending[:copy(d.pending, d.pending[size:])]
		d.trust = block.Trust
		if err := d.use(part); err != nil {
			return err
		}
	}
	return nil
}

// readUndescribed reads a log whose manifest is lost. Its first bytes show whether it is plain or compressed.
// If it is neither, it is encrypted, and its key was in the manifest.
func (r *Remains) readUndescribed(ctx context.Context, use func(LogPart) error) error {
	if r.logSize <= 0 {
		return nil
	}
	head, err := r.readUnchecked(ctx, 0, min(r.logSize, segment.BatchHeaderSize))
	if err != nil {
		return err
	}
	object := &uncheckedReader{ctx: ctx, remains: r}
	var log io.Reader = object
	first, headErr := segment.ParseBatch(head)
	startsPlain := headErr == nil && r.StartOffset <= first.FirstOffset && first.LastOffset <= r.EndOffset
	if bytes.HasPrefix(head, zstdMagic) {
		decoder, err := zstd.NewReader(object, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxChunkSize))
		if err != nil {
			return err
		}
		defer decoder.Close()
		log = decoder
	} else if !startsPlain && r.logSize != r.Size {
		return nil
	}
	buffer := make([]byte, BlockSize)
	for {
		n, readErr := io.ReadFull(log, buffer)
		if err := use(LogPart{Data: buffer[:n], Trust: Unchecked}); err != nil || readErr != nil {
			return cmp.Or(err, object.err)
		}
	}
}

// An uncheckedReader reads a log's object as it is listed. It remembers a failure of the store, which a decoder may hide in one of its own.
type uncheckedReader struct {
	ctx      context.Context
	remains  *Remains
	position int64
	unread   []byte
	err      error
}

func (u *uncheckedReader) Read(p []byte) (int, error) {
	left := u.remains.logSize - u.position
	if len(u.unread) == 0 && left == 0 {
		return 0, io.EOF
	}
	if len(u.unread) == 0 && u.err == nil {
		u.unread, u.err = u.remains.readUnchecked(u.ctx, u.position, min(left, uncheckedRead))
		u.position += int64(len(u.unread))
	}
	n := copy(p, u.unread)
	u.unread = u.unread[n:]
	return n, u.err
}
