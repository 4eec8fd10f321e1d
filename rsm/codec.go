package rsm

import (
	"crypto/cipher"
	"fmt"
	"runtime"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/tierd/tierd/segment"
)

// A Compression says which new segments are compressed.
type Compression int

// The choices.
const (
	CompressNone Compression = iota
	CompressAll
	// CompressPlain leaves out a segment whose first batch its producer compressed.
	CompressPlain
)

// encryptionOverhead is what AES-GCM adds to each chunk and index: its IV and its tag.
const encryptionOverhead = 12 + 16

const (
	zstdWindow      = 1 << 20
	maxZstdEncoders = 8
)

// A compressor compresses and decompresses chunks. It allocates its memory only when it is first used.
type compressor struct {
	*zstd.Encoder
	*zstd.Decoder
}

func newCompressor() *compressor {
	// The options are constant and valid, so there is no error.
	encoder, _ := zstd.NewWriter(nil,
		zstd.WithEncoderCRC(false),
		zstd.WithSingleSegment(true), // Aiven's reader needs each frame to state its size, as a single segment always does.
		zstd.WithWindowSize(zstdWindow),
		zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), maxZstdEncoders)),
	)
	decoder, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
	return &compressor{encoder, decoder}
}

// A codec turns a segment's chunks into stored bytes, and back. The zero value changes nothing.
type codec struct {
	// zstd is nil if the segment is not compressed.
	zstd *compressor
	// aead is nil if the segment is not encrypted.
	aead cipher.AEAD
	aad  []byte
}

func (c codec) transforms() bool { return c.zstd != nil || c.aead != nil }

// encode returns a chunk as it is stored, in the room of buf, which must not overlap chunk. The codec must transform.
func (c codec) encode(buf, chunk []byte) []byte {
	if c.zstd == nil {
		return c.aead.Seal(buf[:0], nil, chunk, c.aad)
	}
	buf = c.zstd.EncodeAll(chunk, buf[:0])
	if c.aead != nil {
		buf = c.aead.Seal(buf[:0], nil, buf, c.aad)
	}
	return buf
}

// decode appends a chunk of size bytes to dst. It may overwrite stored.
func (c codec) decode(dst, stored []byte, size int) (_ []byte, err error) {
	dst = slices.Grow(dst, size)
	chunk := dst[len(dst) : len(dst) : len(dst)+size]
	if c.zstd != nil {
		stored, err = c.decryptInPlace(stored)
		if err == nil {
			chunk, err = c.zstd.DecodeAll(stored, chunk)
		}
	} else {
		chunk, err = c.aead.Open(chunk, nil, stored, c.aad)
	}
	if err == nil && len(chunk) != size {
		err = fmt.Errorf("it has %d bytes, not %d", len(chunk), size)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	// The chunk already lies at the end of dst, unless zstd or the cipher has moved it.
	return append(dst, chunk...), nil
}

// encryptIndex appends an index as it is stored. Indexes are never compressed, and an empty one stays empty.
func (c codec) encryptIndex(dst, index []byte) []byte {
	if c.aead == nil || len(index) == 0 {
		return append(dst, index...)
	}
	return c.aead.Seal(dst, nil, index, c.aad)
}

// decryptInPlace decrypts an index or a compressed chunk, and overwrites stored. Without a key it returns stored as it is.
func (c codec) decryptInPlace(stored []byte) ([]byte, error) {
	if c.aead == nil || len(stored) == 0 {
		return stored, nil
	}
	return c.aead.Open(stored[:0], nil, stored, c.aad)
}

// minUnit keeps small chunks from being decoded one by one.
const minUnit = 1 << 20

// A Unit is a stretch of a log that is decoded as a whole, and where it lies in the log's object.
type Unit struct{ Start, End, StoredStart, StoredEnd int64 }

// Transformed reports whether the log's object is compressed or encrypted.
func (s *Segment) Transformed() bool { return s.codec.transforms() }

// Unit returns the unit that holds a position in a transformed log.
func (s *Segment) Unit(position int64) Unit {
	return s.unitOf((minUnit+s.layout.chunkSize-1)/s.layout.chunkSize, position)
}

// unitOf is Unit for units of some number of chunks.
func (s *Segment) unitOf(chunks, position int64) Unit {
	l := s.layout
	size := chunks * l.chunkSize
	start := position - position%size
	end := min(start+size, l.logSize)
	return Unit{Start: start, End: end, StoredStart: l.storedAt(start), StoredEnd: l.storedAt(end)}
}

// Decode appends the log's bytes of u to dst, given the stored ones, which it overwrites.
func (s *Segment) Decode(dst []byte, u Unit, stored []byte) (_ []byte, err error) {
	for at := u.Start; at < u.End; at += s.layout.chunkSize {
		end := min(at+s.layout.chunkSize, u.End)
		chunk := stored[s.layout.storedAt(at)-u.StoredStart : s.layout.storedAt(end)-u.StoredStart]
		dst, err = s.codec.decode(dst, chunk, int(end-at))
		if err != nil {
			return nil, readError(s.LogKey(), fmt.Errorf("the chunk at byte %d of the log: %w", at, err))
		}
	}
	return dst, nil
}
