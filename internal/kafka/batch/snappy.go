package batch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// Java's producer cuts its records into snappy blocks, and frames them: first xerialMagic and two
// versions of 4 bytes, then each block after its length in 4 bytes. Other producers send one bare block.
var xerialMagic = []byte("\x82SNAPPY\x00")

const xerialHeaderSize = 16

// A block is its unpacked length, and then elements. The two low bits of an element's first byte say which of these it is.
const (
	literalTag = iota
	copyTag1
	copyTag2
	copyTag4
)

// longLiteral is the least value in a literal's first byte that says in how many more bytes its length is.
const longLiteral = 60

var errSnappy = errors.New("its snappy block is malformed")

// A snappyReader unpacks snappy as a stream. The libraries unpack only whole blocks, and a bare block is a whole batch.
type snappyReader struct {
	in     *bufio.Reader
	framed bool
	window int64

	// ring has the block's latest bytes, and the next one goes to the index at.
	ring []byte
	at   int
	// size is the unpacked length of the block, and done is how much of that has been read.
	size, done int64
	// The current element has left bytes to go. They repeat those at a distance, or with a distance of 0 are in the input.
	left, distance int64
}

// reset begins a batch's records.
func (s *snappyReader) reset(in *bufio.Reader, window int64) error {
	header, _ := in.Peek(xerialHeaderSize) // A failure comes again with the next read.
	*s = snappyReader{in: in, framed: bytes.HasPrefix(header, xerialMagic), window: window, ring: s.ring}
	if !s.framed {
		return s.beginBlock()
	}
	_, err := in.Discard(xerialHeaderSize)
	return err
}

func (s *snappyReader) beginBlock() error {
	size, err := binary.ReadUvarint(s.in)
	if err != nil {
		return unexpected(err)
	}
	if size > maxLength {
		return errSnappy
	}
	s.size = int64(size)
	s.done = 0
	s.at = 0
	ringSize := int(min(s.size, s.window))
	if cap(s.ring) < ringSize {
		s.ring = make([]byte, ringSize)
	}
	s.ring = s.ring[:ringSize]
	return nil
}

func (s *snappyReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		switch {
		case s.left > 0:
			var piece []byte
			piece, err = s.unpack(len(p) - n)
			n += copy(p[n:], piece)
		case s.done < s.size:
			err = unexpected(s.beginElement())
		case s.framed:
			_, err = s.in.Discard(4) // The block's elements say where it ends, so its packed length is not needed.
			if err == nil {
				err = s.beginBlock()
			}
		default:
			err = io.EOF
		}
	}
	return n, err
}

func (s *snappyReader) beginElement() error {
	first, err := s.in.ReadByte()
	if err != nil {
		return err
	}
	tag := first & 3
	high := int64(first >> 2)
	length := high + 1
	var distance int64
	switch tag {
	case literalTag:
		if high >= longLiteral {
			length, err = s.littleEndian(int(high) - longLiteral + 1)
			length++
		}
	case copyTag1:
		length = 4 + high&7
		distance, err = s.littleEndian(1)
		distance |= high >> 3 << 8
	case copyTag2:
		distance, err = s.littleEndian(2)
	case copyTag4:
		distance, err = s.littleEndian(4)
	}
	copiesFromNowhere := tag != literalTag && (distance == 0 || distance > s.done)
	switch {
	case err != nil:
		return err
	case copiesFromNowhere || length > s.size-s.done:
		return errSnappy
	case distance > s.window:
		return ErrWindow
	}
	s.left = length
	s.distance = distance
	return nil
}

func (s *snappyReader) littleEndian(size int) (n int64, err error) {
	for i := range size {
		b, err := s.in.ReadByte()
		if err != nil {
			return 0, err
		}
		n |= int64(b) << (8 * i)
	}
	return n, nil
}

// unpack adds at most limit bytes of the current element to the ring, and returns them.
func (s *snappyReader) unpack(limit int) ([]byte, error) {
	piece := s.ring[s.at:min(len(s.ring), s.at+min(limit, int(s.left)))]
	if s.distance == 0 {
		if _, err := io.ReadFull(s.in, piece); err != nil {
			return nil, unexpected(err)
		}
	} else {
		piece = s.repeat(piece)
	}
	s.left -= int64(len(piece))
	s.done += int64(len(piece))
	s.at += len(piece)
	if s.at == len(s.ring) {
		s.at = 0
	}
	return piece, nil
}

// repeat fills the start of piece, which is the next place in the ring, with earlier bytes. It returns that start.
func (s *snappyReader) repeat(piece []byte) []byte {
	from := s.at - int(s.distance)
	if from < 0 {
		n := copy(piece, s.ring[len(s.ring)+from:])
		return piece[:n]
	}
	// An element may be longer than its distance, and then repeats its own bytes.
	for n := 0; n < len(piece); {
		n += copy(piece[n:], s.ring[from:s.at+n])
	}
	return piece
}
