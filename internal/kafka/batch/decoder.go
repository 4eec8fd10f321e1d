package batch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/tierd/tierd/segment"
)

// A codec repeats bytes that it has unpacked before, and its window is how many of those it keeps.
const (
	// firstWindow is enough for what Java's producer writes by default, with any codec.
	firstWindow  = 2 << 20
	windowGrowth = 4
	// lastWindow covers any block that Kafka can hold.
	lastWindow = 2 << 30
	// decoderOverhead bounds a decoder's buffers and tables.
	decoderOverhead = 1 << 20
	bufferSize      = 16 << 10
)

// ErrWindow says that a batch needs a larger window than the [Decoder] has.
var ErrWindow = fmt.Errorf("%w: its compression needs a larger window", errors.ErrUnsupported)

// A Source gives the bytes of one batch, whose CRC has been checked.
type Source interface {
	// Open returns the batch from its first byte to its last. It may be called several times.
	Open() io.Reader
}

// A Decoder reads the records of one batch after another. It unpacks them as a stream, so its memory does not
// depend on a batch's size. A transaction marker counts as a record. The zero value is ready.
type Decoder struct {
	// growths is how often the window has grown.
	growths int
	codecs  codecs
	source  sourceReader
	// packed reads the source, and unpacked reads a codec.
	packed, unpacked *bufio.Reader
}

// Window returns how many unpacked bytes d keeps at most.
func (d *Decoder) Window() int64 {
	window := int64(firstWindow)
	for range d.growths {
		window *= windowGrowth
	}
	return window
}

// Memory returns the most bytes that [Decoder.Times] holds.
func (d *Decoder) Memory() int64 { return d.Window() + decoderOverhead }

// Larger returns a new decoder with the next larger window.
func (d *Decoder) Larger() *Decoder { return &Decoder{growths: d.growths + 1} }

// Times passes each record's offset and timestamp to use, while that returns true. After
// [ErrWindow], which may come after some of the records, a [Decoder.Larger] one can try again.
func (d *Decoder) Times(source Source, use func(Record) bool) error {
	return d.decode(source, func(r Record, _ content) (bool, error) { return use(r), nil })
}

// Records passes the wanted records to use, while that returns true. It holds one at a time, and none that is not wanted.
// wants is given only the offset and the timestamp. The window grows as needed.
func (d *Decoder) Records(source Source, wants, use func(Record) bool) error {
	handled := 0
	for {
		seen := 0
		err := d.decode(source, func(r Record, rest content) (more bool, err error) {
			seen++
			if seen <= handled { // An attempt with a smaller window has come this far.
				return true, nil
			}
			more = true
			if wants(r) {
				if err := rest.readInto(&r); err != nil {
					return false, err
				}
				more = use(r)
			}
			handled++
			return more, nil
		})
		if !errors.Is(err, ErrWindow) || d.Window() >= lastWindow {
			return err
		}
		*d = *d.Larger()
	}
}

// A visitor is given a record's offset and timestamp, and may read the rest.
type visitor func(r Record, rest content) (more bool, err error)

// decode tells a failure of the source from a malformed batch, and both from a window that is too small.
func (d *Decoder) decode(source Source, visit visitor) error {
	d.open(source)
	header, _ := d.packed.Peek(segment.BatchHeaderSize) // A message from before Kafka 0.11 may be shorter.
	b, err := segment.ParseBatch(header)
	if err != nil {
		return cmp.Or(d.source.err, err)
	}
	if header[segment.MagicAt] < currentMagic {
		err = d.decodeMessage(source, visit)
	} else {
		err = d.decodeBatch(b, header, visit)
	}
	switch {
	case err == nil:
		return nil
	case d.source.err != nil:
		return d.source.err
	case needsLargerWindow(err):
		return fmt.Errorf("the batch at offset %d: %w than %d MiB", b.FirstOffset, ErrWindow, d.Window()>>20)
	}
	return fmt.Errorf("%w: the batch at offset %d: %w", segment.ErrCorrupt, b.FirstOffset, unexpected(err))
}

// open makes d.packed read source from its start.
func (d *Decoder) open(source Source) {
	if d.packed == nil {
		d.packed = bufio.NewReaderSize(nil, bufferSize)
		d.unpacked = bufio.NewReaderSize(nil, bufferSize)
	}
	d.source = sourceReader{Reader: source.Open()}
	d.packed.Reset(&d.source)
}

// unpack returns the rest of d.packed, unpacked.
func (d *Decoder) unpack(codec int) (*bufio.Reader, error) {
	if codec == codecNone {
		return d.packed, nil
	}
	unpacked, err := d.codecs.open(codec, d.packed, d.Window())
	if err != nil {
		return nil, err
	}
	d.unpacked.Reset(unpacked)
	return d.unpacked, nil
}

// A sourceReader remembers its failure, which a codec may hide in one of its own.
type sourceReader struct {
	io.Reader
	err error
}

func (s *sourceReader) Read(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.Reader.Read(p)
	if err != io.EOF { // A failure may wrap io.EOF, so errors.Is would not do.
		s.err = err
	}
	return n, err
}

// unexpected is for the error of a read that must not meet the end.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
