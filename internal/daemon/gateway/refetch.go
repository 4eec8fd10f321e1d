package gateway

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
)

// refetchFromBroker answers for the partitions whose next record is the broker's
// first. It asks as the client, on its connection, so the broker's rules still hold.
func (s *server) refetchFromBroker(req *kmsg.FetchRequest, all []*partitionFetch, x *exchange) error {
	again := *req
	again.MaxWaitMillis = 0
	again.Topics = nil
	again.SessionID = 0 // The client's session, with its epoch, stays as it is.
	again.SessionEpoch = sessionless
	again.ForgottenTopics = nil
	again.Rack = "" // With a rack, the leader would name a follower, and send no records.
	asked := map[partitionKey]*partitionFetch{}
	for _, f := range all {
		if f.outcome != noneStored {
			continue
		}
		p := f.request
		p.FetchOffset = f.log.Local.Start
		p.PartitionMaxBytes = int32(f.limit)
		again.Topics = append(again.Topics, kmsg.FetchRequestTopic{
			Topic: f.key.Topic, TopicID: f.key.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p},
		})
		asked[f.key] = f
	}
	if len(asked) == 0 {
		return nil
	}
	resp, err := x.askAgain(&again)
	if resp == nil || err != nil {
		return err
	}
	seconds, err := s.pairUp(&again, resp, nil)
	if err != nil {
		return err
	}
	for _, second := range seconds {
		asked[second.key].continueWith(second, req.IsolationLevel)
	}
	return nil
}

// continueWith completes the answer of f from the broker's answer to the second fetch.
func (f *partitionFetch) continueWith(second *partitionFetch, isolation int8) {
	end := second.answer.HighWatermark
	if isolation == readCommitted {
		end = second.answer.LastStableOffset
	}
	switch {
	case second.fromBucket || second.answer.ErrorCode == kerr.OffsetOutOfRange.Code:
		// The broker has been trimmed meanwhile. The answer stays empty, and the next fetch finds the records in the bucket.
	case second.answer.ErrorCode != 0:
		f.fail(second.answer.ErrorCode)
	case second.hasRecords():
		f.answer.HighWatermark = second.answer.HighWatermark
		f.answer.LastStableOffset = second.answer.LastStableOffset
		f.answer.RecordBatches = second.answer.RecordBatches
		f.answer.AbortedTransactions = second.answer.AbortedTransactions
	case end <= f.log.Local.Start: // No record follows yet, and a reader must still get to the end.
		f.outcome = skipped
		f.answer.RecordBatches = batch.Skip(f.request.FetchOffset, f.log.storedEnd(isolation)-1)
	}
}
