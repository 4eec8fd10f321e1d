package rlm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

const callTimeout = 15 * time.Second

// ErrPluginBroker means that the broker has tiered storage on.
var ErrPluginBroker = errors.New("the broker has remote.log.storage.system.enable=true, and would take the daemon's trims for expiry, " +
	"and delete its tiered history; turn that off, or use tierd's plugin instead")

// A ledPartition is a partition that the broker leads, with what the cluster says about it.
type ledPartition struct {
	segment.Partition
	epoch     int32
	clusterID string
	policy    policy
	// refusal says why the topic cannot be tiered, though it asks to be.
	refusal error
	// firstUnread, if set, is the first offset that a share group has yet to read. Share groups read only from the broker's disk.
	firstUnread *int64
	// shareGroupsErr says why the share groups could not be asked. firstUnread is then 0, so local retention trims nothing.
	shareGroupsErr error
}

// A broker is the Kafka broker beside which the daemon runs.
type broker interface {
	ledPartitions(ctx context.Context) ([]ledPartition, error)
	// offsets returns the log start and the last stable offset. It fails unless the broker still leads in led's epoch.
	offsets(ctx context.Context, led ledPartition) (start, stable int64, err error)
	// allOffsets returns them for each of some partitions, in their order. They are nil for one that the broker does not answer for.
	allOffsets(ctx context.Context, partitions []segment.Partition) []*brokerOffsets
	trim(ctx context.Context, led ledPartition, offset int64) error
}

type kafkaBroker struct {
	admin admin.Client
	id    int32
}

func (b kafkaBroker) ledPartitions(ctx context.Context) (partitions []ledPartition, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cluster, err := b.admin.Describe(ctx)
	if err != nil {
		return nil, err
	}
	brokerSettings, err := b.admin.BrokerSettings(ctx, b.id)
	if err != nil {
		return nil, err
	}
	if brokerSettings.Get("remote.log.storage.system.enable") == "true" {
		return nil, ErrPluginBroker
	}
	names := map[string]bool{}
	for name, topic := range cluster.Topics {
		for _, p := range topic.Partitions {
			if p.Leader == b.id {
				partitions = append(partitions, ledPartition{Partition: topic.Partition(p.Partition), epoch: p.LeaderEpoch, clusterID: cluster.ID})
				names[name] = true
			}
		}
	}
	settings, err := b.admin.TopicSettings(ctx, b.id, slices.Collect(maps.Keys(names))...)
	if err != nil {
		return nil, err
	}
	othersRetention := admin.OthersRetention(ctx, b.admin, cluster, b.id, settings)
	for i := range partitions {
		led := &partitions[i]
		led.policy, led.refusal = policyOf(settings[led.Topic])
		led.policy.whole = led.policy.whole.Longer(othersRetention[led.Topic])
	}
	b.addShareGroups(ctx, partitions)
	return partitions, nil
}

// addShareGroups leaves a failure in the partitions, as only the trims must wait for its answer.
func (b kafkaBroker) addShareGroups(ctx context.Context, partitions []ledPartition) {
	if !slices.ContainsFunc(partitions, func(led ledPartition) bool { return led.policy.tiered }) {
		return
	}
	groups, err := b.admin.ShareGroups(ctx)
	for i := range partitions {
		led := &partitions[i]
		group, isShared := groups[led.Partition]
		if isShared || err != nil {
			led.firstUnread = &group.Start
			led.shareGroupsErr = err
		}
	}
}

func (b kafkaBroker) offsets(ctx context.Context, led ledPartition) (start, stable int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ask := func(place admin.Place) (int64, error) {
		answer := b.admin.Offsets(ctx, admin.Query{Broker: b.id, Place: place, LeaderEpoch: &led.epoch}, led.Partition)[0]
		return answer.Offset, answer.Err
	}
	start, err = ask(admin.LogStart)
	if err != nil {
		return start, 0, err
	}
	stable, err = ask(admin.LastStable)
	return start, stable, err
}

func (b kafkaBroker) allOffsets(ctx context.Context, partitions []segment.Partition) []*brokerOffsets {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	starts := b.admin.Offsets(ctx, admin.Query{Broker: b.id, Place: admin.LogStart}, partitions...)
	stables := b.admin.Offsets(ctx, admin.Query{Broker: b.id, Place: admin.LastStable}, partitions...)
	all := make([]*brokerOffsets, len(partitions))
	for i := range partitions {
		if starts[i].Err == nil && stables[i].Err == nil {
			all[i] = &brokerOffsets{start: starts[i].Offset, stable: stables[i].Offset}
		}
	}
	return all
}

// trim checks the topic's id and the leader epoch just before its DeleteRecords, which carries neither.
func (b kafkaBroker) trim(ctx context.Context, led ledPartition, offset int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	topic, err := b.admin.Topic(ctx, admin.AnyBroker, led.Partition)
	if err != nil {
		return fmt.Errorf("ask for its topic: %w", err)
	}
	if topic.ID != led.TopicID {
		return kerr.UnknownTopicID
	}
	if _, _, err := b.offsets(ctx, led); err != nil {
		return err
	}
	return b.admin.DeleteRecords(ctx, b.id, led.Partition, offset)
}
