package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// These phases measure what many segments cost, and large indexes.

// tinySegments is one partition whose segments have one record each.
func tinySegments(count int64) layout {
	return layout{topics: 1, partitions: 1, segments: count, records: 1, padding: 1000, rolls: true}
}

// backlogs compares the daemon's CPU for each segment of two backlogs.
func (l *large) backlogs(ctx context.Context) error {
	_, short, err := l.drain(ctx, l.scaled(400))
	if err != nil {
		return err
	}
	var long float64
	if l.long, long, err = l.drain(ctx, l.scaled(4000)); err != nil {
		return err
	}
	l.record(shortBacklogCPU, short*1000)
	l.record(longBacklogCPU, long*1000)
	l.record(backlogGrowth, long/short*100)
	return nil
}

// drain uploads a backlog, and returns the daemon's CPU seconds for each segment.
// It leaves out what the daemon would have used anyway, on the partitions of other phases.
func (l *large) drain(ctx context.Context, segments int64) (partitions []topic, each float64, err error) {
	if partitions, err = l.prepare(ctx, tinySegments(segments)); err != nil {
		return nil, 0, err
	}
	daemon, err := l.broker.Daemon()
	if err != nil {
		return nil, 0, err
	}
	began, before := time.Now(), cpuOf(daemon)
	pause(ctx, l.scaledTime(10*time.Second))
	idleShare := (cpuOf(daemon) - before) / time.Since(began).Seconds()

	began, before = time.Now(), cpuOf(daemon)
	if err := l.upload(ctx, partitions); err != nil {
		return nil, 0, err
	}
	used := cpuOf(daemon) - before - idleShare*time.Since(began).Seconds()
	return partitions, used / float64(segments), l.awaitLocalDeletes(ctx, partitions)
}

// history lets the long backlog grow, and counts the GETs that it takes to find one record in it.
func (l *large) history(ctx context.Context) error {
	partitions, err := l.shared(ctx, &l.long, tinySegments(l.scaled(4000)))
	if err != nil {
		return err
	}
	t, segments := partitions[0], l.scaled(10_000)
	goal := l.store.manifests.Load() + segments - t.end
	for offset := t.end + 1; offset <= segments; offset++ {
		if err := l.produceAt(ctx, t, offset); err != nil {
			return err
		}
	}
	if err := l.awaitManifests(ctx, goal); err != nil {
		return err
	}
	if err := l.awaitLocalDeletes(ctx, partitions); err != nil {
		return err
	}
	l.awaitDescriptors(ctx)

	offset := segments * 9 / 10
	lines, counts, err := l.command(ctx, "cat", t.name, "--at", timeOf(offset).Format(time.RFC3339), "-n", "1")
	if err != nil {
		return err
	}
	if len(lines) != 1 || lines[0].Offset != offset || lines[0].Value != string(t.label(offset)) {
		return fmt.Errorf("tierd cat at the time of offset %d printed %+v", offset, lines)
	}
	l.record(catGets, float64(counts.gets.Load()))
	return l.firstRecord(ctx, t)
}

// firstRecord counts from a read replica's start until a consumer has the record at the log start.
func (l *large) firstRecord(ctx context.Context, t topic) error {
	v, err := l.startReplica(ctx)
	if err != nil {
		return err
	}
	defer v.close()
	consumer, err := newConsumer(v.address, []topic{t}, func(topic) kgo.Offset { return kgo.NewOffset().AtStart() })
	if err != nil {
		return err
	}
	defer consumer.Close()
	if err := expectRecord(ctx, consumer, t, 0); err != nil {
		return err
	}
	l.record(firstRecordGets, float64(v.store.gets.Load()))
	return nil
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
