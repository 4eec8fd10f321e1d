package descriptor

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/logdir"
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

// The partitions are as package tiering completes them in each mode. Their log has epoch 1 from
// offset 0, epoch 3 from 30 and epoch 5 from 60, and the broker's checkpoint is cut at 40.
func TestOf(t *testing.T) {
	config := func(key, value string, source kmsg.ConfigSource) kadm.Config {
		return kadm.Config{Key: key, Value: &value, Source: source}
	}
	settingsWith := func(key, value string) admin.Settings {
		return admin.Settings{ResourceConfig: kadm.ResourceConfig{Configs: []kadm.Config{
			config(key, value, kmsg.ConfigSourceDynamicTopicConfig),
			config("retention.ms", "1000", kmsg.ConfigSourceDefaultConfig),
			config("retention.bytes", "-1", kmsg.ConfigSourceDefaultConfig),
			config("cleanup.policy", "delete", kmsg.ConfigSourceDefaultConfig),
			config("segment.ms", "5", kmsg.ConfigSourceDefaultConfig),
		}}}
	}
	third := segment.EpochStart{Epoch: 3, Start: 30, Previous: 1}
	fifth := segment.EpochStart{Epoch: 5, Start: 60, Previous: 3}
	log := logdir.Log{Epochs: []segment.Epoch{{Epoch: 3, Start: 40}, {Epoch: 5, Start: 60}}}
	topic := admin.Topic{Partitions: make([]kmsg.MetadataResponseTopicPartition, 4)}
	topic.Partitions[fake.Partition.Index].Replicas = []int32{1, 2}
	life := segment.UUID{7}

	for name, c := range map[string]struct {
		partition tiering.Partition
		want      *rsm.Descriptor
	}{
		"plugin": {
			tiering.Partition{
				Settings: settingsWith("remote.storage.enable", "true"), Summary: rlmm.Summary{Served: true},
				Start: 40, LogStart: 40, CutEpoch: new(int32(3)), Log: log,
			},
			&rsm.Descriptor{
				Life: life, ClusterID: "cluster", Partitions: 4, Replicas: 2,
				Settings: map[string]string{"remote.storage.enable": "true", "retention.ms": "1000", "retention.bytes": "-1", "cleanup.policy": "delete"},
				LogStart: 40, StartEpoch: new(int32(3)), EpochStarts: []segment.EpochStart{fifth},
			},
		},
		"offload": {
			tiering.Partition{
				Settings: settingsWith("local.retention.ms", "1"), Summary: rlmm.Summary{Served: true, Gaps: []segment.Range{{First: 12, Last: 19}}},
				Start: 40, LogStart: 10, Log: log, RecordedEpochs: []segment.EpochStart{fifth, third},
			},
			&rsm.Descriptor{
				Life: life, ClusterID: "cluster", Partitions: 4, Replicas: 2,
				Settings: map[string]string{"local.retention.ms": "1", "retention.ms": "1000", "retention.bytes": "-1", "cleanup.policy": "delete"},
				LogStart: 10, Gaps: [][2]int64{{12, 19}}, EpochStarts: []segment.EpochStart{third, fifth},
			},
		},
		"no claim": {tiering.Partition{Summary: rlmm.Summary{Followed: true}}, nil},
	} {
		c.partition.ID = fake.Partition
		got := Of(&tiering.Snapshot{
			Life:       life,
			Cluster:    admin.Cluster{ID: "cluster", Topics: map[string]admin.Topic{fake.Partition.Topic: topic}},
			Partitions: []*tiering.Partition{&c.partition},
		})
		if !reflect.DeepEqual(got[fake.Partition], c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got[fake.Partition], c.want)
		}
	}
}

func TestAWriterWritesWhatTheBucketLacks(t *testing.T) {
	store := fake.NewStore()
	bucket, err := rsm.New(store, rsm.Options{})
	must(t, err)
	var puts atomic.Int32
	var putErr, confirmErr error
	store.SetHook(func(_ context.Context, call string, do func() error) error {
		if !strings.HasPrefix(call, "Put") {
			return do()
		}
		puts.Add(1)
		if putErr != nil {
			return putErr
		}
		return do()
	})
	writer := Writer{Bucket: bucket, ConfirmStore: func(context.Context) error { return confirmErr }}
	partition := func(index int) segment.Partition {
		return segment.Partition{TopicID: fake.Partition.TopicID, Topic: "orders", Index: int32(index)}
	}

	// Each step follows the one before it. Descriptors are given by their log starts, for partition 0 and 1.
	for _, step := range []struct {
		name               string
		otherWrites        bool
		wanted             []int64
		putErr, confirmErr error
		puts               int32
		stored             []int64
	}{
		{name: "at first", wanted: []int64{1, 1}, puts: 2, stored: []int64{1, 1}},
		{name: "no change", wanted: []int64{1, 1}, stored: []int64{1, 1}},
		{name: "one change", wanted: []int64{1, 2}, puts: 1, stored: []int64{1, 2}},
		{name: "a failure", wanted: []int64{3, 2}, putErr: rsm.ErrDenied, puts: 1, stored: []int64{1, 2}},
		{name: "after the failure", wanted: []int64{3, 2}, puts: 1, stored: []int64{3, 2}},
		{name: "another store", wanted: []int64{4, 4}, confirmErr: rlmm.ErrOtherStore, stored: []int64{3, 2}},
		{name: "the right store again", wanted: []int64{4, 4}, puts: 2, stored: []int64{4, 4}},
		{name: "partition 1 has another leader", wanted: []int64{4}, stored: []int64{4, 4}},
		{name: "it is back as it was", wanted: []int64{4, 4}, stored: []int64{4, 4}},
		{name: "it has another leader again", wanted: []int64{4}, stored: []int64{4, 4}},
		{name: "it is back, and the other has written", otherWrites: true, wanted: []int64{4, 4}, puts: 1, stored: []int64{4, 4}},
	} {
		wanted := Set{}
		for i, start := range step.wanted {
			wanted[partition(i)] = &rsm.Descriptor{LogStart: start}
		}
		if step.otherWrites {
			must(t, bucket.WriteDescriptor(t.Context(), partition(1), rsm.Descriptor{LogStart: 9}))
		}
		puts.Store(0)
		putErr = step.putErr
		confirmErr = step.confirmErr
		err := writer.Write(t.Context(), wanted)
		if !errors.Is(err, cmp.Or(putErr, confirmErr)) || puts.Load() != step.puts {
			t.Errorf("%s: got %v after %d writes, want %d", step.name, err, puts.Load(), step.puts)
		}
		for i, want := range step.stored {
			got, err := bucket.ReadDescriptor(t.Context(), partition(i))
			must(t, err)
			if got == nil || got.LogStart != want {
				t.Errorf("%s: partition %d has %+v, want the log start %d", step.name, i, got, want)
			}
		}
	}
}

func TestANewDaemonWritesOnlyTheDescriptorsThatDiffer(t *testing.T) {
	for _, count := range []int32{20, 200} {
		store := fake.NewStore()
		bucket, err := rsm.New(store, rsm.Options{})
		must(t, err)
		// The settings are those of the topic "changed", which has two partitions.
		descriptors := func(retention string) Set {
			set := Set{}
			for i := range count {
				p := segment.Partition{Topic: "orders", Index: i}
				d := &rsm.Descriptor{
					Life: segment.UUID{1}, Settings: map[string]string{"retention.ms": "1"}, StartEpoch: new(int32(1)),
					Gaps: [][2]int64{{1, 2}}, EpochStarts: []segment.EpochStart{{Epoch: 2, Start: 9, Previous: 1}},
				}
				if i < 2 {
					p.Topic = "changed"
					d = &rsm.Descriptor{Settings: map[string]string{"retention.ms": retention}}
				}
				set[p] = d
			}
			return set
		}
		confirm := func(context.Context) error { return nil }
		must(t, (&Writer{Bucket: bucket, ConfirmStore: confirm}).Write(t.Context(), descriptors("1")))
		store.Set("tierd-topics/orders-AAAAAAAAAAAAAAAAAAAAAA/5.json", []byte("damaged"))

		calls := store.Record()
		restarted := Writer{Bucket: bucket, ConfirmStore: confirm}
		must(t, restarted.Write(t.Context(), descriptors("1")))
		if puts := calls.Take().Count("Put"); puts != 1 {
			t.Errorf("a start with %d partitions, one of them damaged, took %d writes", count, puts)
		}
		must(t, restarted.Write(t.Context(), descriptors("2")))
		if got := calls.Take(); len(got) != 2 || got.Count("Put tierd-topics/changed") != 2 {
			t.Errorf("a change of one topic's settings took %q", got)
		}
	}
}
