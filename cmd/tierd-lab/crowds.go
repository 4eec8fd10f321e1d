package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/lab"
)

// These workloads measure one kind of work in the company of others.

func (b *bench) beside(ctx context.Context) error {
	return b.repeat(ctx, b.all(), (*subject).cachedBesideCold, produceBesideUpload(producerP99))
}

// meanwhile calls measure again and again, at least once, while the others run, and returns what it said.
func meanwhile(ctx context.Context, measure func() (float64, error), others ...func() error) (values []float64, err error) {
	g, running := errgroup.WithContext(ctx) // The context ends once they all have.
	for _, other := range others {
		g.Go(other)
	}
	ended := make(chan error)
	go func() { ended <- g.Wait() }()
	for err == nil && (values == nil || running.Err() == nil) {
		var value float64
		value, err = measure()
		values = append(values, value)
	}
	return values, errors.Join(err, <-ended)
}

// readCold reads t on a connection of its own, with a pause after each fetch.
func (s *subject) readCold(ctx context.Context, t topic, every time.Duration) error {
	client, err := s.cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	for at := (&place{topic: t}); at.offset < t.end && err == nil; {
		next := time.Now().Add(every)
		_, err = fetch(ctx, client.SeedBrokers()[0], at)
		time.Sleep(time.Until(next))
	}
	return err
}

func (s *subject) cachedBesideCold(ctx context.Context, mb int64) error {
	hot, err := s.tiered(ctx, 1, 1, mb<<20/16)
	if err == nil {
		_, err = scan(ctx, s.connection(), hot[0])
	}
	if err != nil {
		return err
	}
	read := s.circle(ctx, hot[0])
	cached := func() (float64, error) {
		time.Sleep(10 * time.Millisecond)
		return read()
	}
	for _, c := range []struct {
		row   string
		share int64
		every time.Duration
	}{{cachedBeside, 8, 0}, {cachedPaced, 32, 200 * time.Millisecond}, {cachedAlone, 0, 0}} {
		others := []func() error{func() error { time.Sleep(time.Duration(mb) * 6 * time.Millisecond); return nil }}
		if c.share > 0 {
			cold, err := s.tiered(ctx, 8, 1, mb<<20/c.share)
			if err != nil {
				return err
			}
			others = nil
			for i, t := range cold {
				others = append(others, func() error {
					time.Sleep(c.every * time.Duration(i) / 8) // Real consumers do not fetch at the same moment.
					return s.readCold(ctx, t, c.every)
				})
			}
		}
		times, err := meanwhile(ctx, cached, others...)
		if err != nil {
			return err
		}
		s.record(c.row, percentile(times, 0.99))
	}
	return nil
}

// produceOne returns the milliseconds until a record is acknowledged.
func produceOne(ctx context.Context, client *kgo.Client, t topic) (float64, error) {
	began := time.Now()
	err := client.ProduceSync(ctx, &kgo.Record{Topic: t.name, Value: lab.Value("", 0)}).FirstErr()
	return time.Since(began).Seconds() * 1000, err
}

func produceBesideUpload(row string) workload {
	return func(s *subject, ctx context.Context, mb int64) error { return s.produceBesideUpload(ctx, mb, row) }
}

func (s *subject) produceBesideUpload(ctx context.Context, mb int64, row string) error {
	if !s.tiers {
		return nil
	}
	live, err := s.fill(ctx, 1, 16<<20)
	if err != nil {
		return err
	}
	backlog, err := s.fill(ctx, 4, mb<<20/4)
	if err != nil {
		return err
	}
	var times []float64
	goal := s.store.manifests.Load() + int64(len(backlog.bases))
	_, err = meanwhile(ctx, func() (float64, error) {
		time.Sleep(2 * time.Millisecond)
		ms, err := produceOne(ctx, s.client, live)
		if s.store.busy.Load() > 0 && s.store.manifests.Load() < goal {
			times = append(times, ms)
		}
		return ms, err
	}, func() error {
		_, _, err := s.tier(ctx, backlog)
		return err
	})
	if len(times) > 0 {
		s.record(row, percentile(times, 0.99))
	}
	return err
}

// paced holds the plugin and the peer to one upload speed, so that both give the store the same work.
func (b *bench) paced(ctx context.Context) error {
	subjects := present(b.plugin, b.peer)
	for _, s := range subjects {
		if err := s.restartWith(ctx, lab.Settings{"rsm.config.upload.rate.limit.bytes.per.second": "60000000"}); err != nil {
			return err
		}
	}
	return b.repeat(ctx, subjects, produceBesideUpload(producerPaced))
}

// limit seeks beside a reader whose read-ahead would take all of the limit.
func (b *bench) limit(ctx context.Context) error {
	const limit = 20 << 20
	return round(ctx, present(b.plugin), b.mb, func(s *subject, ctx context.Context, mb int64) error {
		if err := s.restartWith(ctx, lab.Settings{"rsm.config.download.rate.limit.bytes.per.second": fmt.Sprint(limit)}); err != nil {
			return err
		}
		topics, err := s.tiered(ctx, 2, max(1, mb/100), 16<<20)
		if err != nil {
			return err
		}
		began, before := time.Now(), s.store.downloaded.Load()
		totals, err := meanwhile(ctx, func() (float64, error) {
			time.Sleep(100 * time.Millisecond)
			return float64(s.store.downloaded.Load() - before), nil
		}, func() error { return s.readCold(ctx, topics[0], 0) }, func() error {
			return s.seekEach(ctx, topics[1], limitSeek, func() { time.Sleep(500 * time.Millisecond) })
		})
		var peak float64
		for i := 10; i < len(totals); i++ {
			peak = max(peak, totals[i]-totals[i-10])
		}
		s.record(limitMean, totals[len(totals)-1]/time.Since(began).Seconds()/limit*100)
		s.record(limitPeak, peak/limit*100)
		return err
	})
}
