package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/admin"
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
type KafkaCluster struct{ admin admin.Client }

// NewCluster returns the cluster that client reaches, past any gateway.
func NewCluster(client admin.Client) KafkaCluster { return KafkaCluster{client} }

// Resolve implements [Cluster].
func (c KafkaCluster) Resolve(ctx context.Context, p segment.Partition) (segment.Partition, int32, error) {
	topic, err := c.admin.Topic(ctx, admin.AnyBroker, p)
	if p.Index < 0 || int(p.Index) >= len(topic.Partitions) {
		return p, 0, cmp.Or(err, error(kerr.UnknownTopicOrPartition))
	}
	return topic.Partition(p.Index), topic.Partitions[p.Index].LeaderEpoch, nil
}

// Tiered implements [Cluster].
func (c KafkaCluster) Tiered(ctx context.Context, topic string) (bool, error) {
	settings, err := c.admin.TopicSettings(ctx, admin.AnyBroker, topic)
	return settings[topic].Tiered(true), cmp.Or(err, settings[topic].Err)
}

// Bounds implements [Cluster]. It asks in rising order, so that the answers fit together.
func (c KafkaCluster) Bounds(ctx context.Context, p segment.Partition) (Bounds, error) {
	var answers []admin.Offset
	for _, place := range []admin.Place{admin.LogStart, admin.LastStable, admin.LogEnd} {
		answer := c.admin.Offsets(ctx, admin.Query{Broker: admin.AnyBroker, Place: place}, p)[0]
		if answer.Err != nil {
			return Bounds{}, answer.Err
		}
		answers = append(answers, answer)
	}
	return Bounds{Start: answers[0].Offset, StartEpoch: answers[0].Epoch, Stable: answers[1].Offset, End: answers[2].Offset}, nil
}
