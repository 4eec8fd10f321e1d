package migrate

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testCluster has the brokers 1 and 2, and the topic of fake.Partition.
type testCluster struct {
	admin.Client
	// notSwitched is a broker that runs Kafka's metadata manager, or 0.
	notSwitched          int32
	logStart, localStart int64
	leaderErr            error
}

func settingsOf(values map[string]string) (s admin.Settings) {
	for key, value := range values {
		s.Configs = append(s.Configs, kadm.Config{Key: key, Value: &value, Source: kmsg.ConfigSourceDynamicTopicConfig})
	}
	return s
}

func (c *testCluster) BrokerSettings(_ context.Context, broker int32) (admin.Settings, error) {
	class := config.MetadataClass
	if broker == c.notSwitched {
		class = "TopicBasedRemoteLogMetadataManager"
	}
	return settingsOf(map[string]string{"remote.log.metadata.manager.class.name": class}), nil
}

func (c *testCluster) TopicSettings(_ context.Context, _ int32, topics ...string) (map[string]admin.Settings, error) {
	unlimited := settingsOf(map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"})
	return map[string]admin.Settings{topics[0]: unlimited}, nil
}

func (c *testCluster) Offsets(_ context.Context, q admin.Query, _ ...segment.Partition) []admin.Offset {
	if q.Place == admin.LocalStart {
		return []admin.Offset{{Offset: c.localStart, Err: c.leaderErr}}
	}
	return []admin.Offset{{Offset: c.logStart, Err: c.leaderErr}}
}

// newEnv returns an Env with empty metadata. Its bucket has a segment of fake.Partition for each range.
func newEnv(t *testing.T, mode tiering.Mode, cluster *testCluster, stored ...segment.Range) *env.Env {
	bucket, err := rsm.New(fake.NewStore(), rsm.Options{})
	must(t, err)
	for _, r := range stored {
		must(t, fake.NewSegment(t, r.First, r.Last).Upload(t.Context(), bucket))
	}
	e := &env.Env{Mode: mode, Bucket: bucket, Connection: env.Connection{Admin: cluster}}
	e.Metadata = rlmm.NewClient(fake.NewLog(1), rlmm.Options{Bucket: bucket, Offload: mode == tiering.Offload})
	e.Cluster = admin.Cluster{
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}, {NodeID: 2}},
		Topics: map[string]admin.Topic{fake.Partition.Topic: {
			ID: fake.Partition.TopicID, Partitions: []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{1, 2}}},
		}},
	}
	must(t, e.Load(t.Context()))
	return e
}

func TestAnImportWaitsForEveryBroker(t *testing.T) {
	for name, c := range map[string]struct {
		mode        tiering.Mode
		notSwitched int32
		liveBrokers int
		request     Request
		want        string // a part of the error
	}{
		"all have switched":          {mode: tiering.Plugin, liveBrokers: 2},
		"one has not":                {mode: tiering.Plugin, liveBrokers: 2, notSwitched: 2, want: "broker 2 does not"},
		"the same, from the bucket":  {mode: tiering.Plugin, liveBrokers: 2, notSwitched: 2, request: Request{FromBucket: true}, want: "broker 2 does not"},
		"one with a replica is down": {mode: tiering.Plugin, liveBrokers: 1, want: "broker 2 is down"},
		"offload mode asks nobody":   {mode: tiering.Offload, liveBrokers: 1, notSwitched: 1, request: Request{FromBucket: true}},
		"offload has no manager":     {mode: tiering.Offload, liveBrokers: 2, want: "use --from-bucket"},
	} {
		e := newEnv(t, c.mode, &testCluster{notSwitched: c.notSwitched})
		e.Cluster.Brokers = e.Cluster.Brokers[:c.liveBrokers]
		err := checkManagers(t.Context(), e, c.request)
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if errors.Is(err, ErrNotSwitched) != strings.HasPrefix(c.want, "broker") {
			t.Errorf("%s: %v is wrong about ErrNotSwitched", name, err)
		}
	}
}

func TestWhichPartitionsAreImported(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*testing.T, *env.Env)
		want   int
	}{
		"one that is not served": {func(*testing.T, *env.Env) {}, 1},
		"one that is served": {func(t *testing.T, e *env.Env) {
			plan, err := NewPlan(t.Context(), e, Request{FromBucket: true})
			must(t, err)
			must(t, plan.Apply(t.Context()))
		}, 0},
		"its topic is gone": {func(_ *testing.T, e *env.Env) { e.Cluster.Topics = nil }, 0},
		"another topic has its name": {func(_ *testing.T, e *env.Env) {
			e.Cluster.Topics[fake.Partition.Topic] = admin.Topic{ID: segment.UUID{9}}
		}, 0},
		"a restore is filling it": {func(t *testing.T, e *env.Env) {
			must(t, e.Metadata.SetRestoreLock(t.Context(), fake.Partition.Topic, []byte("{}")))
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t, tiering.Plugin, &testCluster{localStart: 2}, segment.Range{First: 0, Last: 1})
			c.change(t, e)
			plan, err := NewPlan(t.Context(), e, Request{FromBucket: true})
			must(t, err)
			if len(plan.Partitions) != c.want {
				t.Errorf("the plan has %+v, want %d partitions", plan.Partitions, c.want)
			}
		})
	}
}

// The leader's log starts at 50.
func TestTheLogStartOfAnImport(t *testing.T) {
	const noDescriptor = -1
	for name, c := range map[string]struct {
		mode                tiering.Mode
		described, recorded int64
		isOfEarlierLife     bool
		want                int64
	}{
		"the plugin's leader knows it":     {mode: tiering.Plugin, described: 70, recorded: 80, want: 50},
		"offload: nothing says":            {mode: tiering.Offload, described: noDescriptor, recorded: -1, want: 0},
		"offload: only the metadata says":  {mode: tiering.Offload, described: noDescriptor, recorded: 20, want: 20},
		"offload: the metadata is ahead":   {mode: tiering.Offload, described: 10, recorded: 20, want: 20},
		"offload: the descriptor is ahead": {mode: tiering.Offload, described: 30, recorded: 20, want: 30},
		"offload: the metadata was lost":   {mode: tiering.Offload, described: 10, recorded: 20, isOfEarlierLife: true, want: 10},
	} {
		e := newEnv(t, c.mode, &testCluster{logStart: 50})
		partition := catalog.Partition{Partition: fake.Partition}
		if c.described != noDescriptor {
			partition.Descriptor = &rsm.Descriptor{LogStart: c.described, Life: e.Metadata.Life()}
		}
		if c.isOfEarlierLife {
			partition.Descriptor.Life = segment.UUID{9}
		}
		p := &Plan{env: e, summaries: map[segment.Partition]rlmm.Summary{fake.Partition: {LogStart: c.recorded}}}
		got, err := p.logStart(t.Context(), partition)
		if err != nil || got != c.want {
			t.Errorf("%s: got %d and %v, want %d", name, got, err, c.want)
		}
	}
}

// The bucket has the offsets 0 to 1, and 4 to 5.
func TestMissingOffsetsStopAnImport(t *testing.T) {
	hole := segment.Range{First: 2, Last: 3}
	for name, c := range map[string]struct {
		leader    testCluster
		allowGaps bool
		missing   []segment.Range
		refusal   string // a part of the error
	}{
		"the leader still has the hole": {leader: testCluster{localStart: 2}},
		"the hole has expired":          {leader: testCluster{logStart: 4, localStart: 6}},
		"nobody has it":                 {leader: testCluster{localStart: 6}, missing: []segment.Range{hole}, refusal: "--allow-gaps"},
		"the same, and allowed":         {leader: testCluster{localStart: 6}, missing: []segment.Range{hole}, allowGaps: true},
		"the end is missing":            {leader: testCluster{logStart: 4, localStart: 8}, missing: []segment.Range{{First: 6, Last: 7}}, refusal: "--allow-gaps"},
		"no leader, and gaps allowed":   {leader: testCluster{leaderErr: errors.New("no leader")}, allowGaps: true, refusal: "could not be checked"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t, tiering.Plugin, &c.leader, segment.Range{First: 0, Last: 1}, segment.Range{First: 4, Last: 5})
			plan, err := NewPlan(t.Context(), e, Request{FromBucket: true, AllowGaps: c.allowGaps})
			must(t, err)
			var missing []segment.Range
			for _, partition := range plan.Partitions {
				missing = append(missing, partition.Missing...)
			}
			if !slices.Equal(missing, c.missing) {
				t.Errorf("%v are missing, want %v", missing, c.missing)
			}

			err = plan.Apply(t.Context())
			if c.refusal == "" {
				must(t, err)
			} else if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
			_, served, err := e.Metadata.ServedCopies(t.Context(), fake.Partition)
			must(t, err)
			if served != (c.refusal == "") {
				t.Errorf("served is %v", served)
			}
		})
	}
}

func TestPartitionsArePlannedSideBySideAndInOrder(t *testing.T) {
	for count, inSeries := range map[int]int{8: 12, 80: 40} {
		synctest.Test(t, func(t *testing.T) {
			e := newEnv(t, tiering.Offload, &testCluster{logStart: 3})
			store := fake.NewStore()
			var err error
			e.Bucket, err = rsm.New(store, rsm.Options{})
			must(t, err)
			for _, segments := range fake.FillTopics(t, e.Bucket, count) {
				p := segments[0].ID.Partition
				e.Cluster.Topics[p.Topic] = admin.Topic{ID: p.TopicID}
			}
			delay := fake.NewDelay()
			store.SetHook(delay.Hook)
			plan, err := NewPlan(t.Context(), e, Request{FromBucket: true})
			must(t, err)
			delay.Check(t, "the plan", inSeries, rsm.ParallelListings)
			for i, p := range plan.Partitions {
				if p.id != fake.TopicPartition(i) || p.Segments != 3 || p.Missing != nil {
					t.Errorf("partition %d is %+v", i, p)
				}
			}
			if len(plan.Partitions) != count {
				t.Errorf("%d of %d partitions are planned", len(plan.Partitions), count)
			}
		})
	}
}
