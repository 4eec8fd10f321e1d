package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// A Cluster is the brokers, as the gateway's own principal sees them. No answer is cached. A method that
// is asked about many answers for each of them, and makes no more requests than for one.
type Cluster interface {
	// Resolve completes partitions, which all have only their topics' names, or all only their ids.
	Resolve(ctx context.Context, keys ...segment.Partition) map[segment.Partition]Resolved
	// Partitions returns all partitions of a topic.
	Partitions(ctx context.Context, topic string) ([]segment.Partition, error)
	// Policies reads the settings of topics.
	Policies(ctx context.Context, topics ...string) map[string]TopicPolicy
	// Bounds asks the leaders of partitions for the offsets on their disks.
	Bounds(ctx context.Context, partitions ...segment.Partition) map[segment.Partition]PartitionBounds
	// GreatestTimestamp returns the greatest timestamp on the disk of p's leader, or -1.
	// Records that consumers may not read yet count too.
	GreatestTimestamp(ctx context.Context, p segment.Partition) (int64, error)
}

// A Policy is what a topic's settings ask for.
type Policy struct{ Tiered, Compacted bool }

// Bounds describe the log on a leader's disk.
type Bounds struct {
	Start, Stable, End int64
	// StartEpoch is the leader epoch at Start, or -1 if the leader does not know it.
	StartEpoch int32
}

// Resolved is a partition with its topic's name and id, and its leader's epoch, or why they are not known.
type Resolved struct {
	Partition   segment.Partition
	LeaderEpoch int32
	Err         error
}

// A TopicPolicy is the Policy of one topic, or why it is not known.
type TopicPolicy struct {
	Policy
	Err error
}

// PartitionBounds are the Bounds of one partition, or why they are not known.
type PartitionBounds struct {
	Bounds
	Err error
}

// A KafkaCluster is the [Cluster] of real brokers.
type KafkaCluster struct{ admin admin.Client }

// NewCluster returns the cluster that client reaches, past any gateway.
func NewCluster(client admin.Client) KafkaCluster { return KafkaCluster{client} }

// Resolve implements [Cluster].
func (c KafkaCluster) Resolve(ctx context.Context, keys ...segment.Partition) map[segment.Partition]Resolved {
	resolved := make(map[segment.Partition]Resolved, len(keys))
	for i, topic := range c.admin.Topics(ctx, keys...) {
		key := keys[i]
		if key.Index < 0 || int(key.Index) >= len(topic.Partitions) {
			resolved[key] = Resolved{Err: cmp.Or(topic.Err, error(kerr.UnknownTopicOrPartition))}
			continue
		}
		resolved[key] = Resolved{Partition: topic.Partition(key.Index), LeaderEpoch: topic.Partitions[key.Index].LeaderEpoch}
	}
	return resolved
}

// Partitions implements [Cluster].
func (c KafkaCluster) Partitions(ctx context.Context, name string) (partitions []segment.Partition, err error) {
	topic, err := c.admin.Topic(ctx, admin.AnyBroker, segment.Partition{Topic: name})
	for _, p := range topic.Partitions {
		partitions = append(partitions, topic.Partition(p.Partition))
	}
	return partitions, err
}

// Policies implements [Cluster].
func (c KafkaCluster) Policies(ctx context.Context, topics ...string) map[string]TopicPolicy {
	all, err := c.admin.TopicSettings(ctx, admin.AnyBroker, topics...)
	policies := make(map[string]TopicPolicy, len(topics))
	for _, topic := range topics {
		settings := all[topic]
		tiered, _ := settings.Offloaded() // Package rlm logs why a topic cannot be.
		policies[topic] = TopicPolicy{Policy: Policy{Tiered: tiered, Compacted: settings.Compacted()}, Err: cmp.Or(err, settings.Err)}
	}
	return policies
}

// Bounds implements [Cluster]. It asks in rising order, so that the answers fit together.
func (c KafkaCluster) Bounds(ctx context.Context, partitions ...segment.Partition) map[segment.Partition]PartitionBounds {
	ask := func(place admin.Place) []admin.Offset {
		return c.admin.Offsets(ctx, admin.Query{Broker: admin.AnyBroker, Place: place}, partitions...)
	}
	starts := ask(admin.LogStart)
	stables := ask(admin.LastStable)
	ends := ask(admin.LogEnd)
	bounds := make(map[segment.Partition]PartitionBounds, len(partitions))
	for i, p := range partitions {
		bounds[p] = PartitionBounds{
			Bounds: Bounds{Start: starts[i].Offset, StartEpoch: starts[i].Epoch, Stable: stables[i].Offset, End: ends[i].Offset},
			Err:    cmp.Or(starts[i].Err, stables[i].Err, ends[i].Err),
		}
	}
	return bounds
}

// GreatestTimestamp implements [Cluster].
func (c KafkaCluster) GreatestTimestamp(ctx context.Context, p segment.Partition) (int64, error) {
	answer := c.admin.Offsets(ctx, admin.Query{Broker: admin.AnyBroker, Place: admin.Newest}, p)[0]
	return answer.Timestamp, answer.Err
}
