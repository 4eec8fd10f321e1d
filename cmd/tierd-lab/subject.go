package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// recommended is the tuning that the README asks for. Every subject has it.
var recommended = lab.Settings{"socket.send.buffer.bytes": "-1"}

// A subject is one broker, with one way of tiering or with none.
type subject struct {
	name    string
	options lab.ClusterOptions
	tiers   bool

	cluster *lab.Cluster
	broker  *lab.Broker
	usual   lab.Settings // These are the broker's usual settings.
	client  *kgo.Client
	store   *shaper
	proxy   *lab.Process
	serial  int
	topics  []string

	warm       bool                 // Its JVM has been warmed up.
	rehearsing bool                 // While it is set, nothing is recorded.
	results    map[string][]float64 // They are by row.
}

func (s *subject) record(row string, value float64) {
	if !s.rehearsing {
		s.results[row] = append(s.results[row], value)
		fmt.Fprintf(os.Stderr, "  %s: %s: %.1f\n", s.name, row, value)
	}
}

// stop is called after a start that failed too.
func (s *subject) stop() {
	if s.client != nil {
		s.client.Close()
	}
	if s.cluster != nil {
		s.cluster.Kill()
	}
	if s.proxy != nil {
		s.proxy.Kill()
	}
}

func (s *subject) start(ctx context.Context, store lab.Store, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if s.store, err = mapShaper(dir + ".shaper"); err != nil {
		return err
	}
	address := fmt.Sprint("127.0.0.1:", lab.FreePort())
	if s.proxy, err = lab.Start(dir+".shaper.log", nil, self, "shaper", dir+".shaper", address, store.Endpoint()); err != nil {
		return err
	}
	bucket, err := lab.NewBucket(ctx, store, strings.ToLower(s.name))
	if err != nil {
		return err
	}
	o := s.options
	o.Dir, o.FullSpeed, o.Settings = dir, true, o.Settings.With(recommended, bucket.SettingsAt("http://"+address))
	if s.cluster, err = lab.NewCluster(ctx, o); err != nil {
		return err
	}
	s.broker, s.results = s.cluster.Brokers[0], map[string][]float64{}
	s.usual = s.broker.Settings
	if s.client, err = s.cluster.Client(); err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(s.broker.CacheDir(), 0o700), s.cluster.Start(ctx))
}

// restartWith changes the usual settings until the next restart.
func (s *subject) restartWith(ctx context.Context, settings lab.Settings) (err error) {
	s.notePeak()
	s.client.Close()
	s.broker.Stop()
	if s.broker.Sidecar != nil {
		s.broker.Sidecar.Stop()
	}
	s.broker.Settings, s.warm = s.usual.With(settings), false
	if s.client, err = s.cluster.Client(); err != nil {
		return err
	}
	if err := s.broker.Start(ctx); err != nil {
		return err
	}
	return lab.Poll(ctx, time.Minute, s.client.Ping)
}

// cpu returns the seconds that the broker and its daemon have used. It needs Linux.
func (s *subject) cpu() (seconds float64) {
	daemon, _ := s.broker.Daemon() // Another plugin has none.
	for _, pid := range []int{s.broker.PID(), daemon} {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if fields := strings.Fields(string(stat)); len(fields) > 14 {
			user, _ := strconv.ParseFloat(fields[13], 64)
			system, _ := strconv.ParseFloat(fields[14], 64)
			seconds += (user + system) / 100
		}
	}
	return seconds
}

// notePeak returns the most MiB that the daemon has had resident since the last call.
func (s *subject) notePeak() float64 {
	daemon, _ := s.broker.Daemon()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", daemon), []byte("5"), 0) // If that fails, the peak only stays higher.
	before, _ := s.median(daemonMemory)
	s.results[daemonMemory] = []float64{max(before, kib/1024)}
	return kib / 1024
}

// settle waits for downloads that outlive their read.
func (s *subject) settle() {
	for quiet := 0; quiet < 5; time.Sleep(20 * time.Millisecond) {
		quiet++
		if s.store.busy.Load() > 0 {
			quiet = 0
		}
	}
}
