package rlmm

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// latestOffset is the timestamp by which a ListOffsets asks for the end of a log.
const latestOffset = -1

// Unchanged returns the log start of each shard that broker leads, that ends at its cursor, and that still holds all
// before it. It makes the requests of End and Read, but each once for all shards. It leaves out a shard after any failure.
func (t *Topic) Unchanged(ctx context.Context, topic segment.UUID, broker int32, cursors map[int32]Cursor) map[int32]int64 {
	epochs := t.epochsLedBy(ctx, topic, broker)
	ends := t.endsAt(ctx, broker, epochs)
	asked := kmsg.FetchRequestTopic{Topic: t.name, TopicID: topic}
	for shard, from := range cursors {
		if end, answered := ends[shard]; !answered || end != from.Offset {
			continue
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition = shard
		p.FetchOffset = from.Offset
		p.CurrentLeaderEpoch = max(epochs[shard], from.Epoch)
		if from.Offset > 0 {
			p.LastFetchedEpoch = from.Epoch
		}
		asked.Partitions = append(asked.Partitions, p)
	}
	if len(asked.Partitions) == 0 {
		return nil
	}
	req := kmsg.NewPtrFetchRequest()
	req.SessionEpoch = noFetchSession
	req.Topics = []kmsg.FetchRequestTopic{asked}
	resp, err := req.RequestWith(ctx, t.client.Broker(int(broker)))
	if err != nil || resp.ErrorCode != 0 || len(resp.Topics) != 1 {
		return nil
	}
	starts := map[int32]int64{}
	for _, answer := range resp.Topics[0].Partitions {
		if answer.ErrorCode == 0 && answer.DivergingEpoch.EndOffset < 0 {
			starts[answer.Partition] = answer.LogStartOffset
		}
	}
	return starts
}

// epochsLedBy returns the leader epoch of each shard that broker leads, or none if the topic has another id.
func (t *Topic) epochsLedBy(ctx context.Context, topic segment.UUID, broker int32) map[int32]int32 {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
	resp, err := t.client.RequestCachedMetadata(ctx, req, pollInterval)
	if err != nil || len(resp.Topics) != 1 || resp.Topics[0].TopicID != topic {
		return nil
	}
	epochs := map[int32]int32{}
	for _, p := range resp.Topics[0].Partitions {
		if p.Leader == broker && broker >= 0 {
			epochs[p.Partition] = p.LeaderEpoch
		}
	}
	return epochs
}

// endsAt returns the end of each shard that broker still leads in the given epoch.
func (t *Topic) endsAt(ctx context.Context, broker int32, epochs map[int32]int32) map[int32]int64 {
	if len(epochs) == 0 {
		return nil
	}
	asked := kmsg.ListOffsetsRequestTopic{Topic: t.name}
	for shard, epoch := range epochs {
		p := kmsg.ListOffsetsRequestTopicPartition{Partition: shard, CurrentLeaderEpoch: epoch, Timestamp: latestOffset}
		asked.Partitions = append(asked.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{asked}
	resp, err := req.RequestWith(ctx, t.client.Broker(int(broker)))
	if err != nil || len(resp.Topics) != 1 {
		return nil
	}
	ends := map[int32]int64{}
	for _, answer := range resp.Topics[0].Partitions {
		if answer.ErrorCode == 0 {
			ends[answer.Partition] = answer.Offset
		}
	}
	return ends
}
