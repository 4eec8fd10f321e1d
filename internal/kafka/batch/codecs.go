package batch

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// These are the values of a batch's [segment.CodecBits].
const (
	codecNone = iota
	codecGzip
	codecSnappy
	codecLZ4
	codecZstd
)

// codecs unpack one batch at a time, and keep their memory for the next of the same codec.
type codecs struct {
	current int
	gzip    *gzip.Reader
	snappy  snappyReader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
}

// open returns the unpacked bytes of packed. If they need more memory than window, it or a read fails with [ErrWindow].
func (c *codecs) open(codec int, packed *bufio.Reader, window int64) (_ io.Reader, err error) {
	if codec != c.current {
		*c = codecs{current: codec} // None of them has a goroutine to stop.
	}
	switch codec {
	case codecGzip:
		if c.gzip == nil {
			c.gzip = new(gzip.Reader)
		}
		return c.gzip, c.gzip.Reset(packed)
	case codecSnappy:
		return &c.snappy, c.snappy.reset(packed, window)
	case codecLZ4:
		if lz4Memory(packed) > window {
			return nil, ErrWindow
		}
		if c.lz4 == nil {
			c.lz4 = lz4.NewReader(nil)
		}
		c.lz4.Reset(packed)
		return c.lz4, nil
	case codecZstd:
		if c.zstd == nil {
			c.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(window)))
			if err != nil {
				return nil, err
			}
		}
		return c.zstd, c.zstd.Reset(packed)
	}
	return nil, fmt.Errorf("it has the unknown codec %d", codec)
}

// lz4Memory returns the size of a packed and an unpacked block of the frame that packed begins with.
func lz4Memory(packed *bufio.Reader) int64 {
	const blockSizeAt = 5
	header, err := packed.Peek(blockSizeAt + 1)
	if err != nil {
		return 0 // The failure comes again with the next read.
	}
	code := (header[blockSizeAt] >> 4) & 7 // The codes 4 to 7 stand for 64 KiB to 4 MiB.
	return 2 << (8 + 2*code)
}

// needsLargerWindow reports whether a codec's error means that.
func needsLargerWindow(err error) bool {
	return errors.Is(err, ErrWindow) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)
}
