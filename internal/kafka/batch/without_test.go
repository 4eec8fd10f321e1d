package batch_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

// expectWithout checks that only the records which do not match are left, as they were, and returns the header of their batch.
func expectWithout(t *testing.T, d *batch.Decoder, what string, data []byte, matches func(batch.Record) bool) (header kmsg.RecordBatch) {
	t.Helper()
	before, err := batch.Records(data)
	want := slices.DeleteFunc(slices.Clone(before), matches)
	count, countErr := d.Count(data, matches)
	original := bytes.Clone(data)
	left, withoutErr := d.Without(data, matches)
	if err := errors.Join(err, countErr, withoutErr); err != nil || count != int64(len(before)-len(want)) || !bytes.Equal(data, original) {
		t.Fatalf("%s: %d records match, or the original has changed: %v", what, count, err)
	}
	if len(want) == 0 {
		if left != nil {
			t.Errorf("%s: a batch with no records is left", what)
		}
		return header
	}
	got, err := batch.Records(left)
	_, checkErr := segment.NewChecker(segment.Metadata{EndOffset: before[len(before)-1].Offset}, 0).Write(left)
	if err := errors.Join(err, checkErr, header.ReadFrom(left)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: %+v are left, want %+v: %v", what, got, want, err)
	}
	newest := slices.MaxFunc(want, func(a, b batch.Record) int { return int(a.Timestamp - b.Timestamp) })
	if header.FirstOffset+int64(header.LastOffsetDelta) != want[len(want)-1].Offset || header.MaxTimestamp != newest.Timestamp {
		t.Errorf("%s: the header is %+v", what, header)
	}
	if _, err := kgo.DefaultDecompressor().Decompress(header.Records, kgo.CompressionCodecType(header.Attributes&segment.CodecBits)); err != nil {
		t.Errorf("%s: a client cannot unpack it: %v", what, err)
	}
	return header
}

func TestWithoutKeepsTheOtherRecordsAsTheyWere(t *testing.T) {
	var records []byte
	for _, r := range []kmsg.Record{
		{Key: []byte("a"), Value: []byte("first"), Headers: []kmsg.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Value: []byte{}}}},
		{OffsetDelta: 1, TimestampDelta64: 1 << 40, Key: []byte{}, Value: []byte{}},
		{OffsetDelta: 200, TimestampDelta64: -70},
	} {
		records = batch.AppendRecord(records, r)
	}
	const transactional, deleteHorizon = 16, 64
	var d batch.Decoder
	for codec, bits := range fake.Codecs {
		for _, attributes := range []int16{0, transactional | deleteHorizon, segment.LogAppendTimeBit} {
			b := kmsg.RecordBatch{
				FirstOffset: 1000, PartitionLeaderEpoch: 4, Attributes: bits | attributes, LastOffsetDelta: 200, FirstTimestamp: 5000,
				MaxTimestamp: 5000 + 1<<40, ProducerID: 77, ProducerEpoch: 3, FirstSequence: 12, NumRecords: 3, Records: fake.Pack(t, codec, records),
			}
			kept := func(b kmsg.RecordBatch) [7]any {
				return [...]any{b.FirstOffset, b.PartitionLeaderEpoch, b.Attributes, b.FirstTimestamp, b.ProducerID, b.ProducerEpoch, b.FirstSequence}
			}
			for _, erased := range [][]int64{{}, {1000}, {1001}, {1200}, {1000, 1001}, {1001, 1200}, {1000, 1001, 1200}} {
				what := fmt.Sprintf("%s, attributes %d, without %v", codec, attributes, erased)
				got := expectWithout(t, &d, what, batch.Encode(b), func(r batch.Record) bool { return slices.Contains(erased, r.Offset) })
				if len(erased) < 3 && kept(got) != kept(b) {
					t.Errorf("%s: the header has %v, want %v", what, kept(got), kept(b))
				}
			}
		}
	}
}

func TestWithoutTakesMessagesFromBeforeKafka011(t *testing.T) {
	var d batch.Decoder
	for _, codec := range []string{"gzip", "framed snappy", "lz4"} {
		for _, c := range []struct {
			magic, attributes int8
			first             int64
		}{{0, 0, 40}, {1, 0, 0}, {1, segment.LogAppendTimeBit, 0}} {
			var inner []byte
			for i, key := range []string{"a", "b", "c"} {
				inner = append(inner, message(c.magic, 0, c.first+int64(i), 7-int64(i), []byte(key), []byte("value"))...)
			}
			data := message(c.magic, c.attributes|int8(fake.Codecs[codec]), 42, 9, nil, fake.Pack(t, codec, inner))
			for _, erased := range []string{"a", "b", "c"} {
				what := fmt.Sprintf("%s, %+v, without %s", codec, c, erased)
				got := expectWithout(t, &d, what, data, func(r batch.Record) bool { return string(r.Key) == erased })
				if got.ProducerID != -1 || got.Attributes != int16(c.attributes)|fake.Codecs[codec] {
					t.Errorf("%s: the header is %+v", what, got)
				}
			}
		}
	}
	expectWithout(t, &d, "a single message", message(1, 0, 42, 5, []byte("a"), nil), all)
}

// A batch that cannot be read may hold a key, so it must not pass for one that has none.
func TestCountAndWithoutFailOnRecordsThatCannotBeRead(t *testing.T) {
	var d batch.Decoder
	none := func(batch.Record) bool { return false }
	for codec := range fake.Codecs {
		b := batchOf(t, codec, []byte("one"), []byte("two"))
		b.NumRecords++
		_, countErr := d.Count(batch.Encode(b), none)
		if left, err := d.Without(batch.Encode(b), none); countErr == nil || err == nil || left != nil {
			t.Errorf("%s: they gave %v and %v", codec, countErr, err)
		}
	}
}

func TestAnAbortMarkerEndsItsProducersTransaction(t *testing.T) {
	data := batch.AbortMarker(77, 1000, 4)
	b, err := segment.ParseBatch(data)
	_, checkErr := segment.NewChecker(segment.Metadata{StartOffset: 1000, EndOffset: 1000}, 0).Write(data)
	if err := errors.Join(err, checkErr); err != nil || !b.Control || !b.Transactional || b.Producer != 77 || b.LeaderEpoch != 4 {
		t.Errorf("the header is %+v: %v", b, err)
	}
	// The key is the version and the type, where 0 is an abort. The value is the version and the coordinator's epoch.
	records, err := batch.Records(data)
	if err != nil || len(records) != 1 || !bytes.Equal(records[0].Key, make([]byte, 4)) || !bytes.Equal(records[0].Value, make([]byte, 6)) {
		t.Errorf("the records are %+v: %v", records, err)
	}
	if count, err := new(batch.Decoder).Count(data, all); count != 0 || err != nil {
		t.Errorf("%d records of a marker match: %v", count, err)
	}
}
