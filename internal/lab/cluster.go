package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// ClusterOptions describe a [Cluster]. Only Dir is required.
type ClusterOptions struct {
	Dir     string
	Version string // It is Kafka's.
	Brokers int
	// ID is the cluster's. By default it is new.
	ID       string
	Settings Settings // They apply to every broker.
	// Offload is the tierd program, to run it beside each broker in place of the plugin.
	Offload string
	// FullSpeed gives the JVMs the options of Kafka's start script, its default threads, and a slower start.
	FullSpeed bool
	// Classes is what [ArchiveClasses] returned. Brokers of another Version, or at FullSpeed, do without it.
	Classes string
}

// A Cluster is Kafka in KRaft mode. With several brokers the controller runs
// apart, so that any of them can be killed.
type Cluster struct {
	ID         string
	Brokers    []*Broker
	controller *Broker
}

// hurried makes a broker do in a second what takes minutes by default.
var hurried = Settings{
	"log.initial.task.delay.ms": "100", "log.retention.check.interval.ms": "300", "log.segment.delete.delay.ms": "100",
	"remote.log.manager.task.interval.ms": "300", "group.initial.rebalance.delay.ms": "0",
	"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "transaction.state.log.min.isr": "1",
	"share.coordinator.state.topic.num.partitions": "1", "share.coordinator.state.topic.min.isr": "1",
	"broker.heartbeat.interval.ms": "500", "broker.session.timeout.ms": "6000", "log.cleaner.backoff.ms": "500",
	"auto.create.topics.enable": "false", "auto.leader.rebalance.enable": "false",
	"log.cleaner.dedupe.buffer.size": "8388608", "num.network.threads": "2", "num.io.threads": "4",
}

// Plugin returns the settings that turn the plugin on, as the README has them.
func Plugin(jar string) Settings {
	return Settings{
		"remote.log.storage.system.enable":          "true",
		"remote.log.storage.manager.class.path":     jar,
		"remote.log.storage.manager.class.name":     "tierd.kafka.StorageManager",
		"remote.log.metadata.manager.class.path":    jar,
		"remote.log.metadata.manager.class.name":    "tierd.kafka.MetadataManager",
		"remote.log.metadata.manager.listener.name": "INTERNAL",
		"socket.send.buffer.bytes":                  "-1",
	}
}

// NewCluster lays a cluster out. It starts nothing.
func NewCluster(ctx context.Context, o ClusterOptions) (*Cluster, error) {
	version := cmp.Or(o.Version, KafkaVersion)
	libs, err := KafkaLibs(ctx, version)
	if err != nil {
		return nil, err
	}
	count, quorum, id := max(o.Brokers, 1), address(FreePort()), cmp.Or(o.ID, rand.Text()[:21]+"A")
	node := func(number int32, roles, listeners string) *Broker {
		b := &Broker{ID: number, Dir: filepath.Join(o.Dir, fmt.Sprint("node-", number)), libs: libs, cluster: id}
		replicas := strconv.Itoa(min(count, 3))
		b.Settings = hurried.With(Settings{
			"node.id": fmt.Sprint(number), "process.roles": roles, "listeners": listeners, "log.dirs": b.LogDir(),
			"controller.listener.names": "CONTROLLER", "listener.security.protocol.map": "INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"offsets.topic.replication.factor": replicas, "transaction.state.log.replication.factor": replicas,
			"share.coordinator.state.topic.replication.factor": replicas,
		})
		if o.Classes != "" && version == KafkaVersion {
			b.jvm = []string{"-XX:SharedArchiveFile=" + o.Classes, quietSharing}
		}
		if o.FullSpeed {
			b.jvm = []string{
				"-XX:-UseSerialGC", "-XX:TieredStopAtLevel=4", "-Xms1g", "-Xmx1g", "-XX:+UseG1GC",
				"-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
			}
			b.Settings = b.Settings.With(Settings{"num.network.threads": "", "num.io.threads": ""})
		}
		return b
	}
	c, voter := &Cluster{ID: id}, Settings{"controller.quorum.voters": "1@" + quorum}
	if count > 1 {
		voter["controller.quorum.voters"] = "100@" + quorum
		c.controller = node(100, "controller", "CONTROLLER://"+quorum)
		// The controller checks topic settings, and keeps the ACLs, so it too must know of tiering and the authorizer.
		c.controller.Settings = c.controller.Settings.With(voter)
		for _, key := range []string{"remote.log.storage.system.enable", "authorizer.class.name", "super.users"} {
			c.controller.Settings[key] = o.Settings[key]
		}
	}
	for i := range int32(count) {
		addr := address(FreePort())
		roles, listeners := "broker", "INTERNAL://"+addr
		if count == 1 {
			roles, listeners = "broker,controller", listeners+",CONTROLLER://"+quorum
		}
		b := node(i+1, roles, listeners)
		b.Addr, b.Direct = addr, addr
		if o.Offload != "" {
			b.addSidecar(o.Offload)
		}
		b.Settings = b.Settings.With(voter, Settings{"inter.broker.listener.name": "INTERNAL", "rsm.config.fetch.chunk.cache.path": b.CacheDir()}, o.Settings)
		c.Brokers = append(c.Brokers, b)
	}
	return c, nil
}

func (c *Cluster) nodes() []*Broker {
	if c.controller == nil {
		return c.Brokers
	}
	return append([]*Broker{c.controller}, c.Brokers...)
}

// Start starts every node, and waits for them. The caller calls Kill even if it fails.
func (c *Cluster) Start(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, b := range c.nodes() {
		g.Go(func() error { return b.Start(ctx) })
	}
	return g.Wait()
}

// Kill ends every node at once.
func (c *Cluster) Kill() {
	for _, b := range c.nodes() {
		if b.Process != nil {
			b.Signal(syscall.SIGKILL)
		}
	}
	for _, b := range c.nodes() {
		if b.Process != nil {
			b.Kill()
		}
		if b.Sidecar != nil {
			b.Sidecar.Stop()
		}
	}
}

// Client returns a client of the cluster. Its records go to the partition that they name.
func (c *Cluster) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	var seeds []string
	for _, b := range c.Brokers {
		seeds = append(seeds, b.Addr)
	}
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(pollPause),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64 << 10),
	}, opts...)...)
}
