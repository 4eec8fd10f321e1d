package gateway

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// readPartition answers for one partition from the bucket.
// As a broker does, it goes on past offsets that hold no records.
func (s *server) readPartition(ctx context.Context, req *kmsg.FetchRequest, f *partitionFetch, x *exchange) error {
	if err := s.locate(ctx, f); err != nil {
		return err
	}
	log := f.log
	if log == nil { // The answer has its error code.
		return nil
	}
	if log.Compacted {
		return fmt.Errorf("%s: %w", log.Partition, admin.ErrCompacted)
	}
	offset := f.request.FetchOffset
	end := log.storedEnd(req.IsolationLevel)
	if offset >= end {
		return nil
	}
	if f.hasNoShare() {
		f.outcome = noRoom
		return nil
	}
	for _, span := range log.spansFrom(offset) {
		span.First = max(span.First, offset)
		span.Last = min(span.Last, end-1)
		if span.First > span.Last {
			break
		}
		if span.Segment == nil && !span.Lost {
			return fmt.Errorf("offsets %d to %d of %s are not in the bucket, and no daemon has recorded them as lost yet; "+
				"if that lasts, run `tierd verify`", span.First, span.Last, log.Partition)
		}
		if span.Segment == nil || span.Segment.IsFiller() {
			continue
		}
		err := s.readSpan(ctx, req, f, span, x)
		if err != nil || f.outcome != noneStored {
			return err
		}
	}
	f.outcome = noneStored
	return nil
}

// locate sets f.log and the offsets in the answer, or else the answer's error code.
func (s *server) locate(ctx context.Context, f *partitionFetch) error {
	f.log = nil
	log, err := s.snapshotFor(ctx, f)
	if err != nil {
		return err
	}
	offset := f.request.FetchOffset
	switch {
	case log == nil:
		f.fail(kerr.OffsetOutOfRange.Code)
	case log.covers(offset):
		f.log = log
		f.answer.HighWatermark = log.Local.End
		f.answer.LastStableOffset = log.Local.Stable
		f.answer.LogStartOffset, _ = log.earliest()
	case log.Local.Start <= offset && offset <= log.Local.End:
		// The leader has the offset, so the broker that answered is no longer the leader.
		f.fail(kerr.NotLeaderForPartition.Code)
	default:
		f.fail(kerr.OffsetOutOfRange.Code)
	}
	return nil
}

// readSpan sets the outcome of f, which is noneStored if span has no batch.
func (s *server) readSpan(ctx context.Context, req *kmsg.FetchRequest, f *partitionFetch, span segment.Span, x *exchange) error {
	result := noneStored
	var records []byte
	lastOffset := int64(-1)
	var loadErr error
	_, err := s.Reader.Scan(ctx, *span.Segment, span.First, func(b fetch.Batch) bool {
		if b.FirstOffset > span.Last {
			return false
		}
		isFirst := result != served
		size := int(b.Size)
		fits := len(records)+size <= f.limit || (isFirst && f.atLeastOne)
		if !fits {
			if isFirst {
				x.noteStoreWorks()
				result = noRoom
			}
			return false
		}
		isLarge := size > max(f.limit, commonBatch)
		if isLarge && !x.useExtra(bufferSize(size)) {
			x.missLargeBatch(f.key, x.delayAfterRefusal())
			result = unanswered
			return false
		}
		if isFirst {
			records = x.keep(takeBuffer(max(f.limit, size)))
		}
		records, loadErr = b.AppendTo(records)
		if loadErr != nil {
			if isLarge {
				x.missLargeBatch(f.key, s.delayAfterLoad(x))
			}
			return false
		}
		result = served
		lastOffset = b.LastOffset
		return true
	})
	err = cmp.Or(err, loadErr)
	if result != served {
		f.outcome = result
		if err != nil {
			f.outcome = unanswered
		}
		return err
	}
	// From here on err is ignored: what came before a failure is sent, and the next fetch meets the failure.
	if req.IsolationLevel == readCommitted {
		aborted, err := s.abortedIn(ctx, f.log, *span.Segment, segment.Range{First: span.First, Last: lastOffset})
		if err != nil {
			f.outcome = unanswered
			return err
		}
		f.answer.AbortedTransactions = aborted
	}
	f.outcome = served
	f.answer.RecordBatches = records
	x.noteStoreWorks()
	x.forgetLargeBatch(f.key)
	s.Report(readWork, nil)
	return nil
}

// abortedIn returns the aborted transactions that overlap some offsets of m.
// One that ended before those offsets would make the client drop its producer's next transaction.
func (s *server) abortedIn(
	ctx context.Context, log *logSnapshot, m segment.Metadata, offsets segment.Range,
) ([]kmsg.FetchResponseTopicPartitionAbortedTransaction, error) {
	later := segment.SegmentsOf(log.spansFrom(m.EndOffset + 1))
	aborted, _, err := s.Reader.AbortedIn(ctx, m, offsets, later)
	overlapping := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	for _, a := range aborted {
		overlapping = append(overlapping, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.Producer, FirstOffset: a.First})
	}
	return overlapping, err
}
