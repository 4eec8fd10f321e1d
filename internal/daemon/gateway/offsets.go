package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// ListOffsets may ask for these in the place of a timestamp.
const (
	latest          = -1
	earliest        = -2
	maxTimestamp    = -3
	earliestLocal   = -4
	latestTiered    = -5
	earliestPending = -6
)

const (
	// firstWithLeaderEpoch is the first version of ListOffsets whose answers have a leader epoch.
	firstWithLeaderEpoch = 4
	// consumerReplicaID is the replica id of a client, which only a leader answers.
	consumerReplicaID = -1
)

// correctOffsets makes the answers to a ListOffsets those of the whole log.
func (s *server) correctOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) (changed bool) {
	asked := map[partitionKey]int64{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[partitionKey{Topic: t.Topic, Index: p.Partition}] = p.Timestamp
		}
	}
	leaderTellsEpoch := req.Version >= firstWithLeaderEpoch && req.ReplicaID == consumerReplicaID
	var corrections []correction
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answer := &t.Partitions[i]
			key := partitionKey{Topic: t.Topic, Index: answer.Partition}
			which := asked[key]
			neverTrimmed := which == earliest && answer.Offset <= 0
			brokerIsRight := which == latest || which == earliestLocal || neverTrimmed
			if answer.ErrorCode != 0 || brokerIsRight {
				continue
			}
			apply := func(ctx context.Context, log *logSnapshot) error {
				return s.correctOffset(ctx, log, which, req.IsolationLevel, answer)
			}
			c := correction{key: key, errorCode: &answer.ErrorCode, apply: apply}
			if which == earliest && leaderTellsEpoch {
				c.brokerStart = &segment.Epoch{Epoch: answer.LeaderEpoch, Start: answer.Offset}
			}
			corrections = append(corrections, c)
		}
	}
	return s.correct(ctx, corrections)
}

// correctOffset leaves the broker's answer as it is where the bucket has no better one.
func (s *server) correctOffset(
	ctx context.Context, log *logSnapshot, which int64, isolation int8, answer *kmsg.ListOffsetsResponseTopicPartition,
) error {
	switch which {
	case earliest:
		answer.Offset, answer.LeaderEpoch = log.earliest()
		return nil
	case latestTiered, earliestPending:
		offset, epoch, ok := log.lastTiered()
		if !ok {
			return nil
		}
		if which == earliestPending {
			offset++
		}
		answer.Offset = offset
		answer.LeaderEpoch = epoch
		return nil
	}

	found, err := s.findByTime(ctx, log, which, answer)
	if found == nil {
		return err
	}
	if found.offset >= log.storedEnd(isolation) { // A broker names no record that the client could not read yet.
		found = &match{offset: -1, timestamp: -1, epoch: -1}
	}
	answer.Offset = found.offset
	answer.Timestamp = found.timestamp
	answer.LeaderEpoch = found.epoch
	return err
}

// findByTime returns the stored record that answers a lookup of a timestamp or of maxTimestamp, or nil if the broker's answer stands.
func (s *server) findByTime(
	ctx context.Context, log *logSnapshot, which int64, local *kmsg.ListOffsetsResponseTopicPartition,
) (*match, error) {
	if which != maxTimestamp {
		return s.firstSince(ctx, log, which)
	}
	if local.Offset >= 0 {
		return s.newest(ctx, log, local.Timestamp)
	}
	// The broker also names no record if its newest is one that the client may not read yet.
	greatestLocal, err := s.greatestLocalTimestamp(ctx, log.Partition)
	if err != nil {
		return nil, err
	}
	return s.newest(ctx, log, greatestLocal)
}

// lastTiered returns the last offset of the log that is in the bucket, whether or not the broker still has it too.
func (log *logSnapshot) lastTiered() (offset int64, epoch int32, ok bool) {
	spans := withoutHoles(log.History.Log(tipAt(log.Local.Stable, log.LeaderEpoch)))
	if len(spans) == 0 {
		return 0, 0, false
	}
	last := spans[len(spans)-1]
	return last.Last, segment.EpochAt(last.Segment.Epochs, last.Last), true
}
