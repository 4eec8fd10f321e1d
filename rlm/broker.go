package rlm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

const callTimeout = 15 * time.Second

// ErrPluginBroker means that the broker has tiered storage on.
var ErrPluginBroker = errors.New("the broker has remote.log.storage.system.enable=true, and would take the daemon's trims for expiry, " +
	"and delete its tiered history; turn that off, or use tierd's plugin instead")

// A lead is a partition that the broker leads.
type lead struct {
	segment.Partition
	epoch   int32
	cluster string
	policy  policy
	refusal error // why the topic cannot be tiered, though it asks to be
}

// A broker is the one beside which the daemon runs.
type broker interface {
	leads(ctx context.Context) ([]lead, error)
	// offsets fails unless the broker still leads in l's epoch.
	offsets(ctx context.Context, l lead) (start, stable int64, err error)
	trim(ctx context.Context, l lead, offset int64) error
}

type kafkaBroker struct {
	client *kgo.Client
	id     int32
}

func (b kafkaBroker) metadata(ctx context.Context, topics ...kmsg.MetadataRequestTopic) (*kmsg.MetadataResponse, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = topics
	return req.RequestWith(ctx, b.client)
}

func (b kafkaBroker) leads(ctx context.Context) (leads []lead, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cluster, err := b.metadata(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	if err := b.checkNoPlugin(ctx); err != nil {
		return nil, err
	}
	var names []string
	for _, t := range cluster.Topics {
		before := len(leads)
		for _, p := range t.Partitions {
			if p.Leader == b.id && t.Topic != nil {
				leads = append(leads, lead{
					Partition: segment.Partition{TopicID: t.TopicID, Topic: *t.Topic, Index: p.Partition},
					epoch:     p.LeaderEpoch, cluster: *cmp.Or(cluster.ClusterID, new("")),
				})
			}
		}
		if len(leads) > before {
			names = append(names, *t.Topic)
		}
	}
	topics, err := kadm.NewClient(b.client).DescribeTopicConfigs(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("read the topics' settings: %w", err)
	}
	settings := map[string]kadm.ResourceConfig{}
	for _, t := range topics {
		settings[t.Name] = t
	}
	for i, l := range leads {
		leads[i].policy, leads[i].refusal = policyOf(settings[l.Topic])
	}
	return leads, nil
}

func (b kafkaBroker) checkNoPlugin(ctx context.Context) error {
	brokers, err := kadm.NewClient(b.client).DescribeBrokerConfigs(ctx, b.id)
	for _, broker := range brokers {
		err = cmp.Or(err, broker.Err)
		for _, c := range broker.Configs {
			if c.Key == "remote.log.storage.system.enable" && c.MaybeValue() == "true" {
				return ErrPluginBroker
			}
		}
	}
	if err != nil {
		return fmt.Errorf("read the settings of broker %d: %w", b.id, err)
	}
	return nil
}

// Tiered reports whether a topic with these settings is offloaded.
func Tiered(topic kadm.ResourceConfig) bool {
	p, _ := policyOf(topic)
	return p.tiered
}

// policyOf returns a policy that does nothing with any error.
func policyOf(topic kadm.ResourceConfig) (policy, error) {
	none := policy{retentionMs: -1, retentionBytes: -1}
	values, asks := map[string]string{}, false
	for _, c := range topic.Configs {
		values[c.Key] = c.MaybeValue()
		asks = asks || strings.HasPrefix(c.Key, "local.retention.") && c.Source == kmsg.ConfigSourceDynamicTopicConfig
	}
	err := topic.Err
	limit := func(key string, inherited int64) int64 {
		n, bad := strconv.ParseInt(values[key], 10, 64)
		if err = cmp.Or(err, bad); n == -2 {
			return inherited
		}
		return n
	}
	p := policy{tiered: asks, retentionMs: limit("retention.ms", -1), retentionBytes: limit("retention.bytes", -1)}
	p.localMs, p.localBytes = limit("local.retention.ms", p.retentionMs), limit("local.retention.bytes", p.retentionBytes)
	switch compacted := strings.Contains(values["cleanup.policy"], "compact"); {
	case errors.Is(err, kerr.UnknownTopicOrPartition): // it is being created or deleted
		return none, nil
	case err != nil:
		return none, fmt.Errorf("read its settings: %w", err)
	case asks && strings.HasPrefix(topic.Name, "__"):
		return none, errors.New("it is an internal topic, which the broker itself must read from its own disk; remove local.retention.* from it")
	case asks && compacted:
		return none, errors.New("it is compacted, and the cleaner rewrites its segments; remove local.retention.* or compact from it")
	case compacted:
		return none, nil
	}
	return p, nil
}

func (b kafkaBroker) offsets(ctx context.Context, l lead) (start, stable int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const earliest, latest, readCommitted = -2, -1, 1
	ask := func(which int64) (int64, error) {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = l.Index, l.epoch, which
		req := kmsg.NewPtrListOffsetsRequest()
		req.IsolationLevel = readCommitted
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: l.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
		resp, err := req.RequestWith(ctx, b.client.Broker(int(b.id)))
		if err != nil {
			return 0, err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return 0, errMalformedReply
		}
		return resp.Topics[0].Partitions[0].Offset, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	if start, err = ask(earliest); err == nil {
		stable, err = ask(latest)
	}
	return start, stable, err
}

var errMalformedReply = errors.New("the broker's reply does not match the request")

// trim checks the topic's id and the epoch just before: DeleteRecords carries neither.
func (b kafkaBroker) trim(ctx context.Context, l lead, offset int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cluster, err := b.metadata(ctx, kmsg.MetadataRequestTopic{Topic: &l.Topic})
	if err != nil {
		return err
	}
	if len(cluster.Topics) != 1 || cluster.Topics[0].TopicID != l.TopicID {
		return kerr.UnknownTopicID
	}
	if _, _, err := b.offsets(ctx, l); err != nil {
		return err
	}
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.TimeoutMillis = 100 // the leader trims at once; the rest is a wait for its followers
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: l.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: l.Index, Offset: offset}}}}
	resp, err := req.RequestWith(ctx, b.client.Broker(int(b.id)))
	if err != nil {
		return err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return errMalformedReply
	}
	if err := kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.RequestTimedOut) {
		return err
	}
	return nil
}
