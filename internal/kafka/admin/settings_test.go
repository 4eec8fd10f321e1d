package admin_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// settings describes a topic as a broker does. Both lists are like "key=value key=value".
// The topic sets own itself, and the broker's settings replace the defaults of this test.
func settings(name, own, brokers string) admin.Settings {
	const defaults = "cleanup.policy=delete retention.ms=700 retention.bytes=-1 local.retention.ms=-2 local.retention.bytes=-2"
	byKey := map[string]kadm.Config{}
	add := func(list string, source kmsg.ConfigSource) {
		for _, pair := range strings.Fields(list) {
			key, value, _ := strings.Cut(pair, "=")
			byKey[key] = kadm.Config{Key: key, Value: &value, Source: source}
		}
	}
	add(defaults, kmsg.ConfigSourceDefaultConfig)
	add(brokers, kmsg.ConfigSourceStaticBrokerConfig)
	add(own, kmsg.ConfigSourceDynamicTopicConfig)
	return admin.Settings{ResourceConfig: kadm.ResourceConfig{Name: name, Configs: slices.Collect(maps.Values(byKey))}}
}

func limits(ms, bytes int64) segment.Retention { return segment.Retention{Ms: ms, Bytes: bytes} }

func TestRetention(t *testing.T) {
	for name, c := range map[string]struct {
		own          string
		whole, local segment.Retention
	}{
		"local limits inherit the whole log's":    {"retention.bytes=50", limits(700, 50), limits(700, 50)},
		"each local limit inherits by itself":     {"retention.bytes=50 local.retention.ms=5", limits(700, 50), limits(5, 50)},
		"a local -1 is no limit, and not inherit": {"local.retention.ms=-1 local.retention.bytes=9", limits(700, -1), limits(-1, 9)},
		"compaction alone expires nothing":        {"cleanup.policy=compact retention.bytes=50", segment.Unlimited, segment.Unlimited},
		"compaction with delete does":             {"cleanup.policy=compact,delete", limits(700, -1), limits(700, -1)},
		"an empty policy keeps for ever":          {"cleanup.policy= local.retention.ms=5", segment.Unlimited, limits(5, -1)},
	} {
		s := settings("orders", c.own, "")
		if got, err := s.Retention(); got != c.whole || err != nil {
			t.Errorf("%s: the retention is %+v, %v; want %+v", name, got, err, c.whole)
		}
		if got, err := s.LocalRetention(); got != c.local || err != nil {
			t.Errorf("%s: the local retention is %+v, %v; want %+v", name, got, err, c.local)
		}
	}
}

// The zero Retention keeps nothing, so it must never come with an error that a caller might overlook.
func TestUnreadableRetentionKeepsEverything(t *testing.T) {
	denied := settings("orders", "", "")
	denied.Err = kerr.TopicAuthorizationFailed
	for name, s := range map[string]admin.Settings{
		"denied":       denied,
		"missing":      {},
		"not a number": settings("orders", "retention.bytes=lots", ""),
	} {
		for _, read := range []func() (segment.Retention, error){s.Retention, s.LocalRetention} {
			if got, err := read(); got != segment.Unlimited || err == nil {
				t.Errorf("%s: got %+v, %v", name, got, err)
			}
		}
	}
}

func TestOffloaded(t *testing.T) {
	for name, c := range map[string]struct {
		topic, own, brokers string
		want                bool
		refusal             string
	}{
		"by time":                     {topic: "orders", own: "local.retention.ms=5", want: true},
		"by size":                     {topic: "orders", own: "local.retention.bytes=5", want: true},
		"copies are disabled":         {topic: "orders", own: "local.retention.ms=5 remote.log.copy.disable=true"},
		"only the broker sets it":     {topic: "orders", brokers: "local.retention.ms=5"},
		"compacted, and does not ask": {topic: "orders", own: "cleanup.policy=compact"},
		"compacted":                   {topic: "orders", own: "local.retention.ms=5", brokers: "cleanup.policy=compact,delete", refusal: "compacted"},
		"internal":                    {topic: "__consumer_offsets", own: "local.retention.ms=5", refusal: "internal"},
		"one underscore is not":       {topic: "_schemas", own: "local.retention.ms=5", want: true},
	} {
		got, err := settings(c.topic, c.own, c.brokers).Offloaded()
		refusalIsRight := err == nil
		if c.refusal != "" {
			refusalIsRight = err != nil && strings.Contains(err.Error(), c.refusal)
		}
		if got != c.want || !refusalIsRight {
			t.Errorf("%s: got %t, %v", name, got, err)
		}
	}
}

func TestLogDirs(t *testing.T) {
	for _, c := range []struct {
		dirs *string
		want []string
	}{
		{nil, []string{"/single"}},
		{new("/a,/b"), []string{"/a", "/b"}},
		{new(" /a ,  /b"), []string{"/a", "/b"}},
		{new("/a, /my disk,"), []string{"/a", "/my disk"}},
	} {
		var s admin.Settings
		s.Configs = []kadm.Config{{Key: "log.dir", Value: new("/single")}, {Key: "log.dirs", Value: c.dirs}}
		if got := s.LogDirs(); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

// brokers gives each topic the settings of the broker that is asked. A broker that has none is frozen.
type brokers struct {
	admin.Client
	settings map[int32]string
	asked    []int32
}

func (b *brokers) TopicSettings(ctx context.Context, broker int32, topics ...string) (map[string]admin.Settings, error) {
	b.asked = append(b.asked, broker)
	list, answers := b.settings[broker]
	if !answers {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	byName := map[string]admin.Settings{}
	for _, name := range topics {
		byName[name] = settings(name, "", list)
	}
	return byName, nil
}

func TestOthersRetention(t *testing.T) {
	const ownBroker = 2
	cluster := admin.Cluster{Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}, {NodeID: 2}, {NodeID: 3}, {NodeID: 4}}}
	for name, c := range map[string]struct {
		own     string
		brokers map[int32]string
		want    segment.Retention // The zero value lengthens no retention.
		asked   []int32
		took    time.Duration
	}{
		"each limit is the longest of two other brokers": {
			brokers: map[int32]string{1: "retention.ms=900 retention.bytes=10", 3: "retention.ms=800 retention.bytes=20", 4: "retention.ms=-1"},
			want:    limits(900, 20), asked: []int32{1, 3},
		},
		"an inherited cleanup.policy is enough to ask": {
			own: "retention.ms=1 retention.bytes=1", brokers: map[int32]string{1: "cleanup.policy=compact", 3: ""},
			want: segment.Unlimited, asked: []int32{1, 3},
		},
		"a topic that inherits nothing costs no request": {own: "retention.ms=1 retention.bytes=1 cleanup.policy=delete"},
		"a frozen broker is left out": {
			brokers: map[int32]string{3: "retention.bytes=20", 4: "retention.ms=-1"},
			want:    limits(700, 20), asked: []int32{1, 3}, took: 3 * time.Second,
		},
		"so is one whose answer is unreadable": {
			brokers: map[int32]string{1: "retention.ms=soon", 3: "retention.bytes=20"},
			want:    limits(700, 20), asked: []int32{1, 3},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := &brokers{settings: c.brokers}
			topics := map[string]admin.Settings{"orders": settings("orders", c.own, "")}
			began := time.Now()
			got := admin.OthersRetention(t.Context(), client, cluster, ownBroker, topics)["orders"]
			if got != c.want || !slices.Equal(client.asked, c.asked) || time.Since(began) != c.took {
				t.Errorf("%s: got %+v from the brokers %v after %v", name, got, client.asked, time.Since(began))
			}
		})
	}
}
