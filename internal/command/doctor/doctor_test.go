package doctor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/kafka/admin"
)

const (
	anyBroker = `node.id=1 log.dirs=/kafka/logs listeners=PLAINTEXT://127.0.0.1:9093,CLIENT://127.0.0.1:9192
		rsm.config.storage.s3.bucket.name=cold rsm.config.fetch.chunk.cache.path=/cache `
	pluginBroker = anyBroker + `remote.log.storage.system.enable=true remote.log.metadata.manager.listener.name=PLAINTEXT socket.send.buffer.bytes=-1
		remote.log.storage.manager.class.name=tierd.kafka.StorageManager remote.log.metadata.manager.class.name=tierd.kafka.MetadataManager `
	offloadBroker = anyBroker + `rsm.config.gateway.listen=127.0.0.1:9092 rsm.config.gateway.upstream=127.0.0.1:9192 `
)

// pairs reads words like key=value, of which a later one wins.
func pairs(text string) map[string]string {
	values := map[string]string{}
	for word := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(word, "=")
		values[key] = value
	}
	return values
}

// checkerFor has no dialer, so no test can reach a store or a broker.
func checkerFor(file map[string]string) *checker {
	return newChecker(env.New(nil, config.ParseServer(file)))
}

// expect wants one finding for each text, which is its status, a colon, and a part of its detail.
func expect(t *testing.T, what string, c *checker, want ...string) {
	t.Helper()
	fits := len(c.findings) == len(want)
	for i := 0; fits && i < len(want); i++ {
		status, detail, _ := strings.Cut(want[i], ": ")
		fits = c.findings[i].Status == Status(status) && strings.Contains(c.findings[i].Detail, detail)
	}
	if !fits {
		t.Errorf("%s: got %+v, want %q", what, c.findings, want)
	}
}

func TestSettings(t *testing.T) {
	const kafkasManager = "remote.log.metadata.manager.class.name= "
	for _, c := range []struct {
		broker, change string
		want           []string
	}{
		{pluginBroker, "", []string{"ok: plugin mode"}},
		{pluginBroker, "remote.log.storage.system.enable=false", []string{"fail: tiering is off"}},
		{pluginBroker, "remote.log.storage.manager.class.name=io.aiven.Manager", []string{"fail: set it to tierd.kafka.StorageManager"}},
		{pluginBroker, "remote.log.storage.manager.impl.prefix=rsm.config.", []string{"ok: plugin mode"}},
		{pluginBroker, "remote.log.metadata.manager.impl.prefix=x.", []string{"fail: only the keys after rlmm.config."}},
		{pluginBroker, "remote.log.metadata.manager.listener.name=", []string{"fail: listener.name is missing"}},
		{pluginBroker, "remote.log.metadata.manager.class.name=Tierd.Manager", []string{"fail: names no class of tierd's", "warn: not tierd's"}},
		{pluginBroker, "rsm.config.storage.s3.bucket.name= rlmm.config.x=1", []string{"fail: bucket.name is missing", "warn: x is unknown"}},
		{pluginBroker, kafkasManager + "rlmm.config.x=1 rsm.config.y=1", []string{"ok: plugin mode", "warn: y is unknown", "warn: not tierd's"}},
		{pluginBroker, "socket.send.buffer.bytes=", []string{"ok: plugin mode", "warn: set socket.send.buffer.bytes=-1"}},
		{offloadBroker, "", []string{"ok: offload mode"}},
		{offloadBroker, "rsm.config.gateway.upstream=", []string{"fail: gateway.upstream is missing"}},
	} {
		checker := checkerFor(pairs(c.broker + c.change))
		checker.checkSettings()
		expect(t, c.change, checker, c.want...)
	}
}

func TestSendBuffer(t *testing.T) {
	const linuxsLimit, unknown = 212992, 0
	for _, c := range []struct {
		value string
		limit int64
		want  string
	}{
		{"-1", linuxsLimit, ""},
		{"4194304", 4 << 20, ""},
		{"4194304", unknown, ""},
		{"", 4 << 20, "is missing, and so 102400"},
		{"102400", 4 << 20, "is 102400, which slows"},
		{"4MB", 4 << 20, "is 4MB, which slows"},
		{"4194304", linuxsLimit, "net.core.wmem_max cuts it to 212992"},
	} {
		got := sendBufferAdvice(c.value, c.limit)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%q under a limit of %d: got %q, want %q", c.value, c.limit, got, c.want)
		}
	}
}

func TestCacheFolder(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	const size, class = "rsm.config.fetch.chunk.cache.size=", "rsm.config.fetch.chunk.cache.class="
	for _, c := range []struct{ path, change, want string }{
		{"not/made/yet", size + "8388608", "ok: has room for 8.4 MB"},
		{"logs-cache", size + "8388608", "ok: has room"},
		{"logs/cache", "", "fail: is in the log directory"},
		{"file/cache", "", "fail: cannot be written"},
		{"cache", size + "-1", "warn: less than the cache may take"},
		{"logs/cache", class + "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache", "ok: 134 MB of memory"},
	} {
		file := pairs(pluginBroker + c.change)
		file["log.dirs"] = filepath.Join(dir, "other") + "," + filepath.Join(dir, "logs")
		file["rsm.config.fetch.chunk.cache.path"] = filepath.Join(dir, c.path)
		checker := checkerFor(file)
		checker.checkCache()
		expect(t, c.path, checker, c.want)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 {
		t.Errorf("the checks have left %v, %v", entries, err)
	}
}

// oneTopic is a cluster that answers only for the settings of its topic.
type oneTopic struct {
	admin.Client
	settings admin.Settings
}

func (o oneTopic) TopicSettings(context.Context, int32, ...string) (map[string]admin.Settings, error) {
	return map[string]admin.Settings{o.settings.Name: o.settings}, nil
}

func checkTopic(t *testing.T, broker string, settings admin.Settings) *checker {
	c := checkerFor(pairs(broker))
	c.Admin = oneTopic{settings: settings}
	c.Cluster.Topics = map[string]admin.Topic{settings.Name: {}}
	c.checkTopics(t.Context())
	return c
}

// topicWith returns the settings of a topic that sets some itself.
func topicWith(own string) admin.Settings {
	const defaults = "cleanup.policy=delete segment.ms=86400000 retention.ms=1000 retention.bytes=-1 " +
		"local.retention.ms=-2 local.retention.bytes=-2 "
	topic := kadm.ResourceConfig{Name: "orders"}
	for key, value := range pairs(defaults + own) {
		source := kmsg.ConfigSourceDefaultConfig
		if _, ok := pairs(own)[key]; ok {
			source = kmsg.ConfigSourceDynamicTopicConfig
		}
		topic.Configs = append(topic.Configs, kadm.Config{Key: key, Value: &value, Source: source})
	}
	return admin.Settings{ResourceConfig: topic}
}

func TestTopics(t *testing.T) {
	const local, tiered, ok = "local.retention.ms=1 ", "remote.storage.enable=true local.retention.ms=1 ", "ok: 1 topic tiered"
	const noneInPlugin, noneInOffload = "warn: set remote.storage.enable=true on one", "warn: set local.retention.ms on one"
	for _, c := range []struct {
		broker, own string
		want        []string
	}{
		{pluginBroker, "", []string{noneInPlugin}},
		{pluginBroker, tiered, []string{ok}},
		{pluginBroker, local, []string{"warn: orders sets local.retention.*, and is not tiered", noneInPlugin}},
		{pluginBroker, "remote.storage.enable=true", []string{"warn: keeps all its history on the brokers", ok}},
		{pluginBroker, tiered + "cleanup.policy=", []string{"fail: has an empty cleanup.policy", ok}},
		{pluginBroker, tiered + "cleanup.policy= retention.ms=-1", []string{ok}},
		{pluginBroker, tiered + "segment.ms=604800000", []string{"warn: for 7d or more", ok}},
		{pluginBroker, tiered + "remote.log.copy.disable=true", []string{"warn: copies nothing", ok}},
		{offloadBroker, "", []string{noneInOffload}},
		{offloadBroker, local + "cleanup.policy=", []string{ok}},
		{offloadBroker, local + "cleanup.policy=compact", []string{"warn: orders is not tiered, as it is compacted or internal", noneInOffload}},
	} {
		expect(t, c.own, checkTopic(t, c.broker, topicWith(c.own)), c.want...)
	}
	denied := admin.Settings{ResourceConfig: kadm.ResourceConfig{Name: "orders", Err: errors.New("denied")}}
	expect(t, "no right", checkTopic(t, pluginBroker, denied), "warn: cannot be read: denied", noneInPlugin)
}
