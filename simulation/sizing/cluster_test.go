package sizing

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	clusterID = "cluster"
	brokers   = 10
	// ourBroker has the daemon that is measured.
	ourBroker          = 1
	partitionsPerTopic = 100
	// Each partition closes a segment of one record this often, and elects a leader every so many segments.
	segmentPeriod    = time.Hour
	segmentsPerEpoch = 100
	// maxActive bounds the partitions that are active, and maxBusy those of them that copy and expire segments.
	maxActive, maxBusy = 200, 25
	// rounds is how many segments each busy partition copies and expires while that is measured. They share one update of its index.
	rounds = rsm.MinIndexed
)

// A cluster is the brokers, as an [admin.Client] that only answers what a daemon in plugin mode asks.
type cluster struct {
	admin.Client
	partitions []*partition
	byID       map[segment.Partition]*partition
	// active are partitions of ourBroker. Only they have a consumer, and all their segments in the bucket.
	active []*partition
	// segments is how many each partition has at first. The first of them was written at began.
	segments int64
	began    time.Time
	logDir   string
}

type partition struct {
	id       segment.Partition
	number   int
	leader   int32
	isActive bool
	// These are its log start and its end. Each offset is a segment.
	start, end atomic.Int64
}

func newCluster(t *testing.T, partitions int, segments int64) *cluster {
	c := &cluster{byID: map[segment.Partition]*partition{}, segments: segments, logDir: t.TempDir()}
	c.began = time.Now().Add(-time.Duration(segments) * segmentPeriod)
	for number := range partitions {
		topic := fmt.Sprintf("topic-%04d", number/partitionsPerTopic)
		sum := sha256.Sum256([]byte(topic))
		id := segment.Partition{Topic: topic, TopicID: segment.UUID(sum[:16]), Index: int32(number % partitionsPerTopic)}
		p := &partition{id: id, number: number, leader: int32(number%brokers + 1)}
		p.end.Store(segments)
		c.partitions = append(c.partitions, p)
		c.byID[id] = p
		if p.leader != ourBroker {
			continue
		}
		c.writeFolder(t, p)
		if len(c.active) < maxActive {
			p.isActive = true
			c.active = append(c.active, p)
		}
	}
	return c
}

// writeFolder gives p an open segment and its leader epochs on the broker's disk.
func (c *cluster) writeFolder(t *testing.T, p *partition) {
	dir := filepath.Join(c.logDir, p.id.String())
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%020d.log", c.segments)), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "leader-epoch-checkpoint"), c.checkpoint(c.segments), 0o600))
}

// epochAt counts no election after the simulation has begun.
func (c *cluster) epochAt(offset int64) int32 {
	return int32(min(offset, c.segments-1) / segmentsPerEpoch)
}

// checkpoint returns the file of the leader epochs up to an offset.
func (c *cluster) checkpoint(offset int64) []byte {
	epochs := c.epochAt(offset) + 1
	text := fmt.Appendf(nil, "0\n%d\n", epochs)
	for epoch := range epochs {
		text = fmt.Appendf(text, "%d %d\n", epoch, epoch*segmentsPerEpoch)
	}
	return text
}

func (c *cluster) timestampAt(offset int64) int64 {
	return c.began.Add(time.Duration(offset) * segmentPeriod).UnixMilli()
}

// segmentAt returns the metadata of a segment, but for its size. A daemon looks in the store for the newest segments
// and for those with the least ids. Both are the active partitions', as the store lacks most segments of the others.
func (c *cluster) segmentAt(p *partition, offset int64) segment.Metadata {
	const spread = 0x9e3779b97f4a7c15 // Multiplying by an odd number scatters ids, and keeps them distinct.
	serial := offset*int64(len(c.partitions)) + int64(p.number)
	m := segment.Metadata{
		ID:          segment.ID{Partition: p.id},
		StartOffset: offset, EndOffset: offset, MaxTimestamp: c.timestampAt(offset), EventTime: c.timestampAt(offset),
		BrokerID: p.leader, Epochs: []segment.Epoch{{Epoch: c.epochAt(offset), Start: offset}}, TxnIndexEmpty: true,
	}
	kbin.AppendInt64(m.ID.UUID[:8], int64(uint64(serial)*spread))
	if p.isActive {
		m.EventTime++
	} else {
		m.ID.UUID[0] = 1
	}
	return m
}

func (c *cluster) busy() []*partition { return c.active[:min(len(c.active), maxBusy)] }

// topicSettings have a retention that lets the segments of all rounds expire.
func (c *cluster) topicSettings() map[string]string {
	retention := time.Duration(c.segments-rounds) * segmentPeriod
	return map[string]string{
		"remote.storage.enable": "true", "cleanup.policy": "delete", "retention.bytes": "-1",
		"retention.ms": strconv.FormatInt(retention.Milliseconds(), 10),
	}
}

func asSettings(name string, values map[string]string) admin.Settings {
	s := kadm.ResourceConfig{Name: name}
	for key, value := range values {
		s.Configs = append(s.Configs, kadm.Config{Key: key, Value: &value, Source: kmsg.ConfigSourceDynamicTopicConfig})
	}
	return admin.Settings{ResourceConfig: s}
}

func (c *cluster) Describe(context.Context) (admin.Cluster, error) {
	described := admin.Cluster{ID: clusterID, Topics: map[string]admin.Topic{}}
	for i := range int32(brokers) {
		described.Brokers = append(described.Brokers, kmsg.MetadataResponseBroker{NodeID: i + 1})
	}
	for _, p := range c.partitions {
		topic := described.Topics[p.id.Topic]
		topic.Name = p.id.Topic
		topic.ID = p.id.TopicID
		replicas := []int32{p.leader}
		topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: p.id.Index, Leader: p.leader, LeaderEpoch: c.epochAt(c.segments), Replicas: replicas, ISR: replicas,
		})
		described.Topics[topic.Name] = topic
	}
	return described, nil
}

// Topic is only asked whether a topic exists, and all do.
func (c *cluster) Topic(_ context.Context, _ int32, p segment.Partition) (admin.Topic, error) {
	return admin.Topic{Name: p.Topic, ID: p.TopicID}, nil
}

func (c *cluster) TopicSettings(_ context.Context, _ int32, topics ...string) (map[string]admin.Settings, error) {
	settings := map[string]admin.Settings{}
	for _, name := range topics {
		settings[name] = asSettings(name, c.topicSettings())
	}
	return settings, nil
}

func (c *cluster) BrokerSettings(context.Context, int32) (admin.Settings, error) {
	return asSettings("broker", map[string]string{"log.dirs": c.logDir, "remote.log.manager.task.interval.ms": "30000"}), nil
}

func (c *cluster) Offsets(_ context.Context, q admin.Query, partitions ...segment.Partition) (answers []admin.Offset) {
	for _, id := range partitions {
		offset := c.byID[id].end.Load()
		if q.Place == admin.LogStart {
			offset = c.byID[id].start.Load()
		}
		answers = append(answers, admin.Offset{Offset: offset, Epoch: c.epochAt(offset)})
	}
	return answers
}
