package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/site"
)

// create gives each partition one replica. With more, a leader that lacked its seed would truncate the others.
func (p *Plan) create(ctx context.Context, h *hold) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: p.To, NumPartitions: -1, ReplicationFactor: -1}
	for i, d := range h.order.Seeds {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: []int32{d.Broker}})
	}
	settings := maps.Clone(p.Settings)
	maps.Copy(settings, unlimited)
	for key, value := range pointers(settings) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, p.site.Client)
	for i := 0; err == nil && i < len(resp.Topics); i++ {
		if h.order.Target, err = resp.Topics[i].TopicID, kerr.ErrorForCode(resp.Topics[i].ErrorCode); err != nil {
			err = fmt.Errorf("%w %s", err, *cmp.Or(resp.Topics[i].ErrorMessage, new("")))
		}
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", p.To, err)
	}
	return await(ctx, patience, func() error {
		if err := p.site.Reach(ctx); err != nil || p.site.Cluster.Topics[p.To].ID == h.order.Target {
			return err
		}
		return fmt.Errorf("the brokers have not heard of the topic %s", p.To)
	})
}

// localOffsets returns where each partition's log on its leader's disk starts and ends.
func localOffsets(ctx context.Context, s *site.Site, topic string) (starts, ends map[int32]kadm.ListedOffset, err error) {
	client := kadm.NewClient(s.Client)
	listStarts := client.ListLocalLogStartOffsets
	if s.Offload {
		listStarts = client.ListStartOffsets
	}
	err = await(ctx, patience, func() error {
		first, err := listStarts(ctx, topic)
		last, other := client.ListEndOffsets(ctx, topic)
		starts, ends = first[topic], last[topic]
		if err = cmp.Or(err, other, first.Error(), last.Error()); err != nil {
			return fmt.Errorf("ask for the offsets of %s: %w", topic, err)
		}
		for i, end := range ends {
			if end.Offset < starts[i].Offset {
				return fmt.Errorf("the high watermark of %s-%d has not reached its log", topic, i)
			}
		}
		return nil
	})
	return starts, ends, err
}

func (p *Plan) checkSeeded(ctx context.Context, partitions []Partition) error {
	starts, _, err := localOffsets(ctx, p.site, p.To)
	for _, partition := range partitions {
		if start := starts[partition.Index].Offset; err == nil && start != partition.Next {
			return fmt.Errorf("%s-%d begins at offset %d, not %d: its broker restarted between the seed and the topic, or a client created the topic; delete the topic",
				p.To, partition.Index, start, partition.Next)
		}
	}
	return err
}

// setLogStart comes before the release, so that no reader ever sees what the source had deleted.
func (p *Plan) setLogStart(ctx context.Context, partition Partition) error {
	return await(ctx, patience, func() error {
		answers, err := kadm.NewClient(p.site.Client).DeleteRecords(ctx, kadm.Offsets{p.To: {partition.Index: {At: partition.Start}}})
		if err = cmp.Or(err, answers.Error()); err != nil {
			return fmt.Errorf("set its log start: %w", err)
		}
		return nil
	})
}

// replicate needs no seeds: a follower starts where its leader's disk does.
func (p *Plan) replicate(ctx context.Context, seeds []seed) error {
	brokers, client := inTurns(p.site.Cluster.Brokers), kadm.NewClient(p.site.Client)
	var moves kadm.AlterPartitionAssignmentsReq
	for i, d := range seeds {
		if len(p.site.Cluster.Topics[p.To].Partitions[i].Replicas) < p.Replicas {
			first := max(0, slices.Index(brokers, d.Broker))
			moves.Assign(p.To, int32(i), slices.Concat(brokers[first:], brokers[:first])[:p.Replicas])
		}
	}
	if moves != nil {
		answers, err := client.AlterPartitionAssignments(ctx, moves)
		if err = cmp.Or(err, answers.Error()); err != nil {
			return fmt.Errorf("add the replicas of %s: %w", p.To, err)
		}
	}
	return await(ctx, 10*patience, func() error {
		err := p.site.Reach(ctx)
		for _, partition := range p.site.Cluster.Topics[p.To].Partitions {
			if len(partition.ISR) < p.Replicas {
				err = fmt.Errorf("%s-%d has only the replicas %v in sync; check the other brokers", p.To, partition.Partition, partition.ISR)
			}
		}
		return err
	})
}

func (p *Plan) setRetention(ctx context.Context) error {
	var changes []kadm.AlterConfig
	for key := range unlimited {
		changes = append(changes, kadm.AlterConfig{Name: key, Value: new(p.Settings[key])})
	}
	answers, err := kadm.NewClient(p.site.Client).AlterTopicConfigs(ctx, changes, p.To)
	for _, a := range answers {
		err = errors.Join(err, a.Err)
	}
	if err != nil {
		return fmt.Errorf("set the retention of %s: %w", p.To, err)
	}
	return nil
}
