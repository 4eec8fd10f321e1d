package plugin

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// maxRead is the most bytes that one read asks for.
	maxRead = 1 << 20
	// readBufferSize is larger, because a reply is read in whole blocks.
	readBufferSize = maxRead + 3*rsm.BlockSize
)

func (c storageCall) readIndex(ctx context.Context) (net.Buffers, error) {
	kind := segment.Index(c.request.Int8())
	if c.request.done() != nil || kind > segment.TransactionIndex {
		return nil, errMalformed
	}
	if c.hasOurMetadata() {
		if index, ok := c.metadata.lookups.index(c.segment.ID, kind); ok {
			return net.Buffers{index}, nil
		}
	}
	index, err := c.reader.WholeIndex(ctx, c.segment, kind)
	if kind == segment.TransactionIndex {
		index = segment.WithSafeStableOffsets(index)
	}
	return net.Buffers{index}, err
}

// readLog answers with where the segment's log ends, and then with a part of that log. The part is
// a list of the places of its blocks in the cache where the shim accepts that, or else its bytes.
func (c storageCall) readLog(ctx context.Context, buf []byte) (net.Buffers, error) {
	position := int64(c.request.Int32())
	want := int(c.request.Int32())
	acceptsPlaces := c.request.Bool()
	if c.request.done() != nil || want > maxRead {
		return nil, errMalformed
	}
	if c.segment.IsFiller() {
		return c.readFiller(ctx, position), nil
	}
	opened, err := c.reader.Open(ctx, c.segment)
	if err != nil {
		return nil, err
	}
	end := opened.End
	if c.hasOurMetadata() {
		validSize, err := c.metadata.undone.validSize(ctx, c.reader, c.segment)
		if err != nil {
			return nil, err
		}
		end = min(end, validSize)
	}
	var places []chunkcache.Place
	if acceptsPlaces {
		places, err = c.reader.Locate(ctx, opened, position)
		if err != nil {
			return nil, err
		}
	}
	header := readReplyHeader(end, position, places)
	if places != nil {
		return net.Buffers{header}, nil
	}
	data, err := c.reader.Read(ctx, buf, c.segment, position, want)
	return net.Buffers{header, data}, err
}

// readReplyHeader encodes all of a read's reply but the log's bytes. The places are
// those of consecutive blocks, from the block that holds position on.
func readReplyHeader(end, position int64, places []chunkcache.Place) []byte {
	b := kbin.AppendInt32(nil, int32(end))
	b = kbin.AppendArrayLen(b, len(places))
	for i, p := range places {
		block := position/rsm.BlockSize + int64(i)
		b = kbin.AppendBytes(b, []byte(p.Path))
		b = kbin.AppendInt32(b, int32(block*rsm.BlockSize))
		b = kbin.AppendInt32(b, int32(p.Offset))
		b = kbin.AppendInt32(b, int32(p.Size))
		b = kbin.AppendInt32(b, int32(p.CRCOffset))
		b = kbin.AppendBytes(b, p.Salt)
	}
	return b
}
