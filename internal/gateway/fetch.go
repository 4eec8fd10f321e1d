package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/batches"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/segment"
)

const (
	readCommitted = 1
	// coldPatience is how long records that are at hand wait for those that are not.
	coldPatience = 200 * time.Millisecond
	// errorPause keeps a client from spinning: some retry a storage error at once.
	errorPause = 500 * time.Millisecond
	// maxOldPartitions is how many are filled in one reply. The others take their turn in the next.
	maxOldPartitions = 32
)

// prepareFetch turns fetch sessions off. An incremental request omits the
// partitions that have not moved, and we could not fill in their errors.
func prepareFetch(req *kmsg.FetchRequest) {
	// One that comes from an older session stays incremental, so the broker refuses it.
	if req.SessionID = 0; req.SessionEpoch <= 0 {
		req.SessionEpoch = -1
	}
	req.MaxBytes = min(req.MaxBytes, maxFetchBytes)
}

// An oldFetch is a partition that the client may read, at an offset that the broker does not have.
type oldFetch struct {
	key     viewKey
	request kmsg.FetchRequestTopicPartition
	answer  *kmsg.FetchResponseTopicPartition
}

func oldFetches(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) (old []oldFetch, liveBytes int) {
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if liveBytes += len(p.RecordBatches); p.ErrorCode == kerr.OffsetOutOfRange.Code {
				old = append(old, oldFetch{key: viewKey{TopicID: t.TopicID, Topic: t.Topic, Index: p.Partition}, answer: &t.Partitions[i]})
			}
		}
	}
	if len(old) == 0 {
		return nil, liveBytes
	}
	asked := map[viewKey]kmsg.FetchRequestTopicPartition{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[viewKey{TopicID: t.TopicID, Topic: t.Topic, Index: p.Partition}] = p
		}
	}
	for i := range old {
		old[i].request = asked[old[i].key]
	}
	return old, liveBytes
}

// fillFetch takes the old partitions in turns. They may add half of the
// request's limit even to a full reply, or busy live ones would starve them.
func (p *pipe) fillFetch(ctx context.Context, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, loans *loans, more func(int64) error) (bool, error) {
	old, liveBytes := oldFetches(req, resp)
	if len(old) == 0 {
		return false, nil
	}
	old = slices.Concat(old[p.turn%len(old):], old[:p.turn%len(old)])
	for _, o := range old { // until its turn comes, each has nothing new to say
		o.answer.ErrorCode, o.answer.RecordBatches = 0, []byte{}
	}
	room, reserved, chosen := max(int(req.MaxBytes)-liveBytes, int(req.MaxBytes)/2), 0, 0
	for ; chosen < min(len(old), maxOldPartitions) && (chosen == 0 || reserved < room); chosen++ {
		limit := &old[chosen].request.PartitionMaxBytes
		*limit = int32(max(0, min(int(*limit), room-reserved)))
		reserved += int(*limit)
	}
	p.turn += chosen
	if err := more(2 * int64(reserved)); err != nil { // the records, and then the frame
		return false, err
	}

	// Once there is something to send, the rest get only a moment. Their downloads go on.
	reading, cancel := context.WithTimeout(ctx, p.ReadTimeout)
	defer cancel()
	hurry := sync.OnceFunc(func() { time.AfterFunc(coldPatience, cancel) })
	if liveBytes > 0 {
		hurry()
	}
	var fills sync.WaitGroup
	for i, o := range old[:chosen] {
		room := loans.borrow(int(o.request.PartitionMaxBytes))
		fills.Go(func() {
			err := p.fillPartition(reading, req, o, room, i == 0)
			if len(o.answer.RecordBatches) > 0 {
				hurry()
			} else if err != nil && !errors.Is(reading.Err(), context.Canceled) {
				o.answer.ErrorCode = p.failure(err)
			}
		})
	}
	fills.Wait()

	if liveBytes == 0 && !slices.ContainsFunc(old, func(o oldFetch) bool {
		return len(o.answer.RecordBatches) > 0 || o.answer.ErrorCode == kerr.OffsetOutOfRange.Code
	}) {
		pause(ctx)
	}
	return true, nil
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(errorPause):
	}
}

// failure reports err, and returns the code by which the client tries again.
func (g *gateway) failure(err error) int16 {
	if fetch.IsDamage(err) {
		g.Report("reading a damaged segment", err)
	} else {
		g.Report(serving, err)
	}
	return kerr.KafkaStorageError.Code
}

const serving = "serving old records"

// fillPartition sends one batch even if it is over the limit, if first is set.
func (p *pipe) fillPartition(ctx context.Context, req *kmsg.FetchRequest, o oldFetch, room []byte, first bool) (err error) {
	offset := o.request.FetchOffset
	v := p.recent(o.key)
	if v == nil || !v.holds(offset) || v.at(offset).Segment == nil {
		if v, err = p.look(ctx, o.key); err != nil {
			return err
		}
	}
	if v == nil || !v.holds(offset) {
		o.answer.ErrorCode = kerr.OffsetOutOfRange.Code
		return nil
	}
	o.answer.HighWatermark, o.answer.LastStableOffset = v.local.End, v.local.Stable
	o.answer.LogStartOffset, _ = v.first()
	span := v.at(offset)
	if span.Segment == nil && !span.Lost {
		return fmt.Errorf("offsets %d to %d of %s are not in the bucket, and no daemon has recorded them as lost yet; if that lasts, run `tierd verify`", span.First, span.Last, v.partition)
	}

	var records []byte
	served := segment.Range{First: -1}
	limit, exhausted := int(o.request.PartitionMaxBytes), true
	if req.IsolationLevel == readCommitted && offset >= v.local.Stable { // only on a replica: a trim stays below it
		return nil
	} else if req.IsolationLevel == readCommitted {
		span.Last = min(span.Last, v.local.Stable-1)
	}
	if span.Segment != nil {
		_, err = p.Reader.Batches(ctx, *span.Segment, offset, func(b segment.Batch, data []byte) bool {
			if b.FirstOffset > span.Last {
				return false
			}
			if exhausted = false; len(records)+len(data) > limit && (records != nil || !first) {
				return false
			}
			if records == nil {
				served.First, records = b.FirstOffset, room
			}
			served.Last, records = b.LastOffset, append(records, data...)
			return true
		})
	}
	switch {
	case records == nil && err != nil:
		return err
	case exhausted: // a gap, or the tail of a segment that was once compacted
		records = batches.Empty(offset, span.Last)
	case records == nil:
		return nil
	case req.IsolationLevel == readCommitted:
		if o.answer.AbortedTransactions, err = p.aborted(ctx, v, *span.Segment, max(offset, served.First), served.Last); err != nil {
			return err
		}
	}
	o.answer.RecordBatches = records
	p.Report(serving, nil)
	return nil
}

// aborted returns the transactions that overlap the offsets from first to last.
// One that ended before them would make the client drop its producer's next.
func (g *gateway) aborted(ctx context.Context, v *view, m segment.Metadata, first, last int64) ([]kmsg.FetchResponseTopicPartitionAbortedTransaction, error) {
	list := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	all, _, err := g.Reader.Aborted(ctx, m, v.after(m.EndOffset))
	for _, a := range all {
		if a.Last >= first && a.First <= last {
			list = append(list, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.Producer, FirstOffset: a.First})
		}
	}
	return list, err
}
