package fake

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// BatchSize is the size of each batch of a [Segment]. Each holds one offset.
const BatchSize = 50_000

// Partition is the one that a [Segment] belongs to.
var Partition = segment.Partition{TopicID: segment.UUID{0xfb, 1}, Topic: "orders", Index: 3}

// A Segment is a closed segment on a broker's disk.
type Segment struct {
	segment.Metadata
	Source rsm.Source
	Log    []byte
}

// NewSegment writes the files of a segment with the offsets from start to end.
// Its content and its id depend only on those.
func NewSegment(t testing.TB, start, end int64) Segment {
	t.Helper()
	return SegmentOfBatches(t, start, end, BatchSize)
}

// SegmentOfBatches is [NewSegment] with batches of another size.
func SegmentOfBatches(t testing.TB, start, end int64, batchSize int) Segment {
	t.Helper()
	be := binary.BigEndian
	s := Segment{Metadata: segment.Metadata{
		ID:          segment.ID{Partition: Partition, UUID: segment.UUID(be.AppendUint64(be.AppendUint64(nil, uint64(start)), uint64(end)))},
		StartOffset: start, EndOffset: end, MaxTimestamp: 1000 + end, EventTime: 5000, BrokerID: 1,
		Epochs: []segment.Epoch{{Epoch: 0, Start: start}},
	}}
	var offsets []byte
	for offset := start; offset <= end; offset++ {
		batch := kmsg.RecordBatch{
			FirstOffset: offset, Length: int32(batchSize - 12), Magic: 2, FirstTimestamp: 1000 + offset, MaxTimestamp: 1000 + offset,
			NumRecords: 1, Records: Noise(byte(offset), batchSize-segment.BatchHeaderSize),
		}
		data := batch.AppendTo(nil)
		be.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
		offsets = be.AppendUint32(be.AppendUint32(offsets, uint32(offset-start)), uint32(len(s.Log)))
		s.Log = append(s.Log, data...)
	}
	s.Size = int64(len(s.Log))

	dir := t.TempDir()
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	aborted := be.AppendUint64(be.AppendUint64(make([]byte, 10), uint64(start)), uint64(end))
	s.Source = rsm.Source{
		Log: write("log", s.Log), OffsetIndex: write("index", offsets),
		TimeIndex:        write("timeindex", be.AppendUint32(be.AppendUint64(nil, uint64(s.MaxTimestamp)), uint32(end-start))),
		ProducerSnapshot: write("snapshot", []byte{0, 1, 0x48, 0x67, 0x4b, 0xc7, 0, 0, 0, 0}), // It has no producers.
		TransactionIndex: write("txnindex", be.AppendUint64(aborted, uint64(end))),
		LeaderEpochs:     []byte("0\n1\n0 0\n"), ClusterID: "cluster",
	}
	return s
}

// NewTimedSegment is NewSegment with records that can be decoded: one batch of one record for each timestamp.
func NewTimedSegment(t testing.TB, start int64, epoch int32, timestamps ...int64) Segment {
	s := NewSegment(t, start, start+int64(len(timestamps))-1)
	s.Log = nil
	for i, timestamp := range timestamps {
		s.Log = append(s.Log, batch.Encode(kmsg.RecordBatch{
			FirstOffset: start + int64(i), PartitionLeaderEpoch: epoch, FirstTimestamp: timestamp, MaxTimestamp: timestamp,
			NumRecords: 1, Records: batch.AppendRecord(nil, kmsg.Record{}),
		})...)
	}
	s.Size = int64(len(s.Log))
	s.MaxTimestamp = slices.Max(timestamps)
	s.Epochs[0].Epoch = epoch
	timeIndex := binary.BigEndian.AppendUint64(nil, uint64(s.MaxTimestamp))
	timeIndex = binary.BigEndian.AppendUint32(timeIndex, uint32(slices.Index(timestamps, s.MaxTimestamp)))
	files := map[string][]byte{s.Source.Log: s.Log, s.Source.OffsetIndex: nil, s.Source.TimeIndex: timeIndex}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// Upload stores s in bucket.
func (s Segment) Upload(ctx context.Context, bucket *rsm.Bucket) error {
	c, err := rsm.NewCopy(s.Metadata, s.Source)
	if err != nil {
		return err
	}
	_, err = bucket.Upload(ctx, c)
	return err
}
