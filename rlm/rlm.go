// Package rlm offloads the partitions of a broker that has no plugin. It
// decides when a segment is copied, when the broker is trimmed, and when a
// stored segment expires.
//
// Every retained offset is on the broker's disk or in a finished copy. So:
// record the start, upload, record the finish, and only then trim. How far the
// log is stored is never remembered, but worked out from the records each time,
// so a crash, a new leader or a late write cannot move that point past a hole.
package rlm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	parallelRounds  = 10
	defaultInterval = 30 * time.Second
)

// Options configure [Run].
type Options struct {
	BrokerID int32
	// LogDirs are the broker's log.dirs.
	LogDirs []string
	// Client reaches the brokers directly, and not through a gateway.
	Client *kgo.Client
	// Admin, if set, is used in place of Client.
	Admin admin.Client
	// Metadata must be running, with Offload set.
	Metadata *rlmm.Manager
	Bucket   *rsm.Bucket
	// Interval is the time between checks of each partition. The default is 30 s.
	Interval time.Duration
	// Logger is told of records that were lost. The default is slog's.
	Logger *slog.Logger
	// Report is told how each kind of work went, again and again. A nil err means success.
	// The default logs failures.
	Report func(work string, err error)
}

// A manager keeps one worker for each partition that the broker leads and tiers.
type manager struct {
	Options
	broker broker
	// rounds bounds the rounds that run at once. It serves waiters in order, so no partition starves.
	rounds *semaphore.Weighted
}

// A leadership is the time in which the broker leads one partition in one epoch.
type leadership struct {
	partition segment.Partition
	epoch     int32
}

// Run offloads the partitions that the broker leads, until ctx ends. It
// outlasts every failure but [ErrPluginBroker].
func Run(ctx context.Context, o Options) error {
	if o.Admin == nil {
		o.Admin = admin.NewKafka(o.Client)
	}
	return run(ctx, o, kafkaBroker{o.Admin, o.BrokerID})
}

func run(ctx context.Context, o Options, b broker) error {
	o.Interval = cmp.Or(o.Interval, defaultInterval)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Report == nil {
		o.Report = func(work string, err error) {
			if err != nil {
				o.Logger.Warn(work+" failed", "cause", err)
			}
		}
	}
	m := &manager{Options: o, broker: b, rounds: semaphore.NewWeighted(parallelRounds)}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	workers := map[leadership]*worker{}
	for {
		partitions, err := b.ledPartitions(ctx)
		if errors.Is(err, ErrPluginBroker) {
			return err
		}
		if ctx.Err() == nil {
			m.Report("asking the broker what it leads", err)
		}
		if err == nil {
			workers = m.assign(ctx, &running, workers, partitions)
		}
		if !retry.Sleep(ctx, m.Interval) {
			return nil
		}
	}
}

// assign wakes a worker for each partition with work to do, and returns those workers. It stops the rest of old.
func (m *manager) assign(
	ctx context.Context, running *sync.WaitGroup, old map[leadership]*worker, partitions []ledPartition,
) map[leadership]*worker {
	workers := map[leadership]*worker{}
	for _, a := range m.assignments(ctx, m.needingWorkers(ctx, partitions)) {
		key := leadership{a.led.Partition, a.led.epoch}
		w := old[key]
		delete(old, key)
		if w == nil {
			w = m.startWorker(ctx, running)
		}
		select {
		case <-w.wake: // The worker has not taken the last settings yet, and only the newest count.
		default:
		}
		w.wake <- a
		workers[key] = w
	}
	for _, w := range old {
		w.stop()
	}
	return workers
}

// needingWorkers returns the partitions that are tiered, or were.
func (m *manager) needingWorkers(ctx context.Context, partitions []ledPartition) (needing []ledPartition) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, led := range partitions {
		m.Report("offloading the topic "+led.Topic, led.refusal)
		// A topic that no longer asks to be tiered keeps its stored segments, and a worker must expire them.
		if !led.policy.tiered {
			known, _ := m.Metadata.Knows(ctx, led.Partition) // Without the metadata, a worker could do nothing either.
			if !known {
				continue
			}
		}
		needing = append(needing, led)
	}
	return needing
}

func (m *manager) startWorker(ctx context.Context, running *sync.WaitGroup) *worker {
	ctx, stop := context.WithCancel(ctx)
	w := &worker{manager: m, wake: make(chan assignment, 1), stop: stop}
	running.Go(func() { w.run(ctx) })
	return w
}
