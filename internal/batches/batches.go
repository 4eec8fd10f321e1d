// Package batches writes the record batches that tierd puts in the place of records that it lacks.
package batches

import (
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// MaxSpan is the most offsets that one batch, or one segment, can cover.
const MaxSpan = math.MaxInt32

// Encode sets the length, the magic and the CRC of b.
func Encode(b kmsg.RecordBatch) []byte {
	b.Magic, b.Length = 2, int32(segment.BatchHeaderSize-12+len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// Empty moves a client past offsets that hold no records, as the log cleaner's
// empty batches do. It covers MaxSpan of them at most.
func Empty(first, last int64) []byte {
	return Encode(kmsg.RecordBatch{
		FirstOffset: first, PartitionLeaderEpoch: -1, LastOffsetDelta: int32(min(last-first, MaxSpan-1)),
		FirstTimestamp: -1, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	})
}
