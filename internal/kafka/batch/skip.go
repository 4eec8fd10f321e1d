package batch

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// Where offsets hold no records and no record can be sent after them, a reader
// must still get past them. A batch with no records would do for most clients,
// but segmentio/kafka-go goes back to offset 1 after it. So readers get Skip or Marker.

// Skip returns a batch that covers the offsets from first to last, but MaxSpan at most. Its only record lies
// before first, so no client delivers it. Compaction leaves such batches too.
//
// It moves sarama on by only one offset.
func Skip(first, last int64) []byte {
	b := covering(first, last)
	b.FirstOffset--
	b.LastOffsetDelta++
	return withMarker(b, kmsg.ControlRecordKeyTypeCommit)
}

// TransactionMarker returns a transaction marker at offset, of no producer. It moves every client past
// that offset, but kafka-go delivers it as a record, as it does any transaction marker.
func TransactionMarker(offset int64) []byte {
	return withMarker(covering(offset, offset), kmsg.ControlRecordKeyTypeCommit)
}

// AbortMarker returns a transaction marker that stands in for a lost one.
func AbortMarker(producer, offset int64, leaderEpoch int32) []byte {
	b := covering(offset, offset)
	b.ProducerID = producer
	b.ProducerEpoch = 0
	b.PartitionLeaderEpoch = leaderEpoch
	b.Attributes = transactionalBit
	return withMarker(b, kmsg.ControlRecordKeyTypeAbort)
}

func withMarker(b kmsg.RecordBatch, outcome kmsg.ControlRecordKeyType) []byte {
	key := kmsg.ControlRecordKey{Type: outcome}
	value := kmsg.EndTxnMarker{}
	marker := kmsg.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
	b.Attributes |= segment.ControlBit
	b.NumRecords = 1
	b.Records = AppendRecord(nil, marker)
	return Encode(b)
}
