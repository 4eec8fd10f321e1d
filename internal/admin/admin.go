// Package admin asks a cluster what it looks like. No answer is cached.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/rlm"
	"github.com/tierd/tierd/segment"
)

// A Cluster is what one broker knows of it.
type Cluster struct {
	ID      string
	Brokers []kmsg.MetadataResponseBroker // the live ones, by id
	Topics  map[string]Topic
}

// A Topic exists.
type Topic struct {
	Name       string
	ID         segment.UUID
	Partitions []kmsg.MetadataResponseTopicPartition // by number
}

// Partition returns the one with the given number.
func (t Topic) Partition(index int32) segment.Partition {
	return segment.Partition{TopicID: t.ID, Topic: t.Name, Index: index}
}

// Describe returns the cluster with all the topics that we may see.
func Describe(ctx context.Context, client *kgo.Client) (Cluster, error) {
	resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return Cluster{}, fmt.Errorf("ask the broker for its topics: %w", err)
	}
	c := Cluster{ID: *cmp.Or(resp.ClusterID, new("")), Brokers: resp.Brokers, Topics: map[string]Topic{}}
	slices.SortFunc(c.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	for _, t := range resp.Topics {
		if t.Topic != nil && len(t.Partitions) > 0 {
			slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
			c.Topics[*t.Topic] = Topic{*t.Topic, t.TopicID, t.Partitions}
		}
	}
	return c, nil
}

// Has reports whether the topic of p exists, under its id.
func (c Cluster) Has(p segment.Partition) bool {
	t, ok := c.Topics[p.Topic]
	return ok && t.ID == p.TopicID
}

// Live reports whether a broker is.
func (c Cluster) Live(broker int32) bool {
	return slices.ContainsFunc(c.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == broker })
}

// Settings are those of a topic or a broker.
type Settings struct{ kadm.ResourceConfig }

// Get returns the value in force.
func (s Settings) Get(key string) string {
	if i := slices.IndexFunc(s.Configs, func(c kadm.Config) bool { return c.Key == key }); i >= 0 {
		return s.Configs[i].MaybeValue()
	}
	return ""
}

// Own returns those that a topic sets itself.
func (s Settings) Own() map[string]string {
	own := map[string]string{}
	for _, c := range s.Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[c.Key] = c.MaybeValue()
		}
	}
	return own
}

// Tiered reports whether a topic asks to be tiered in the given mode.
func (s Settings) Tiered(offload bool) bool {
	if offload {
		return rlm.Tiered(s.ResourceConfig)
	}
	return s.Get("remote.storage.enable") == "true"
}

// TopicSettings returns them by name. One that could not be read has its Err set.
func TopicSettings(ctx context.Context, client *kgo.Client, topics ...string) (map[string]Settings, error) {
	configs, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("read the topics' settings: %w", err)
	}
	settings := map[string]Settings{}
	for _, c := range configs {
		settings[c.Name] = Settings{c}
	}
	return settings, nil
}

// BrokerSettings asks the broker itself.
func BrokerSettings(ctx context.Context, client *kgo.Client, broker int32) (s Settings, err error) {
	configs, err := kadm.NewClient(client).DescribeBrokerConfigs(ctx, broker)
	for _, c := range configs {
		s, err = Settings{c}, cmp.Or(err, c.Err)
	}
	if err != nil {
		return s, fmt.Errorf("read the settings of broker %d: %w", broker, err)
	}
	return s, nil
}

// LogDirs returns those of a broker with these settings.
func (s Settings) LogDirs() []string {
	return strings.FieldsFunc(strings.ReplaceAll(cmp.Or(s.Get("log.dirs"), s.Get("log.dir")), ", ", ","), func(r rune) bool { return r == ',' })
}

// Committed returns the offsets of a topic that each group has committed, by partition.
func Committed(ctx context.Context, client *kgo.Client, topic string) (map[string]map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	adm := kadm.NewClient(client)
	groups, err := adm.ListGroups(ctx)
	committed := map[string]map[int32]int64{}
	for group, answer := range adm.FetchManyOffsets(ctx, groups.Groups()...) {
		if committed[group] = map[int32]int64{}; groups[group].ProtocolType != "share" {
			err = cmp.Or(err, answer.Err)
		}
		for index, o := range answer.Fetched[topic] {
			committed[group][index] = o.At
		}
	}
	return committed, err
}
