package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// These workloads use the bucket past the broker that filled it.

func (b *bench) replica(ctx context.Context) error {
	return b.repeat(ctx, present(b.plugin), func(s *subject, ctx context.Context, mb int64) error {
		topics, err := s.tiered(ctx, 1, 4, mb<<20/4)
		if err != nil {
			return err
		}
		address := freeAddress()
		replica, err := lab.Start(filepath.Join(b.dir, "replica.log"), nil, program(), "replica", "--listen", address, "--config", s.broker.File())
		if err != nil {
			return err
		}
		defer replica.Kill()
		client, err := kgo.NewClient(kgo.SeedBrokers(address))
		if err != nil {
			return err
		}
		defer client.Close()
		if err := lab.Poll(ctx, time.Minute, client.Ping); err != nil {
			return err
		}
		speed, err := scan(ctx, client.SeedBrokers()[0], topics[0])
		s.record(replicaSpeed, speed)
		if err == nil {
			speed, err = scan(ctx, s.connection(), topics[0])
			s.record(brokerSpeed, speed)
		}
		return err
	})
}

func (b *bench) restore(ctx context.Context) error {
	return round(ctx, present(b.plugin), b.mb, func(s *subject, ctx context.Context, mb int64) error {
		topics, err := s.tiered(ctx, 1, 2*mb, 1<<20)
		if err != nil {
			return err
		}
		t, began, before := topics[0], time.Now(), s.store.downloaded.Load()
		s.topics = append(s.topics, t.name+"-restored")
		if out, err := exec.CommandContext(ctx, program(), "restore", t.name, "--to", t.name+"-restored", "--apply", "--config", s.broker.File()).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		s.record(restoreTime, time.Since(began).Seconds())
		s.record(restoreBytes, float64(s.store.downloaded.Load()-before)/float64(t.size)*100)
		if err := s.dropTopics(ctx); err != nil {
			return err
		}
		for quiet := 0; quiet < 30; time.Sleep(100 * time.Millisecond) { // So many deletes take a while.
			quiet++
			if s.store.busy.Load() > 0 {
				quiet = 0
			}
		}
		return nil
	})
}
