package main

import (
	"context"
	"time"
)

// These phases measure what a long backlog costs a daemon, and large indexes.

// tinySegments is one partition whose segments have one record each.
func tinySegments(count int64) layout {
	return layout{topics: 1, partitions: 1, segments: count, records: 1, padding: 1000}
}

// backlogs compares the daemon's CPU for each segment of two backlogs.
func (l *large) backlogs(ctx context.Context) error {
	short, err := l.drain(ctx, l.scaled(400))
	if err != nil {
		return err
	}
	long, err := l.drain(ctx, l.scaled(4000))
	if err != nil {
		return err
	}
	l.record(shortBacklogCPU, short*1000)
	l.record(longBacklogCPU, long*1000)
	l.record(backlogGrowth, long/short*100)
	return nil
}

// drain uploads a backlog, and returns the daemon's CPU seconds for each segment.
// It leaves out what the daemon would have used anyway, on the partitions of other phases.
func (l *large) drain(ctx context.Context, segments int64) (float64, error) {
	partitions, err := l.prepare(ctx, tinySegments(segments))
	if err != nil {
		return 0, err
	}
	daemon, err := l.broker.Daemon()
	if err != nil {
		return 0, err
	}
	began, before := time.Now(), cpuOf(daemon)
	pause(ctx, l.scaledTime(10*time.Second))
	idleShare := (cpuOf(daemon) - before) / time.Since(began).Seconds()

	began, before = time.Now(), cpuOf(daemon)
	if err := l.upload(ctx, partitions); err != nil {
		return 0, err
	}
	used := cpuOf(daemon) - before - idleShare*time.Since(began).Seconds()
	return used / float64(segments), l.awaitLocalDeletes(ctx, partitions)
}

// indexes reads segments side by side. They are small, but have as many index entries as a segment of 1 GiB.
func (l *large) indexes(ctx context.Context) error {
	const entries, bytesEach = 1 << 30 / 4096, 8 + 12
	partitions, err := l.stored(ctx, layout{topics: 1, partitions: l.scaled(64), segments: 1, records: entries})
	if err != nil {
		return err
	}
	gets, bytes := l.store.indexGets.Load(), l.store.indexBytes.Load()
	if err := readAll(ctx, l.connection(), partitions...); err != nil {
		return err
	}
	l.settle()
	count := float64(len(partitions))
	l.record(indexGets, float64(l.store.indexGets.Load()-gets)/count)
	l.record(indexBytes, float64(l.store.indexBytes.Load()-bytes)/(count*entries*bytesEach)*100)
	return nil
}
