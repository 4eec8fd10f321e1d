package fake

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

// Codecs has the attribute bits of each way to pack records. Java's producer frames its snappy blocks, and others do not.
var Codecs = map[string]int16{"none": 0, "gzip": 1, "snappy": 2, "framed snappy": 2, "lz4": 3, "zstd": 4}

// Pack compresses data with one of [Codecs].
func Pack(t testing.TB, codec string, data []byte) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser
	var err error
	switch codec {
	case "none":
		return data
	case "snappy":
		return s2.EncodeSnappy(nil, data)
	case "framed snappy":
		framed := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
		for piece := range slices.Chunk(data, 32<<10) {
			block := s2.EncodeSnappy(nil, piece)
			framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
		}
		return framed
	case "gzip":
		w, err = gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	case "lz4":
		writer := lz4.NewWriter(&packed)
		w, err = writer, writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	case "zstd":
		w, err = zstd.NewWriter(&packed, zstd.WithWindowSize(2<<20), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	}
	if err == nil {
		_, err = w.Write(data)
	}
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

// ZerosBatch returns a batch from offset 0 whose values are all zeros. Each record's timestamp is its offset.
func ZerosBatch(t testing.TB, codec string, count, valueSize int) []byte {
	value := make([]byte, valueSize)
	records := make([]byte, 0, count*(valueSize+32))
	for i := range count {
		records = batch.AppendRecord(records, kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(i), Value: value})
	}
	return batch.Encode(kmsg.RecordBatch{
		Attributes: Codecs[codec], LastOffsetDelta: int32(count - 1), MaxTimestamp: int64(count - 1),
		NumRecords: int32(count), Records: Pack(t, codec, records),
	})
}

// NewSegmentOf is [NewSegment] with the given batches. Its offset index and its time index are empty.
func NewSegmentOf(t testing.TB, batches ...[]byte) Segment {
	s := NewSegment(t, 0, 0)
	s.MaxTimestamp = -1
	for _, data := range batches {
		b, err := segment.ParseBatch(data)
		if err != nil {
			t.Fatal(err)
		}
		s.EndOffset = b.LastOffset
		s.MaxTimestamp = max(s.MaxTimestamp, b.MaxTimestamp)
	}
	s.Log = slices.Concat(batches...)
	s.Size = int64(len(s.Log))
	for path, content := range map[string][]byte{s.Source.Log: s.Log, s.Source.OffsetIndex: nil, s.Source.TimeIndex: nil} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return s
}
