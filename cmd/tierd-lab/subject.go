package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
	bucket  *lab.Bucket
	store   *shaper
	proxy   *lab.Process
	serial  int
	topics  []string

	warm       bool                 // Its JVM has been warmed up.
	rehearsing bool                 // While it is set, nothing is recorded.
	results    map[string][]float64 // They are by row.
}

func newSubject(name string, tiers bool, options lab.ClusterOptions) *subject {
	return &subject{name: name, tiers: tiers, options: options, results: map[string][]float64{}}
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

// layOut makes the subject's bucket and settings, and starts its shaper. The bucket is named after dir.
func (s *subject) layOut(ctx context.Context, store lab.Store, dir string) (err error) {
	var endpoint string
	if s.store, s.proxy, endpoint, err = startShaper(dir+".shaper", store); err != nil {
		return err
	}
	if s.bucket, err = lab.NewBucket(ctx, store, strings.ToLower(filepath.Base(dir))); err != nil {
		return err
	}
	o := s.options
	o.Dir, o.FullSpeed, o.Settings = dir, true, o.Settings.With(recommended, s.bucket.SettingsAt(endpoint))
	if s.cluster, err = lab.NewCluster(ctx, o); err != nil {
		return err
	}
	s.broker = s.cluster.Brokers[0]
	return nil
}

// start takes the settings that the broker has by now as its usual ones.
func (s *subject) start(ctx context.Context) (err error) {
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

// withLog adds the subject's name to err, and the end of its broker's log.
func (s *subject) withLog(err error) error {
	log := s.broker.Log()
	return fmt.Errorf("%s: %w\n%s", s.name, err, log[max(0, len(log)-3000):])
}

// cpu returns the seconds that the broker and its daemon have used.
func (s *subject) cpu() float64 {
	daemon, _ := s.broker.Daemon() // Another plugin has none.
	return cpuOf(s.broker.PID()) + cpuOf(daemon)
}

// notePeak returns the most MiB that the daemon has had resident since the last call.
func (s *subject) notePeak() float64 {
	daemon, _ := s.broker.Daemon()
	peak := peakOf(daemon)
	if peak == 0 {
		return 0
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", daemon), []byte("5"), 0) // If that fails, the peak only stays higher.
	before, _ := s.median(daemonMemory)
	s.results[daemonMemory] = []float64{max(before, peak)}
	return peak
}

// cpuOf returns the seconds that a process has used. Outside Linux it returns 0.
func cpuOf(pid int) float64 {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat))
	if len(fields) <= 14 {
		return 0
	}
	user, _ := strconv.ParseFloat(fields[13], 64)
	system, _ := strconv.ParseFloat(fields[14], 64)
	return (user + system) / 100
}

// peakOf returns the most MiB that a process has had resident. Outside Linux it returns 0.
func peakOf(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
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
