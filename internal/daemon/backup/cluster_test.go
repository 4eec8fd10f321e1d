package backup

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

const noLeader = -1

// A cluster answers what a backup asks of the brokers. They share one log directory, and their replicas never differ.
type cluster struct {
	admin.Client
	admin.BackupClient
	t   *testing.T
	dir string

	mu      sync.Mutex
	topics  map[string]*topic
	created byte
	// positions has each group's offsets, by topic.
	positions  map[string]map[string]int64
	committing []string
	acls       []clusterstate.ACL
	// failing has the errors of the requests that fail, by the names of their methods.
	failing map[string]error
	// unreadGroup is one whose coordinator is down.
	unreadGroup string
	// trickle, if set, is how long a fetch takes. It then brings one batch.
	trickle time.Duration
}

// A topic has one partition, whose batches have one record each.
type topic struct {
	*cluster
	id       segment.Partition
	settings map[string]string

	leader     int32
	epochs     []segment.Epoch
	start, end int64
	records    []record
	// hidden says that tierd lacks the ACL to see the topic, and silent that its leader gives no offsets.
	hidden, silent bool
}

// A record with no value is a tombstone.
type record struct {
	offset     int64
	key, value string
	batch      []byte
}

func newCluster(t *testing.T) *cluster {
	return &cluster{t: t, dir: t.TempDir(), topics: map[string]*topic{}, positions: map[string]map[string]int64{}, failing: map[string]error{}}
}

func (c *cluster) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// fail makes a request fail from now on, or with nil succeed again.
func (c *cluster) fail(method string, err error) { c.change(func() { c.failing[method] = err }) }

// create takes the place of any topic of that name. Broker 1 leads the new one.
func (c *cluster) create(name, policy string) *topic {
	t := &topic{cluster: c, leader: 1, epochs: []segment.Epoch{{}}}
	t.settings = map[string]string{"cleanup.policy": policy, "delete.retention.ms": "60000"}
	t.change(func() {
		c.created++
		t.id = segment.Partition{Topic: name, TopicID: segment.UUID{1, c.created}}
		c.topics[name] = t
	})
	return t
}

// change brings the partition's folder in line afterwards.
func (t *topic) change(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	checkpoint := fmt.Appendf(nil, "0\n%d\n", len(t.epochs))
	for _, e := range t.epochs {
		checkpoint = fmt.Appendf(checkpoint, "%d %d\n", e.Epoch, e.Start)
	}
	folder := filepath.Join(t.dir, t.id.String())
	must(t.t, os.MkdirAll(folder, 0o700))
	for name, content := range map[string][]byte{
		"leader-epoch-checkpoint": checkpoint, "partition.metadata": []byte("topic_id: " + t.id.TopicID.String()),
		"00000000000000000000.log": t.batchesFrom(0, len(t.records)),
	} {
		_ = os.Remove(filepath.Join(folder, name)) // Some file systems flush a file that is overwritten.
		must(t.t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
}

func (t *topic) epoch() int32 { return t.epochs[len(t.epochs)-1].Epoch }

func (t *topic) batchesFrom(offset int64, most int) (batches []byte) {
	for _, r := range t.records {
		if r.offset >= offset && most > 0 {
			batches = append(batches, r.batch...)
			most--
		}
	}
	return batches
}

func (t *topic) appendRecord(key, value string) {
	encoded := kmsg.Record{Key: []byte(key)}
	if value != "" {
		encoded.Value = []byte(value)
	}
	now := time.Now().UnixMilli()
	data := batch.Encode(kmsg.RecordBatch{
		FirstOffset: t.end, PartitionLeaderEpoch: t.epoch(), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, NumRecords: 1, Records: batch.AppendRecord(nil, encoded),
	})
	t.records = append(t.records, record{offset: t.end, key: key, value: value, batch: data})
	t.end++
}

func (t *topic) put(key, value string) { t.change(func() { t.appendRecord(key, value) }) }

// produce appends records that each have a key of their own.
func (t *topic) produce(count int) {
	t.change(func() {
		for range count {
			t.appendRecord(fmt.Sprint("key ", t.end), fmt.Sprint(t.id.TopicID, " ", t.end))
		}
	})
}

// deleteBefore raises the log start, as retention and DeleteRecords do.
func (t *topic) deleteBefore(offset int64) {
	t.change(func() {
		t.start = max(t.start, offset)
		t.records = slices.DeleteFunc(t.records, func(r record) bool { return r.offset < offset })
	})
}

// clean leaves the last record of each key, and no tombstone. The log's last record stays, as it is in the active segment.
func (t *topic) clean() {
	t.change(func() {
		last := map[string]int64{}
		for _, r := range t.records {
			last[r.key] = r.offset
		}
		t.records = slices.DeleteFunc(t.records, func(r record) bool {
			return r.offset != t.end-1 && (r.offset != last[r.key] || r.value == "")
		})
	})
}

// elect begins a new leader epoch.
func (t *topic) elect(leader int32) {
	t.change(func() {
		next := segment.Epoch{Epoch: t.epoch() + 1, Start: t.end}
		t.leader = leader
		t.epochs = slices.DeleteFunc(t.epochs, func(e segment.Epoch) bool { return e.Start == t.end })
		t.epochs = append(t.epochs, next)
	})
}

// table returns what a consumer has once it has read the whole log.
func (t *topic) table() table {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := table{}
	for _, r := range t.records {
		all.apply(r.key, r.value)
	}
	return all
}

// A table has the last value of each key that is not deleted.
type table map[string]string

func (t table) apply(key, value string) {
	t[key] = value
	if value == "" {
		delete(t, key)
	}
}

// commit sets a group's offset in the topic.
func (t *topic) commit(group string, offset int64) {
	t.change(func() {
		if t.positions[group] == nil {
			t.positions[group] = map[string]int64{}
		}
		t.positions[group][t.id.Topic] = offset
	})
}

// ledBy finds a partition by its name, as most requests do.
func (c *cluster) ledBy(broker int32, p segment.Partition) (*topic, error) {
	t := c.topics[p.Topic]
	switch {
	case t == nil:
		return nil, kerr.UnknownTopicOrPartition
	case t.hidden:
		return nil, kerr.TopicAuthorizationFailed
	case t.leader == noLeader || (broker != admin.AnyBroker && broker != t.leader):
		return nil, kerr.NotLeaderForPartition
	}
	return t, nil
}

func (c *cluster) Describe(context.Context) (admin.Cluster, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	described := admin.Cluster{ID: "cluster", Topics: map[string]admin.Topic{}}
	for name, t := range c.topics {
		partitions := []kmsg.MetadataResponseTopicPartition{{Leader: t.leader, LeaderEpoch: t.epoch(), Replicas: []int32{1, 2}}}
		if !t.hidden {
			described.Topics[name] = admin.Topic{Name: name, ID: t.id.TopicID, Partitions: partitions}
		}
	}
	return described, nil
}

func settingsOf(values map[string]string) (s admin.Settings) {
	for key, value := range values {
		s.Configs = append(s.Configs, kadm.Config{Key: key, Value: &value, Source: kmsg.ConfigSourceDynamicTopicConfig})
	}
	return s
}

func (c *cluster) TopicSettings(_ context.Context, _ int32, names ...string) (map[string]admin.Settings, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := map[string]admin.Settings{}
	for _, name := range names {
		s := settingsOf(c.topics[name].settings)
		s.Err = c.failing["TopicSettings"]
		all[name] = s
	}
	return all, nil
}

func (c *cluster) BrokerSettings(context.Context, int32) (admin.Settings, error) {
	return settingsOf(map[string]string{"log.dirs": c.dir}), nil
}

func (c *cluster) Offsets(_ context.Context, q admin.Query, partitions ...segment.Partition) []admin.Offset {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers := make([]admin.Offset, len(partitions))
	for i, p := range partitions {
		t, err := c.ledBy(q.Broker, p)
		switch {
		case err != nil:
			answers[i].Err = err
		case t.silent:
			answers[i].Err = kerr.RequestTimedOut
		case q.Place == admin.LogStart || q.Place == admin.LocalStart:
			answers[i] = admin.Offset{Offset: t.start, Epoch: segment.EpochAt(t.epochs, t.start)}
		default:
			answers[i] = admin.Offset{Offset: t.end, Epoch: t.epoch()}
		}
	}
	return answers
}

func (c *cluster) EndOfEpoch(_ context.Context, leader admin.Leader, p segment.Partition, epoch int32) (int32, int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.ledBy(leader.Broker, p)
	if err != nil {
		return 0, 0, err
	}
	last := epoch
	for _, e := range t.epochs {
		if e.Epoch > epoch {
			return last, e.Start, nil
		}
		last = e.Epoch
	}
	return last, t.end, nil
}

func (c *cluster) Positions(context.Context, []clusterstate.Group) (admin.Positions, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.failing["Positions"]
	if err != nil {
		return admin.Positions{}, err
	}
	all := admin.Positions{ByTopic: map[string][]clusterstate.Position{}, Read: map[clusterstate.Group]bool{}}
	for _, name := range slices.Sorted(maps.Keys(c.positions)) {
		if name == c.unreadGroup {
			err = kerr.CoordinatorNotAvailable
			continue
		}
		group := clusterstate.Group{Name: name}
		all.Read[group] = true
		for topic, offset := range c.positions[name] {
			all.ByTopic[topic] = append(all.ByTopic[topic], clusterstate.Position{Group: group, Offset: offset})
		}
	}
	return all, err
}

func (c *cluster) Committing(context.Context) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.committing), c.failing["Committing"]
}

func (c *cluster) ACLs(context.Context) ([]clusterstate.ACL, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.failing["ACLs"]; err != nil {
		return nil, err
	}
	return c.acls, nil
}

func (*cluster) Quotas(context.Context) ([]clusterstate.Quota, error)  { return nil, nil }
func (*cluster) ScramUsers(context.Context) ([]string, error)          { return nil, nil }
func (*cluster) LackedRights(context.Context, int32) ([]string, error) { return nil, nil }

type fetcher struct {
	*cluster
	broker int32
	wait   time.Duration
}

func (c *cluster) NewFetcher(broker int32, wait time.Duration) (admin.Fetcher, error) {
	return fetcher{cluster: c, broker: broker, wait: wait}, nil
}

func (fetcher) Close() {}

// Fetch always takes all of its wait.
func (f fetcher) Fetch(ctx context.Context, from map[segment.Partition]admin.FetchPosition) (map[segment.Partition]admin.Fetched, error) {
	var trickle time.Duration
	f.change(func() { trickle = f.trickle })
	if !retry.Sleep(ctx, max(f.wait, trickle)) {
		return nil, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.failing["Fetch"]; err != nil {
		return nil, err
	}
	answers := map[segment.Partition]admin.Fetched{}
	for p, position := range from {
		t, err := f.ledBy(f.broker, p)
		switch {
		case err != nil:
			answers[p] = admin.Fetched{Err: err}
		case t.id != p:
			answers[p] = admin.Fetched{Err: kerr.UnknownTopicID}
		case position.LeaderEpoch != t.epoch():
			answers[p] = admin.Fetched{Err: kerr.FencedLeaderEpoch}
		case position.Offset < t.start:
			answers[p] = admin.Fetched{Err: kerr.OffsetOutOfRange}
		case trickle > 0:
			answers[p] = admin.Fetched{Batches: t.batchesFrom(position.Offset, 1), HighWatermark: t.end}
		default:
			answers[p] = admin.Fetched{Batches: t.batchesFrom(position.Offset, len(t.records)), HighWatermark: t.end}
		}
	}
	return answers, nil
}
