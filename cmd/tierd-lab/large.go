package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/lab"
)

// fullSize is the --mb from which the large phases have the sizes that their rows name.
const fullSize = 1024

// A scale is the benchmark's --mb.
type scale int64

// scaled returns n at the full size, and below it a share of n that is at least 1.
func (s scale) scaled(n int64) int64 {
	return (n*min(int64(s), fullSize) + fullSize - 1) / fullSize
}

func (s scale) scaledTime(d time.Duration) time.Duration {
	return max(time.Duration(s.scaled(int64(d))), 300*time.Millisecond)
}

// A largePhase measures tierd at the size of a real cluster.
type largePhase struct {
	name     string
	run      func(*large, context.Context) error
	subjects []string
}

var (
	offloadOnly = []string{"Offload"}
	bothModes   = []string{"Plugin", "Offload"}
)

// The large phases, in order. They share their brokers and drop no topic, so
// those come first that need a bucket with nothing else in it. The rows of the
// commands and of the read replica are the same in both modes.
var largePhases = []largePhase{
	{"commands", (*large).commands, offloadOnly},
	{"quiet", (*large).quiet, offloadOnly},
	{"backlog", (*large).backlogs, bothModes},
	{"wide", (*large).wideRequests, offloadOnly},
	{"memory", (*large).memory, offloadOnly},
	{"indexes", (*large).indexes, bothModes},
	{"idle", (*large).idle, bothModes},
}

// A large is a subject's second broker, with a bucket of its own. Its thousands of partitions disturb no other row.
type large struct {
	*subject
	scale
	column   *subject // It gets the figures.
	upstream lab.Store
	relay    *relay

	// tieredCount is the number of partitions that have been tiered.
	tieredCount int64
	// Phases share these partitions. The first that needs them makes them.
	many, wide []topic
}

func (l *large) record(row string, value float64) { l.column.record(row, value) }

// site is what a command or a read replica is given: the broker's settings, and its bucket.
func (l *large) site() site {
	return site{dir: l.broker.Dir, store: l.upstream, bucket: l.bucket, settings: l.broker.Settings}
}

// roundEvery returns the setting for the time between two looks at each partition.
func roundEvery(d time.Duration) lab.Settings {
	return lab.Settings{"remote.log.manager.task.interval.ms": fmt.Sprint(d.Milliseconds())}
}

// start gives the daemon a listener of its own, behind the relay.
func (l *large) start(ctx context.Context, dir string) (err error) {
	if err := l.layOut(ctx, l.upstream, dir); err != nil {
		return err
	}
	l.store.unshaped.Store(true)
	listener := freeAddress()
	if l.relay, err = startRelay(listener); err != nil {
		return err
	}
	old := l.broker.Settings
	l.broker.Settings = old.With(roundEvery(l.scaledTime(5*time.Second)), lab.Settings{
		"listeners":                      old["listeners"] + ",DAEMON://" + listener,
		"advertised.listeners":           cmp.Or(old["advertised.listeners"], "INTERNAL://"+l.broker.Direct) + ",DAEMON://" + l.relay.address(),
		"listener.security.protocol.map": old["listener.security.protocol.map"] + ",DAEMON:PLAINTEXT",

		"remote.log.metadata.manager.listener.name":                       "DAEMON",
		"rlmm.config.remote.log.metadata.common.client.bootstrap.servers": l.relay.address(),
	})
	return l.subject.start(ctx)
}

// stop is called after a start that failed too.
func (l *large) stop() {
	l.subject.stop()
	if l.relay != nil {
		l.relay.close()
	}
}

// runLarge runs those of [largePhases] that are chosen, and starts only the brokers that they need.
func (b *bench) runLarge(ctx context.Context, only []string) error {
	chosen := slices.DeleteFunc(slices.Clone(largePhases), func(p largePhase) bool { return !slices.Contains(only, p.name) })
	brokers := map[string]*large{}
	var starts errgroup.Group
	for _, s := range present(b.plugin, b.offload) {
		if !slices.ContainsFunc(chosen, func(p largePhase) bool { return slices.Contains(p.subjects, s.name) }) {
			continue
		}
		l := &large{subject: newSubject(s.name, true, s.options), column: s, scale: scale(b.mb), upstream: b.store}
		brokers[s.name] = l
		defer l.stop()
		starts.Go(func() error { return l.start(ctx, filepath.Join(b.dir, s.name+"-large")) })
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	for _, p := range chosen {
		announce(p.name)
		if err := p.runOn(ctx, brokers); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

// runOn lets the subjects work side by side, as these phases count and mostly wait.
func (p largePhase) runOn(ctx context.Context, brokers map[string]*large) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	g, ctx := errgroup.WithContext(ctx)
	for _, name := range p.subjects {
		g.Go(func() error {
			if err := p.run(brokers[name], ctx); err != nil {
				return brokers[name].withLog(err)
			}
			return nil
		})
	}
	return g.Wait()
}

// patience bounds a large phase.
const patience = 15 * time.Minute

// pause waits, unless ctx ends first. The next step that uses ctx then fails.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
