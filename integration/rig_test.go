package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// patience is how long a test waits for what should happen. It is not a measure of speed.
const patience = 3 * time.Minute

// A rig is a cluster with tierd, and a proxy between it and its bucket.
type rig struct {
	*lab.Cluster
	broker *lab.Broker // the first
	bucket *lab.Bucket
	proxy  *lab.Proxy
	client *kgo.Client
	admin  *kadm.Client
	// ring is for the programs that have only the bucket.
	ring keyRing
}

// layRig starts nothing but the store and the proxy.
func layRig(t *testing.T, store string, o lab.ClusterOptions) *rig {
	t.Helper()
	return layRigOn(t, newBucket(t, store), o)
}

func layRigOn(t *testing.T, bucket *lab.Bucket, o lab.ClusterOptions) *rig {
	t.Helper()
	r := &rig{bucket: bucket}
	r.proxy = lab.NewProxy(r.bucket.Endpoint)
	r.proxy.Start()
	t.Cleanup(r.proxy.Close)
	if o.Offload == "" {
		o.Settings = lab.Plugin(jar).With(o.Settings)
	}
	o.Dir, o.Settings = t.TempDir(), r.bucket.SettingsAt(r.proxy.URL).With(o.Settings)
	var err error
	o.Classes = classArchive
	r.Cluster, err = lab.NewCluster(t.Context(), o)
	check(t, err)
	r.broker = r.Brokers[0]
	r.client, err = r.Client()
	check(t, err)
	r.admin = kadm.NewClient(r.client)
	t.Cleanup(func() {
		r.client.Close()
		for _, b := range r.Brokers {
			if b.Process == nil {
				continue
			}
			daemon, err := b.Daemon()
			b.Kill()
			if err == nil && b.Sidecar == nil {
				awaitExit(t, daemon)
			}
			if t.Failed() {
				lines := grep(b.Log(), ` (ERROR|FATAL|tierd) |level=|panic`)
				t.Logf("broker %d logged:\n%s", b.ID, strings.Join(lines[max(0, len(lines)-25):], "\n"))
			}
		}
		r.Kill()
	})
	return r
}

func newRig(t *testing.T, store string, o lab.ClusterOptions) *rig {
	t.Helper()
	r := layRig(t, store, o)
	check(t, r.Start(t.Context()))
	return r
}

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	err := lab.Poll(context.Background(), time.Minute, func(context.Context) error {
		// A zombie has exited, though nobody may be there to collect it.
		if lab.Running(pid) {
			return fmt.Errorf("the daemon, process %d, outlived its broker", pid)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func signalDaemon(t *testing.T, b *lab.Broker, s syscall.Signal) (pid int) {
	t.Helper()
	eventually(t, func(context.Context) (err error) {
		if pid, err = b.Daemon(); err != nil {
			return err
		}
		return syscall.Kill(pid, s)
	})
	return pid
}

func eventually(t *testing.T, holds func(context.Context) error) {
	t.Helper()
	check(t, lab.Poll(t.Context(), patience, holds))
}

// throughout checks that something stays true while the broker makes many passes.
func throughout(t *testing.T, d time.Duration, holds func(context.Context) error) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		check(t, holds(t.Context()))
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func grep(text, pattern string) (lines []string) {
	re := regexp.MustCompile(pattern)
	for line := range strings.Lines(text) {
		if re.MatchString(line) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// awaitLine waits for a line of the broker's log after byte from, and returns all that match.
func awaitLine(t *testing.T, b *lab.Broker, from int, pattern string) (lines []string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if lines = grep(b.Log()[from:], pattern); len(lines) == 0 {
			return fmt.Errorf("broker %d has not logged %q", b.ID, pattern)
		}
		return nil
	})
	return lines
}

// create returns the prefix of the new topic's objects.
func (r *rig) create(t *testing.T, topic string, settings ...lab.Settings) string {
	t.Helper()
	id, err := lab.CreateTopic(bounded(t), r.client, topic, int16(len(r.Brokers)), r.Tiered().With(settings...))
	check(t, err)
	return topic + "-" + strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(id.String()) + "/"
}

func (r *rig) produce(t *testing.T, topic string, from, to int64) {
	t.Helper()
	check(t, lab.Produce(bounded(t), r.client, topic, from, to, nil))
}

// tier creates a topic, fills it, and waits until its closed segments are only in the bucket.
func (r *rig) tier(t *testing.T, topic string, records int64, settings ...lab.Settings) (prefix string) {
	t.Helper()
	prefix = r.create(t, topic, settings...)
	r.produce(t, topic, 0, records)
	r.awaitTiered(t, topic, r.Brokers...)
	return prefix
}

func (r *rig) awaitTiered(t *testing.T, topic string, brokers ...*lab.Broker) {
	t.Helper()
	if brokers == nil {
		brokers = r.Brokers
	}
	most := 1
	if len(r.Brokers) > 1 && brokers[0].Sidecar != nil {
		most = 2 // a follower is trimmed where its leader rolled
	}
	eventually(t, func(context.Context) error {
		for _, b := range brokers {
			if local := b.LocalSegments(topic, 0); len(local) == 0 || len(local) > most || strings.HasSuffix(local[0], "00000000000000000000.log") {
				return fmt.Errorf("broker %d has %d local segments of %s", b.ID, len(local), topic)
			}
		}
		return nil
	})
}

func (r *rig) verify(t *testing.T, topic string, from, to int64) {
	t.Helper()
	check(t, r.Verify(bounded(t), topic, from, to))
}

func (r *rig) alter(t *testing.T, topic string, settings lab.Settings) {
	t.Helper()
	check(t, lab.Alter(bounded(t), r.client, topic, settings))
}

func (r *rig) deleteTopic(t *testing.T, topic string) {
	t.Helper()
	_, err := r.admin.DeleteTopic(bounded(t), topic)
	check(t, err)
	r.client.PurgeTopicsFromClient(topic)
}

func (r *rig) logStart(t *testing.T, topic string) (offset int64) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		starts, err := r.admin.ListStartOffsets(ctx, topic)
		offset = starts[topic][0].Offset
		return errors.Join(err, starts.Error())
	})
	return offset
}

func (r *rig) objects(t *testing.T, prefix string) map[string]int64 {
	t.Helper()
	objects, err := r.bucket.Objects(t.Context(), prefix)
	check(t, err)
	return objects
}

func (r *rig) awaitEmpty(t *testing.T, prefix string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if objects := r.objects(t, prefix); len(objects) > 0 {
			return fmt.Errorf("the bucket still holds %d objects: %.400v", len(objects), fmt.Sprint(objects))
		}
		return nil
	})
}

// under matches the requests for keys with a prefix.
func under(prefix, method string) func(lab.Request) bool {
	return func(r lab.Request) bool { return r.Method == method && strings.HasPrefix(r.Key, prefix) }
}

func (r *rig) logReads(prefix string) []lab.Request {
	return r.proxy.Requests(func(r lab.Request) bool { return r.ReadsLog() && strings.HasPrefix(r.Key, prefix) })
}

// spoil applies a fault until the test ends, or until it sets another.
func (r *rig) spoil(t *testing.T, f lab.Fault) {
	r.proxy.SetFault(f)
	t.Cleanup(func() { r.proxy.SetFault(nil) })
}

// openUploads counts them by each key for which one was ever begun: MinIO lists them no other way.
// The other clouds list none.
func (r *rig) openUploads(t *testing.T, prefix string) (n int) {
	t.Helper()
	if slices.Contains(otherClouds, r.bucket.Kind) {
		return 0
	}
	for _, begun := range r.proxy.Requests(under(prefix, "POST")) {
		if begun.Query.Has("uploads") {
			open, err := r.bucket.OpenUploads(t.Context(), begun.Key)
			check(t, err)
			n += open
		}
	}
	return n
}

// crash is kill -9 of a broker, and the end of its daemon.
func (r *rig) crash(t *testing.T, b *lab.Broker) {
	t.Helper()
	daemon := signalDaemon(t, b, 0)
	b.Kill()
	if b.Sidecar != nil {
		b.Sidecar.Stop()
	}
	awaitExit(t, daemon)
}
