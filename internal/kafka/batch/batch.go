// Package batch decodes record batches, and writes those that tierd puts in the place of records that it lacks.
package batch

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// MaxSpan is the most offsets that one batch, or one segment, can cover.
const MaxSpan = math.MaxInt32

// These are positions in a batch's header. The length counts the bytes from lengthEnd on, and the CRC covers those from crcEnd on.
const (
	lengthEnd = 12
	crcAt     = 17
	crcEnd    = 21
)

// currentMagic is the version of the format since Kafka 0.11.
const currentMagic = 2

// Encode returns the bytes of b, with the right length, magic and CRC.
func Encode(b kmsg.RecordBatch) []byte {
	b.Magic = currentMagic
	b.Length = int32(segment.BatchHeaderSize - lengthEnd + len(b.Records))
	data := b.AppendTo(nil)
	setCRC(data)
	return data
}

// AppendRecord sets the length of r, and adds it to the records of a batch.
func AppendRecord(records []byte, r kmsg.Record) []byte {
	r.Length = 0
	r.Length = int32(len(r.AppendTo(nil)) - 1) // The length of 0 has taken one byte.
	return r.AppendTo(records)
}

// Empty returns the batch that a filler stores for the offsets from first to last, which hold no
// records. It covers MaxSpan of them at most. No client gets it.
func Empty(first, last int64) []byte { return Encode(covering(first, last)) }

func covering(first, last int64) kmsg.RecordBatch {
	return kmsg.RecordBatch{
		FirstOffset: first, PartitionLeaderEpoch: -1, LastOffsetDelta: int32(min(last-first, MaxSpan-1)),
		FirstTimestamp: -1, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
}

// Within returns as many whole batches of data as fit the limit. With atLeastOne, the first need not fit.
func Within(data []byte, limit int, atLeastOne bool) []byte {
	if len(data) <= limit {
		return data
	}
	end := 0
	for {
		b, err := segment.ParseBatch(data[end:])
		next := end + int(b.Size)
		isWhole := err == nil && next <= len(data)
		fits := next <= limit || (atLeastOne && end == 0)
		if !isWhole || !fits {
			return data[:end]
		}
		end = next
	}
}
