package batch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// These are positions in the header of a batch.
const (
	lowAttributesAt = 22
	recordCountAt   = 57
)

// maxLength is the greatest length that Kafka can give anything.
const maxLength = math.MaxInt32

var errMalformed = errors.New("it is malformed")

// A Record is one record of a batch.
type Record struct {
	Offset int64
	// Timestamp is in milliseconds. It may be any number, so unlike in package kgo it is not a time.Time.
	Timestamp  int64
	Key, Value []byte
	Headers    []kmsg.Header
}

// Bytes is a [Source] in memory.
type Bytes []byte

// Open implements [Source].
func (b Bytes) Open() io.Reader { return bytes.NewReader(b) }

// Records returns all records of a batch at once. A batch that others wrote may unpack to any size, and needs a [Decoder].
func Records(data []byte) (records []Record, err error) {
	err = new(Decoder).Records(Bytes(data), everyRecord, func(r Record) bool {
		records = append(records, r)
		return true
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

// decodeBatch reads a batch of the current format, whose header is still unread.
func (d *Decoder) decodeBatch(b segment.Batch, header []byte, visit visitor) error {
	attributes := header[lowAttributesAt]
	count := int32(binary.BigEndian.Uint32(header[recordCountAt:]))
	if count == 0 {
		return nil
	}
	_, _ = d.packed.Discard(segment.BatchHeaderSize) // The header is in the buffer.
	in, err := d.unpack(int(attributes & segment.CodecBits))
	if err != nil {
		return err
	}
	rest := &section{in: in}
	for i := range count {
		r, err := rest.beginRecord(b)
		if attributes&segment.LogAppendTimeBit != 0 {
			r.Timestamp = b.MaxTimestamp
		}
		more := false
		if err == nil {
			more, err = visit(r, content{section: rest})
		}
		if err == nil && more {
			err = rest.skip()
		}
		if err != nil {
			return fmt.Errorf("record %d: %w", i, unexpected(err))
		}
		if !more {
			break
		}
	}
	return nil
}

// A section is what is still unread of one record.
type section struct {
	in   *bufio.Reader
	left int64
}

// beginRecord makes s the next record of b, and reads that up to its key.
func (s *section) beginRecord(b segment.Batch) (r Record, err error) {
	s.left, err = binary.ReadVarint(s.in)
	if err != nil {
		return r, err
	}
	if s.left > maxLength {
		return r, errMalformed
	}
	if _, err := s.ReadByte(); err != nil { // These are the record's attributes, which mean nothing.
		return r, err
	}
	timestampDelta, err := binary.ReadVarint(s)
	if err != nil {
		return r, err
	}
	offsetDelta, err := binary.ReadVarint(s)
	return Record{Offset: b.FirstOffset + offsetDelta, Timestamp: b.FirstTimestamp + timestampDelta}, err
}

func (s *section) ReadByte() (byte, error) {
	if s.left <= 0 {
		return 0, errMalformed
	}
	s.left--
	return s.in.ReadByte()
}

func (s *section) skip() error {
	_, err := s.in.Discard(int(s.left))
	s.left = 0
	return err
}

// readAll takes memory in steps as the bytes arrive, so that a false length cannot take much.
func (s *section) readAll() (data []byte, err error) {
	const firstStep, growth = 1 << 20, 16
	total := int(s.left)
	s.left = 0
	for len(data) < total {
		size := total
		for size > max(firstStep, growth*(len(data)+1)) {
			size /= growth
		}
		larger := make([]byte, size)
		have := copy(larger, data)
		if _, err := io.ReadFull(s.in, larger[have:]); err != nil {
			return nil, err
		}
		data = larger
	}
	return data, nil
}

// A content is the key, the value and the headers of a record, still unread.
type content struct {
	*section
	// isMessage says that they are in the format from before Kafka 0.11.
	isMessage bool
}

func (c content) readInto(r *Record) error {
	data, err := c.readAll()
	if err != nil {
		return err
	}
	fields := kbin.Reader{Src: data}
	if c.isMessage {
		r.Key = fields.NullableBytes()
		r.Value = fields.NullableBytes()
		return fields.Complete()
	}
	r.Key = fields.VarintBytes()
	r.Value = fields.VarintBytes()
	for left := fields.Varint(); left > 0 && fields.Ok(); left-- {
		key := fields.VarintString()
		r.Headers = append(r.Headers, kmsg.Header{Key: key, Value: fields.VarintBytes()})
	}
	return fields.Complete()
}
