package integration

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

type fetchAnswer = kmsg.FetchResponseTopicPartition

func (s *subject) someOffset(p int32) int64 {
	if s.random.IntN(3) == 0 {
		return s.random.Int64N(s.logs[p].end + 1)
	}
	return oneOf(s.random, s.edges[p]...) + oneOf[int64](s.random, -2, -1, -1, 0, 0, 0, 1)
}

// someLimit is often the size of the next few batches, or one byte off.
func (s *subject) someLimit(p int32, offset int64) int32 {
	exact := oneOf[int32](s.random, -1, 0, 1)
	next := s.logs[p].between(offset, math.MaxInt64)
	for _, b := range next[:min(len(next), 1+s.random.IntN(3))] {
		exact += int32(b.Size)
	}
	return oneOf(s.random, max(exact, 1), max(exact, 1), 1, 60, 1+s.random.Int32N(20_000), 1<<20, 1<<20, math.MaxInt32)
}

func (s *subject) randomFetch(version int16, partitions []int32) (kmsg.Request, func() error) {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.IsolationLevel, req.MaxBytes = version, oneOf[int8](s.random, 0, 1), 50<<20
	topic := kmsg.FetchRequestTopic{Topic: s.twin, TopicID: s.ids[s.twin]}
	for _, index := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.CurrentLeaderEpoch = index, s.someOffset(index), s.someLeaderEpoch(index)
		p.PartitionMaxBytes = s.someLimit(index, p.FetchOffset)
		if s.random.IntN(4) == 0 {
			req.MaxBytes = s.someLimit(index, p.FetchOffset)
		}
		topic.Partitions = append(topic.Partitions, p)
	}
	req.Topics = []kmsg.FetchRequestTopic{topic}
	return req, func() error {
		same := *req
		same.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, TopicID: s.id, Partitions: topic.Partitions}}
		return s.compareFetch(req, s.direct[s.leader].ask(req).(*kmsg.FetchResponse), s.wires[partitions[0]].ask(&same).(*kmsg.FetchResponse))
	}
}

func (s *subject) compareFetch(req *kmsg.FetchRequest, twin, reply *kmsg.FetchResponse) error {
	asked := req.Topics[0].Partitions
	if reply.ErrorCode != twin.ErrorCode || reply.ThrottleMillis != twin.ThrottleMillis || reply.SessionID != twin.SessionID || len(reply.Brokers) != len(twin.Brokers) {
		return fmt.Errorf("the reply is %+v, and the twin's %+v", reply, twin)
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != len(asked) || (reply.Topics[0].Topic != s.topic && reply.Topics[0].TopicID != s.id) {
		return fmt.Errorf("the reply has the topics %+v", reply.Topics)
	}
	left, isFirst := int(req.MaxBytes), true
	for i, p := range asked {
		want, got := s.expectedAnswer(req, p, twin.Topics[0].Partitions[i]), reply.Topics[0].Partitions[i]
		// Intended: the offsets that tierd adds may be a few seconds old, and live records do not wait for them.
		offsetsLag := got.HighWatermark < want.HighWatermark || got.LastStableOffset < want.LastStableOffset || got.LogStartOffset > want.LogStartOffset
		isEarly := got.ErrorCode == 0 && !s.byPlugin && (got.HighWatermark < 0 || (want.ErrorCode == 0 && offsetsLag))
		if notYet(got.ErrorCode) || isEarly {
			got.RecordBatches = nil
			return fmt.Errorf("%w: %+v", errNotYet, got)
		}
		end := want.HighWatermark
		if req.IsolationLevel == 1 {
			end = want.LastStableOffset
		}
		var available []twinBatch
		if want.ErrorCode == 0 {
			available = s.logs[p.Partition].between(p.FetchOffset, end)
		}
		if err := s.compareRecords(req, p, available, got, end); err != nil {
			return fmt.Errorf("partition %d: %w", p.Partition, err)
		}

		// Intended: a reply may hold fewer batches or more. But the limits are the broker's, and the first partition with records gets some.
		size, limit := len(got.RecordBatches), min(int(p.PartitionMaxBytes), left)
		if s.byPlugin { // Intended: Kafka counts what it reads from the bucket against no limit but each partition's own.
			limit, isFirst = int(p.PartitionMaxBytes), true
		}
		mayExceed := isFirst && len(wholeBatches(got.RecordBatches)) == 1
		if size > limit && !mayExceed {
			return fmt.Errorf("partition %d has %d bytes, with room for %d", p.Partition, size, limit)
		}
		isOwedRecords := isFirst && len(available) > 0 && (i == 0 || !s.byPlugin)
		if isOwedRecords && size == 0 && got.ErrorCode == 0 {
			return fmt.Errorf("%w: partition %d has no records", errNotYet, p.Partition)
		}
		left, isFirst = max(left-size, 0), isFirst && size == 0

		want.RecordBatches, want.AbortedTransactions = got.RecordBatches, got.AbortedTransactions
		if !reflect.DeepEqual(got, want) {
			got.RecordBatches, want.RecordBatches = nil, nil
			return fmt.Errorf("got %+v\nwant %+v", got, want)
		}
	}
	return nil
}

// expectedAnswer is the twin's, but for its records.
func (s *subject) expectedAnswer(req *kmsg.FetchRequest, p kmsg.FetchRequestTopicPartition, twin fetchAnswer) fetchAnswer {
	if !s.onlyStored() {
		return twin
	}
	// Intended: these end where the bucket does. Past that a replica waits, as the cluster may be ahead of it.
	l, end := s.logs[p.Partition], s.ends[p.Partition]
	want := kmsg.NewFetchResponseTopicPartition()
	want.Partition = p.Partition
	switch {
	case twin.ErrorCode != 0 && twin.ErrorCode != kerr.OffsetOutOfRange.Code:
		return twin
	case p.FetchOffset < l.start || (p.FetchOffset > end && s.kind == restoredKind):
		want.ErrorCode, want.HighWatermark = kerr.OffsetOutOfRange.Code, -1
	default:
		want.HighWatermark, want.LastStableOffset = end, end
		if req.Version >= 5 {
			want.LogStartOffset = l.start
		}
	}
	return want
}

// compareRecords checks that the answer has the first of the available batches, and that a consumer would drop the right ones.
func (s *subject) compareRecords(req *kmsg.FetchRequest, p kmsg.FetchRequestTopicPartition, available []twinBatch, answer fetchAnswer, end int64) error {
	// Intended: where compaction has left no record before the end, a batch that delivers none takes the reader there.
	if len(available) == 0 && p.FetchOffset < end && bytes.Equal(answer.RecordBatches, batch.Skip(p.FetchOffset, end-1)) {
		return nil
	}
	sent := wholeBatches(answer.RecordBatches)
	got := s.logs[p.Partition].withoutStandIns(sent)
	if len(got) > len(available) || (len(sent) == 0 && len(answer.RecordBatches) > 0) {
		return fmt.Errorf("it has %d batches in %d bytes, and the twin has only %d", len(got), len(answer.RecordBatches), len(available))
	}
	if len(got) > 0 && (answer.AbortedTransactions != nil) != (req.IsolationLevel == 1) {
		return fmt.Errorf("its aborted transactions are %#v", answer.AbortedTransactions)
	}
	markAborted(got, answer.AbortedTransactions)
	for i, b := range got {
		want := available[i]
		data := s.asTiered(p.Partition, want)
		if s.kind == restoredKind { // Intended: its leader epochs begin anew.
			segment.SetLeaderEpoch(data, 0)
		}
		if !bytes.Equal(b.data, data) {
			return fmt.Errorf("batch %d is %+v, and in the twin %+v", i, b.Batch, want.Batch)
		}
		// On its own disk, a broker that was a follower may miss one; see segment.WithSafeStableOffsets.
		brokerMayMiss := !b.aborted && b.FirstOffset >= s.onDisk[p.Partition] && s.logs[p.Partition].epoch > 0
		if req.IsolationLevel == 1 && b.aborted != s.isAborted(p.Partition, want) && !brokerMayMiss {
			return fmt.Errorf("with the aborted transactions %+v, a consumer takes %+v for aborted: %v", answer.AbortedTransactions, b.Batch, b.aborted)
		}
		s.counts.add("batches compared")
	}
	// Intended: like a broker's, the list may have more than the batches need. But each that has begun by then must be real.
	for _, a := range answer.AbortedTransactions {
		hasBegun := len(got) > 0 && a.FirstOffset <= got[len(got)-1].LastOffset && a.FirstOffset >= s.logs[p.Partition].start
		isReal := slices.ContainsFunc(s.logs[p.Partition].written, func(b twinBatch) bool {
			return b.Producer == a.ProducerID && b.FirstOffset == a.FirstOffset && s.isAborted(p.Partition, b)
		})
		if hasBegun && !isReal {
			return fmt.Errorf("the twin has no aborted transaction %+v", a)
		}
	}
	return nil
}

func (s *subject) isAborted(p int32, b twinBatch) bool {
	// Intended: a restore aborts a transaction whose end it does not have.
	isCutOff := s.kind == restoredKind && b.Transactional && !b.Control && b.marker >= s.ends[p]
	return b.aborted || isCutOff
}
