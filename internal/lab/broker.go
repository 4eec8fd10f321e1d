package lab

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Settings are lines of a server.properties. An empty value leaves its key out.
type Settings map[string]string

// With returns s, overridden by each of more in turn.
func (s Settings) With(more ...Settings) Settings {
	all := Settings{}
	for _, m := range append([]Settings{s}, more...) {
		maps.Copy(all, m)
	}
	return all
}

// Write saves s as a properties file.
func (s Settings) Write(path string) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if value := s[key]; value != "" {
			fmt.Fprintf(&text, "%s=%s\n", key, strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(value))
		}
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}

// Java returns the arguments of a JVM that starts fast and stays small.
func Java(classPath string, rest ...string) []string {
	return append([]string{
		"-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dlog4j2.configurationFile=" + filepath.Join(Root(), "internal/lab/log4j2.properties"), "-cp", classPath,
	}, rest...)
}

// A Broker is one Kafka node. It can be stopped and started again, with other Settings too.
type Broker struct {
	*Process
	ID       int32
	Addr     string   // Clients connect here.
	Direct   string   // This reaches the broker past any gateway.
	Sidecar  *Sidecar // It is nil but in offload mode.
	Dir      string
	Settings Settings
	// Options are for the JVM. They come last, so they can replace its class path.
	Options []string

	libs, cluster string
	jvm           []string
}

// LogDir is where the broker keeps its partitions.
func (b *Broker) LogDir() string { return filepath.Join(b.Dir, "logs") }

// File is the broker's server.properties, once it has been launched.
func (b *Broker) File() string { return filepath.Join(b.Dir, "server.properties") }

// CacheDir is where tierd keeps its chunks.
func (b *Broker) CacheDir() string { return filepath.Join(b.Dir, "cache") }

// Launch starts the broker, and does not wait for it. It formats an empty disk first.
func (b *Broker) Launch(ctx context.Context) error {
	file, classPath := b.File(), filepath.Join(b.libs, "*")
	if err := os.MkdirAll(b.Dir, 0o755); err != nil {
		return err
	}
	if err := b.Settings.Write(file); err != nil {
		return err
	}
	if _, err := os.Stat(b.LogDir()); err != nil {
		format := slices.Concat(b.jvm, b.Options, []string{"kafka.tools.StorageTool", "format", "-t", b.cluster, "-c", file})
		if err := run(ctx, nil, "java", Java(classPath, format...)...); err != nil {
			return err
		}
	}
	p, err := Start(filepath.Join(b.Dir, "broker.log"), nil, "java", Java(classPath, slices.Concat(b.jvm, b.Options, []string{"kafka.Kafka", file})...)...)
	if err != nil {
		return err
	}
	b.Process = p
	if b.Sidecar != nil {
		b.Sidecar.Start()
	}
	return nil
}

// Start starts the broker, and waits until it serves clients.
func (b *Broker) Start(ctx context.Context) error {
	if err := b.Launch(ctx); err != nil || b.Addr == "" {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Direct), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	return b.await(ctx, func(ctx context.Context) error {
		live, err := LiveBrokers(ctx, client.SeedBrokers()[0])
		if err == nil && !slices.Contains(live, b.ID) {
			err = fmt.Errorf("broker %d is still fenced", b.ID)
		}
		return err
	})
}

// LiveBrokers asks which brokers are not fenced, past any cache.
func LiveBrokers(ctx context.Context, ask kmsg.Requestor) (ids []int32, err error) {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, ask)
	if err != nil {
		return nil, err
	}
	for _, b := range resp.Brokers {
		ids = append(ids, b.NodeID)
	}
	return ids, nil
}

// Daemon returns the id of the tierd process that serves the broker.
func (b *Broker) Daemon() (int, error) {
	if b.Sidecar != nil {
		return b.Sidecar.pid()
	}
	children := childrenOf(b.PID())
	if len(children) != 1 {
		return 0, fmt.Errorf("broker %d has %d children, and not only its daemon", b.ID, len(children))
	}
	return children[0], nil
}

// LocalSegments returns the paths of a partition's log files, oldest first.
func (b *Broker) LocalSegments(topic string, partition int32) []string {
	var paths []string
	for dir := range strings.SplitSeq(b.Settings["log.dirs"], ",") {
		dir = filepath.Join(dir, fmt.Sprintf("%s-%d", topic, partition))
		names, _ := fs.Glob(os.DirFS(dir), "*.log") // The pattern is valid.
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}
