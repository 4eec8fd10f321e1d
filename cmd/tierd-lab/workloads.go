package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

// The rows of the table, in order.
const (
	uploadSpeed  = "Upload of a backlog of 4 large segments, MB/s"
	uploadCPU    = "CPU of broker and daemon for it, s/GB"
	coldSpeed    = "Cold read of it, MB/s"
	coldCPU      = "CPU for that, s/GB"
	coldGets     = "GETs for that, per GB"
	cachedSpeed  = "Cached read, MB/s"
	smallSpeed   = "Cold read of 1 MiB segments, MB/s"
	seekTime     = "Cold seek to the first record, ms"
	seekBytes    = "Downloaded per seek in 16 MiB segments, MB"
	restartShare = "Downloaded again after a restart, %"
	daemonMemory = "Daemon's peak resident memory, MiB"
)

var rows = []string{uploadSpeed, uploadCPU, coldSpeed, coldCPU, coldGets, cachedSpeed, smallSpeed, seekTime, seekBytes, restartShare, daemonMemory}

// A workload makes a topic of about mb MiB, or a fixed part of that, and measures it.
type workload func(s *subject, ctx context.Context, mb int64) (topic, error)

func (s *subject) backlog(ctx context.Context, mb int64) (topic, error) {
	t, err := s.fill(ctx, 4, mb<<20/4)
	if err != nil {
		return t, err
	}
	gb := float64(t.size) / 1e9
	took, cpu, err := s.tier(ctx, t)
	if err != nil {
		return t, err
	}
	gets, before := s.store.gets.Load(), s.cpu()
	speed, err := s.scan(ctx, t)
	if err != nil {
		return t, err
	}
	s.record(coldSpeed, speed)
	s.record(coldCPU, (s.cpu()-before)/gb)
	if s.tiers {
		s.record(uploadSpeed, gb*1000/took.Seconds())
		s.record(uploadCPU, cpu/gb)
		s.record(coldGets, float64(s.store.gets.Load()-gets)/gb)
	}
	speed, err = s.scan(ctx, t)
	s.record(cachedSpeed, speed)
	return t, err
}

func (s *subject) tiered(ctx context.Context, segments, segmentBytes int64) (topic, error) {
	t, err := s.fill(ctx, segments, segmentBytes)
	if err == nil {
		_, _, err = s.tier(ctx, t)
	}
	return t, err
}

func (s *subject) smallSegments(ctx context.Context, mb int64) (topic, error) {
	t, err := s.tiered(ctx, mb/16, 1<<20)
	if err != nil {
		return t, err
	}
	speed, err := s.scan(ctx, t)
	s.record(smallSpeed, speed)
	return t, err
}

// seeks goes once to a random offset of each segment, last first, so that none is read ahead.
func (s *subject) seeks(ctx context.Context, mb int64) (topic, error) {
	t, err := s.tiered(ctx, max(1, mb/128), 16<<20)
	if err != nil {
		return t, err
	}
	random, before := rand.New(rand.NewPCG(uint64(s.topics), 0)), s.store.downloaded.Load()
	for i, end := len(t.bases)-1, t.end; i >= 0; i, end = i-1, t.bases[i] {
		began := time.Now()
		if _, err := s.fetch(ctx, t, t.bases[i]+random.Int64N(end-t.bases[i])); err != nil {
			return t, err
		}
		s.record(seekTime, time.Since(began).Seconds()*1000)
		s.settle()
	}
	if s.tiers {
		s.record(seekBytes, float64(s.store.downloaded.Load()-before)/1e6/float64(len(t.bases)))
	}
	return t, nil
}

// restart comes last: it leaves the JVM cold.
func (s *subject) restart(ctx context.Context, mb int64) (topic, error) {
	t, err := s.tiered(ctx, 2, mb<<20/16)
	if err == nil {
		_, err = s.scan(ctx, t)
	}
	if err != nil || !s.tiers {
		return t, err
	}
	if peak, ok := s.peakMemory(); ok {
		s.record(daemonMemory, peak)
	}
	if s.broker.Stop(); s.broker.Sidecar != nil {
		s.broker.Sidecar.Stop()
	}
	if err := s.broker.Start(ctx); err != nil {
		return t, err
	}
	before := s.store.downloaded.Load()
	err = lab.Poll(ctx, time.Minute, func(ctx context.Context) error { // the old connection is dead
		_, err := s.scan(ctx, t)
		return err
	})
	s.record(restartShare, float64(s.store.downloaded.Load()-before)/float64(t.size)*100)
	return t, err
}
