package batch

import (
	"bytes"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

var packers = map[int]kgo.CompressionCodec{
	codecGzip: kgo.GzipCompression(), codecSnappy: kgo.SnappyCompression(), codecLZ4: kgo.Lz4Compression(), codecZstd: kgo.ZstdCompression(),
}

func everyRecord(Record) bool { return true }

// Count returns how many records of a whole batch match. A transaction marker never does.
func (d *Decoder) Count(data []byte, matches func(Record) bool) (count int64, _ error) {
	b, err := segment.ParseBatch(data)
	if err != nil || b.Control {
		return 0, err
	}
	err = d.Records(Bytes(data), everyRecord, func(r Record) bool {
		if matches(r) {
			count++
		}
		return true
	})
	return count, err
}

// Without returns a whole batch without the records that match, or nil if none is left. The others keep their offsets, times,
// headers and producer, and the batch its codec. It ends with its last record, as kafka-go stops at a compressed one that does not.
func (d *Decoder) Without(data []byte, matches func(Record) bool) ([]byte, error) {
	b, err := headerOf(data)
	if err != nil {
		return nil, err
	}
	isOld := data[segment.MagicAt] < currentMagic
	// With LogAppendTime, the batch's greatest timestamp counts for all of its records, whose own times stay as they are.
	var original kmsg.RecordBatch
	hasBrokersTime := !isOld && b.Attributes&segment.LogAppendTimeBit != 0
	if hasBrokersTime {
		_ = original.ReadFrom(data) // It has just been read.
		original.Attributes &^= segment.LogAppendTimeBit
		data = Encode(original)
	}
	err = d.Records(Bytes(data), everyRecord, func(r Record) bool {
		if !matches(r) {
			addRecord(&b, r, isOld)
		}
		return true
	})
	if err != nil || b.NumRecords == 0 {
		return nil, err
	}
	if hasBrokersTime {
		b.MaxTimestamp = original.MaxTimestamp
	}
	if packer, isPacked := packers[int(b.Attributes&segment.CodecBits)]; isPacked {
		compressor, err := kgo.DefaultCompressor(packer)
		if err != nil {
			return nil, err
		}
		packed, codec := compressor.Compress(new(bytes.Buffer), b.Records)
		if codec < 0 {
			return nil, errors.New("the records that are left cannot be compressed again")
		}
		b.Records = packed
	}
	return Encode(b), nil
}

// headerOf returns a batch like that in data, with no records. A message from before Kafka 0.11 gets one of the current format.
func headerOf(data []byte) (b kmsg.RecordBatch, err error) {
	if data[segment.MagicAt] < currentMagic {
		b = covering(0, 0)
		b.Attributes = int16(data[segment.MagicAt+1] & (segment.CodecBits | segment.LogAppendTimeBit))
		return b, nil
	}
	err = b.ReadFrom(data)
	b.Records = nil
	b.NumRecords = 0
	b.MaxTimestamp = -1
	return b, err
}

// addRecord appends r to b, unpacked. With beginsAtFirst, the batch takes its first offset and time from its first record.
func addRecord(b *kmsg.RecordBatch, r Record, beginsAtFirst bool) {
	if beginsAtFirst && b.NumRecords == 0 {
		b.FirstOffset = r.Offset
		b.FirstTimestamp = r.Timestamp
	}
	b.NumRecords++
	b.LastOffsetDelta = int32(r.Offset - b.FirstOffset)
	b.MaxTimestamp = max(b.MaxTimestamp, r.Timestamp)
	b.Records = AppendRecord(b.Records, kmsg.Record{
		TimestampDelta64: r.Timestamp - b.FirstTimestamp, OffsetDelta: b.LastOffsetDelta, Key: r.Key, Value: r.Value, Headers: r.Headers,
	})
}
