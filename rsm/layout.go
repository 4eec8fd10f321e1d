package rsm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/tierd/tierd/segment"
)

// chunkIndexJSON says where each chunk of a log is stored.
type chunkIndexJSON struct {
	Type                      string `json:"type"`
	OriginalChunkSize         int64  `json:"originalChunkSize"`
	OriginalFileSize          int64  `json:"originalFileSize"`
	TransformedChunkSize      *int64 `json:"transformedChunkSize,omitempty"`      // if fixed
	FinalTransformedChunkSize *int64 `json:"finalTransformedChunkSize,omitempty"` // if fixed
	TransformedChunks         []byte `json:"transformedChunks,omitempty"`         // if variable
}

// maxChunks bounds the memory of a layout: a log of 2 GiB in the smallest chunks.
const maxChunks = 1 << 31 / MinChunkSize

// A layout is a chunk index, decoded.
type layout struct {
	chunk, size int64   // in the log
	overhead    int64   // of each stored chunk, if it is not compressed
	starts      []int64 // if it is: of each stored chunk, and then the end
}

// storedAt maps the start of a chunk, or the end of the log, to the object.
func (l layout) storedAt(position int64) int64 {
	chunks := (position + l.chunk - 1) / l.chunk
	if l.starts != nil {
		return l.starts[chunks]
	}
	return position + chunks*l.overhead
}

// newChunkIndex takes the stored sizes only of compressed chunks.
func newChunkIndex(c codec, chunk, size int64, stored []int64) chunkIndexJSON {
	j := chunkIndexJSON{Type: "fixed", OriginalChunkSize: chunk, OriginalFileSize: size}
	if c.zstd != nil {
		j.Type, j.TransformedChunks = "variable", c.zstd.EncodeAll(packSizes(stored), nil)
		return j
	}
	var overhead int64
	if c.aead != nil && size > 0 {
		overhead = sealOverhead
	}
	j.TransformedChunkSize = new(chunk + overhead)
	j.FinalTransformedChunkSize = new(size - max(0, size-1)/chunk*chunk + overhead)
	return j
}

// packSizes writes a count; if there are several, the least but for the last,
// a width, and each but the last less that least; and the last in full.
func packSizes(sizes []int64) []byte {
	be := binary.BigEndian
	data := be.AppendUint32(nil, uint32(len(sizes)))
	if len(sizes) == 0 {
		return data
	}
	if rest := sizes[:len(sizes)-1]; len(rest) > 0 {
		base := slices.Min(rest)
		width := max(1, (bits.Len64(uint64(slices.Max(rest)-base))+7)/8)
		data = append(be.AppendUint32(data, uint32(base)), byte(width))
		for _, size := range rest {
			data = append(data, be.AppendUint32(nil, uint32(size-base))[4-width:]...)
		}
	}
	return be.AppendUint32(data, uint32(sizes[len(sizes)-1]))
}

var errSizes = fmt.Errorf("%w: the sizes of its chunks do not fit its log", segment.ErrCorrupt)

// unpackStarts reverses packSizes, for count chunks of at most most bytes.
func unpackStarts(data []byte, count, most int64) ([]int64, error) {
	take := func(n int) (value int64) {
		if len(data) < n {
			return -1
		}
		for _, b := range data[:n] {
			value = value<<8 | int64(b)
		}
		data = data[n:]
		return value
	}
	if take(4) != count {
		return nil, errSizes
	}
	var base, width int64
	if count > 1 {
		if base, width = take(4), take(1); width < 1 || width > 4 {
			return nil, errSizes
		}
	}
	starts := make([]int64, count+1)
	for i := range count {
		if i == count-1 {
			base, width = 0, 4
		}
		size := take(int(width))
		if size < 0 || base+size == 0 || base+size > most {
			return nil, errSizes
		}
		starts[i+1] = starts[i] + base + size
	}
	return starts, nil
}

func (j chunkIndexJSON) layout(z *compressor, compressed, encrypted bool) (l layout, err error) {
	l = layout{chunk: j.OriginalChunkSize, size: j.OriginalFileSize}
	if !compressed && !encrypted {
		return layout{chunk: defaultChunkSize, size: l.size}, nil // the object is the log
	}
	if l.chunk < 1 || l.chunk > MaxChunkSize || l.size/l.chunk > maxChunks {
		return l, fmt.Errorf("%w: chunks of %d bytes; tierd reads up to %d chunks of up to %d", errors.ErrUnsupported, l.chunk, maxChunks, MaxChunkSize)
	}
	if !compressed {
		l.overhead = sealOverhead
		return l, nil
	}
	count := (l.size + l.chunk - 1) / l.chunk
	packed, err := z.DecodeAll(j.TransformedChunks, make([]byte, 0, 16+4*count))
	if err != nil {
		return l, errSizes
	}
	l.starts, err = unpackStarts(packed, count, storedBound(l.chunk))
	return l, err
}

// storedBound is the most that a chunk can take when it is stored.
func storedBound(chunk int64) int64 { return chunk + chunk>>7 + 256 }
