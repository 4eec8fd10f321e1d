package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/rlm"
	"github.com/tierd/tierd/segment"
)

// A Cluster is the brokers, as the gateway's own principal sees them. No answer is cached.
type Cluster interface {
	// Resolve completes p, which has either its topic's name or its id, and returns its leader's epoch.
	Resolve(ctx context.Context, p segment.Partition) (segment.Partition, int32, error)
	// Tiered reports whether a topic asks to be offloaded.
	Tiered(ctx context.Context, topic string) (bool, error)
	// Bounds asks p's leader.
	Bounds(ctx context.Context, p segment.Partition) (Bounds, error)
}

// Bounds describe the log on a leader's disk.
type Bounds struct {
	Start, Stable, End int64
	StartEpoch         int32 // -1 if the leader does not know it
}

// A KafkaCluster is a real one.
type KafkaCluster struct{ client *kgo.Client }

// NewCluster returns the cluster that client reaches, past any gateway.
func NewCluster(client *kgo.Client) KafkaCluster { return KafkaCluster{client} }

// Resolve implements [Cluster].
func (c KafkaCluster) Resolve(ctx context.Context, p segment.Partition) (segment.Partition, int32, error) {
	req := kmsg.NewPtrMetadataRequest()
	if req.Topics = []kmsg.MetadataRequestTopic{{TopicID: p.TopicID}}; p.Topic != "" {
		req.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.Topic}}
	}
	resp, err := req.RequestWith(ctx, c.client)
	if err != nil {
		return p, 0, err
	}
	for _, t := range resp.Topics {
		for _, partition := range t.Partitions {
			if partition.Partition == p.Index && t.Topic != nil {
				return segment.Partition{TopicID: t.TopicID, Topic: *t.Topic, Index: p.Index}, partition.LeaderEpoch, nil
			}
		}
		err = kerr.ErrorForCode(t.ErrorCode)
	}
	return p, 0, cmp.Or(err, error(kerr.UnknownTopicOrPartition))
}

// Tiered implements [Cluster].
func (c KafkaCluster) Tiered(ctx context.Context, topic string) (bool, error) {
	topics, err := kadm.NewClient(c.client).DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return false, err
	}
	settings, err := topics.On(topic, nil)
	return rlm.Tiered(settings), cmp.Or(err, settings.Err)
}

// Bounds implements [Cluster]. It asks in rising order, so that the answers fit together.
func (c KafkaCluster) Bounds(ctx context.Context, p segment.Partition) (b Bounds, err error) {
	ask := func(which int64, isolation int8) (answer kmsg.ListOffsetsResponseTopicPartition) {
		if err != nil {
			return answer
		}
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = p.Index, which
		req := kmsg.NewPtrListOffsetsRequest()
		req.IsolationLevel = isolation
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
		var resp *kmsg.ListOffsetsResponse
		if resp, err = req.RequestWith(ctx, c.client); err != nil {
			return answer
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			err = errOutOfStep
			return answer
		}
		answer = resp.Topics[0].Partitions[0]
		err = kerr.ErrorForCode(answer.ErrorCode)
		return answer
	}
	first := ask(earliest, 0)
	b = Bounds{Start: first.Offset, StartEpoch: first.LeaderEpoch, Stable: ask(latest, readCommitted).Offset, End: ask(latest, 0).Offset}
	return b, err
}
