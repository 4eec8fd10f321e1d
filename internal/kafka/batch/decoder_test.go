package batch_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

func all(batch.Record) bool { return true }

func TestTimesTakeNoMoreThanTheStatedMemory(t *testing.T) {
	for codec := range fake.Codecs {
		for _, c := range []struct{ count, valueSize int }{{1, 500_000}, {1, 5_000_000}, {1000, 5000}} {
			data := fake.ZerosBatch(t, codec, c.count, c.valueSize)
			var d batch.Decoder
			var count int64
			var err error
			allocated := fake.Allocated(func() {
				err = d.Times(batch.Bytes(data), func(r batch.Record) bool {
					count++
					return r.Offset == count-1 && r.Timestamp == count-1
				})
			})
			if err != nil || count != int64(c.count) || allocated > d.Memory() {
				t.Errorf("%s, %+v: %d records in %d bytes, %v", codec, c, count, allocated, err)
			}
		}
	}
}

// repetitive returns bytes that repeat earlier ones, at all distances up to 70,000.
func repetitive(random *rand.Rand, size int) []byte {
	data := []byte{1}
	for len(data) < size {
		data = append(data, fake.Noise(byte(random.Int()), random.IntN(1<<random.IntN(10)))...)
		distance := 1 + random.IntN(min(len(data), 70_000, 1<<random.IntN(18)))
		for range random.IntN(200) {
			data = append(data, data[len(data)-distance])
		}
	}
	return data
}

func batchOf(t *testing.T, codec string, values ...[]byte) kmsg.RecordBatch {
	var records []byte
	for i, value := range values {
		records = batch.AppendRecord(records, kmsg.Record{OffsetDelta: int32(i), Value: value})
	}
	return kmsg.RecordBatch{Attributes: fake.Codecs[codec], NumRecords: int32(len(values)), Records: fake.Pack(t, codec, records)}
}

func expectValues(t *testing.T, what string, d *batch.Decoder, b kmsg.RecordBatch, want [][]byte) {
	t.Helper()
	var got [][]byte
	err := d.Records(batch.Bytes(batch.Encode(b)), all, func(r batch.Record) bool {
		got = append(got, r.Value)
		return true
	})
	if err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
		t.Errorf("%s: got %d records, which are not the %d that were packed: %v", what, len(got), len(want), err)
	}
}

func TestOneDecoderReadsEveryCodec(t *testing.T) {
	values := slices.Collect(slices.Chunk(repetitive(rand.New(rand.NewPCG(1, 2)), 200_000), 30_000))
	var d batch.Decoder
	for codec := range fake.Codecs {
		for _, values := range [][][]byte{values, values[:1]} {
			expectValues(t, codec, &d, batchOf(t, codec, values...), values)
		}
	}
	// This is longer than the window, and than the first step by which a record's memory grows.
	long := [][]byte{slices.Repeat(values[0], 80)}
	expectValues(t, "a long snappy block", &d, batchOf(t, "snappy", long...), long)
}

func TestTheWindowGrowsInTheMiddleOfABatch(t *testing.T) {
	far := fake.Noise(1, 100)
	values := [][]byte{far, make([]byte, 3<<20), far}
	b := batchOf(t, "none", values...)
	// The snappy block is one literal, and then the last 50 bytes as a copy from the first record.
	const literal4, copy4, copied = 63 << 2, 3, 50
	literal := b.Records[:len(b.Records)-copied]
	distance := bytes.LastIndex(b.Records, far) - bytes.Index(b.Records, far)
	block := append(binary.AppendUvarint(nil, uint64(len(b.Records))), literal4)
	block = append(binary.LittleEndian.AppendUint32(block, uint32(len(literal)-1)), literal...)
	block = binary.LittleEndian.AppendUint32(append(block, (copied-1)<<2|copy4), uint32(distance))
	b.Attributes, b.Records = fake.Codecs["snappy"], block

	var d batch.Decoder
	if err := d.Times(batch.Bytes(batch.Encode(b)), all); !errors.Is(err, batch.ErrWindow) || errors.Is(err, segment.ErrCorrupt) {
		t.Errorf("with the first window, got %v", err)
	}
	expectValues(t, "snappy", &d, b, values)
}

func TestAFalseLengthTakesLittleMemory(t *testing.T) {
	claim := append(binary.AppendVarint(nil, 2_000_000_000), make([]byte, 100)...)
	for name, b := range map[string]kmsg.RecordBatch{
		"of a record":       {NumRecords: 1, Records: claim},
		"of a snappy block": {NumRecords: 1, Attributes: fake.Codecs["snappy"], Records: binary.AppendUvarint(nil, 2_000_000_000)},
	} {
		var err error
		allocated := fake.Allocated(func() { _, err = batch.Records(batch.Encode(b)) })
		if !errors.Is(err, segment.ErrCorrupt) || allocated > 4<<20 {
			t.Errorf("%s: it takes %d bytes: %v", name, allocated, err)
		}
	}
}

func TestDamagedSnappyIsReadAsTheLibraryDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	sound := batchOf(t, "snappy", repetitive(random, 1000))
	refused := 0
	for range 300 {
		b := sound
		b.Records = slices.Clone(sound.Records)
		b.Records[random.IntN(len(b.Records))] = byte(random.Int())
		got, err := batch.Records(batch.Encode(b))
		if err != nil {
			refused++
			if !errors.Is(err, segment.ErrCorrupt) {
				t.Fatal(err)
			}
			continue
		}
		unpacked, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CodecSnappy)
		if err == nil && !bytes.Contains(unpacked, got[0].Value) {
			t.Fatalf("%x unpacks to other bytes", b.Records)
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

// A failingSource gives some bytes, and then fails.
type failingSource struct {
	data []byte
	err  error
}

func (s failingSource) Open() io.Reader {
	return io.MultiReader(bytes.NewReader(s.data), iotest.ErrReader(s.err))
}

func TestAFailedReadIsNotDamage(t *testing.T) {
	failure := fmt.Errorf("the store hung up: %w", io.EOF)
	for codec := range fake.Codecs {
		data := batch.Encode(batchOf(t, codec, fake.Noise(1, 1000)))
		for _, size := range []int{0, 30, segment.BatchHeaderSize, 500} {
			err := new(batch.Decoder).Times(failingSource{data[:size], failure}, all)
			if !errors.Is(err, failure) || errors.Is(err, segment.ErrCorrupt) {
				t.Errorf("%s, after %d bytes: got %v", codec, size, err)
			}
		}
	}
}

// message encodes the formats from before Kafka 0.11.
func message(magic, attributes int8, offset, timestamp int64, key, value []byte) []byte {
	body := []byte{byte(magic), byte(attributes)}
	if magic == 1 {
		body = kbin.AppendInt64(body, timestamp)
	}
	body = kbin.AppendNullableBytes(kbin.AppendNullableBytes(body, key), value)
	header := kbin.AppendInt32(kbin.AppendInt64(nil, offset), int32(4+len(body)))
	return append(kbin.AppendUint32(header, crc32.ChecksumIEEE(body)), body...)
}

func TestMessagesFromBeforeKafka011(t *testing.T) {
	wrapped := func(magic int8, codec string, attributes int8, first int64) []byte {
		inner := slices.Concat(message(magic, 0, first, 5, []byte("k"), []byte("a")), message(magic, 0, first+2, 7, nil, []byte("b")))
		return message(magic, attributes|int8(fake.Codecs[codec]), 42, 9, nil, fake.Pack(t, codec, inner))
	}
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"magic 0":         {message(0, 0, 42, 0, nil, nil), "42 at -1: =; "},
		"magic 1":         {message(1, 0, 42, 5, []byte("k"), []byte("a")), "42 at 5: k=a; "},
		"magic 0, gzip":   {wrapped(0, "gzip", 0, 40), "40 at -1: k=a; 42 at -1: =b; "},
		"magic 1, snappy": {wrapped(1, "framed snappy", 0, 0), "40 at 5: k=a; 42 at 7: =b; "},
		"log append time": {wrapped(1, "lz4", segment.LogAppendTimeBit, 0), "40 at 9: k=a; 42 at 9: =b; "},
	} {
		records, err := batch.Records(c.data)
		var got string
		for _, r := range records {
			got += fmt.Sprintf("%d at %d: %s=%s; ", r.Offset, r.Timestamp, r.Key, r.Value)
		}
		if got != c.want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
