package batch

import (
	"bufio"
	"errors"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/segment"
)

// Before Kafka 0.11 a log held messages. One is its offset, its length, a CRC, the magic, its attributes, with magic 1 a
// timestamp, and then its key and its value. A compressed message is a wrapper, whose value is further messages.
const (
	messageHeaderSize = 18
	timestampSize     = 8
)

// A message is one that has been read up to its key.
type message struct {
	Record
	magic, attributes int8
	rest              *section
}

func (m message) codec() int { return int(m.attributes & segment.CodecBits) }

// readMessage returns io.EOF if in has no more.
func readMessage(in *bufio.Reader) (message, error) {
	header, err := in.Peek(messageHeaderSize + timestampSize)
	if len(header) == 0 {
		return message{}, err
	}
	fields := kbin.Reader{Src: header}
	m := message{Record: Record{Offset: fields.Int64(), Timestamp: -1}}
	size := lengthEnd + int64(fields.Int32())
	fields.Int32() // This is a CRC. The outermost one has been checked, and covers all.
	m.magic = fields.Int8()
	m.attributes = fields.Int8()
	if m.magic == 1 {
		m.Timestamp = fields.Int64()
	}
	if !fields.Ok() {
		return m, unexpected(err)
	}
	headerSize := len(header) - len(fields.Src)
	m.rest = &section{in: in, left: size - int64(headerSize)}
	if m.rest.left < 0 || (m.magic != 0 && m.magic != 1) {
		return m, errMalformed
	}
	_, err = in.Discard(headerSize)
	return m, err
}

// decodeMessage reads the message that d.packed begins with, or those that it wraps.
func (d *Decoder) decodeMessage(source Source, visit visitor) error {
	outer, err := readMessage(d.packed)
	if err != nil {
		return err
	}
	if outer.codec() == codecNone {
		_, err := visit(outer.Record, content{section: outer.rest, isMessage: true})
		return err
	}
	base, err := d.baseOffset(source, outer)
	if err != nil {
		return err
	}
	return d.readWrapped(source, func(m message) (bool, error) {
		m.Offset += base
		if outer.magic == 1 && outer.attributes&segment.LogAppendTimeBit != 0 {
			m.Timestamp = outer.Timestamp
		}
		return visit(m.Record, content{section: m.rest, isMessage: true})
	})
}

// baseOffset returns what the offsets of the wrapped messages are relative to. The wrapper
// has the true offset of the last of them, so they must all be read once to learn that.
func (d *Decoder) baseOffset(source Source, wrapper message) (int64, error) {
	if wrapper.magic == 0 || wrapper.Offset == 0 {
		return 0, nil
	}
	var last int64
	err := d.readWrapped(source, func(m message) (bool, error) {
		last = m.Offset
		return true, nil
	})
	if err == nil && last > wrapper.Offset {
		err = errMalformed
	}
	return wrapper.Offset - last, err
}

// readWrapped passes the messages in the wrapper that source holds to use, while that returns true.
func (d *Decoder) readWrapped(source Source, use func(message) (bool, error)) error {
	in, err := d.unwrap(source)
	if err != nil {
		return err
	}
	for {
		m, err := readMessage(in)
		if errors.Is(err, io.EOF) {
			return d.source.err
		}
		if err != nil {
			return err
		}
		more, err := use(m)
		if err != nil || !more {
			return err
		}
		if err := m.rest.skip(); err != nil {
			return err
		}
	}
}

// unwrap returns the unpacked value of the wrapper that source holds.
func (d *Decoder) unwrap(source Source) (*bufio.Reader, error) {
	const lengthSize = 4
	d.open(source)
	wrapper, err := readMessage(d.packed)
	if err != nil {
		return nil, err
	}
	length, err := d.packed.Peek(lengthSize)
	if err != nil {
		return nil, err
	}
	keySize := max(0, (&kbin.Reader{Src: length}).Int32())
	if _, err := d.packed.Discard(lengthSize + int(keySize) + lengthSize); err != nil {
		return nil, err
	}
	return d.unpack(wrapper.codec())
}
