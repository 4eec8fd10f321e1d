package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// These phases measure what many topics cost those who read the bucket.

const segmentsOfMany = 3

func (l *large) manyTopics(ctx context.Context) ([]topic, error) {
	return l.shared(ctx, &l.many, layout{topics: l.scaled(200), partitions: 1, segments: segmentsOfMany, records: 10, padding: 1000, rolls: true})
}

// commands counts the round trips in series of the commands that walk the bucket.
func (l *large) commands(ctx context.Context) error {
	topics, err := l.manyTopics(ctx)
	if err != nil {
		return err
	}
	l.awaitDescriptors(ctx)
	isIncomplete := func(topic line) bool { return topic.Segments != segmentsOfMany }
	for _, c := range []struct {
		name, row string
		isRight   func([]line) bool
	}{
		{"ls", lsTrips, func(lines []line) bool { return len(lines) == len(topics) && !slices.ContainsFunc(lines, isIncomplete) }},
		{"verify", verifyTrips, func(lines []line) bool {
			return len(lines) == 1 && lines[0].Metadata && lines[0].Segments == int64(len(topics))*segmentsOfMany
		}},
		{"gc", gcTrips, func(lines []line) bool { return !slices.ContainsFunc(lines, func(v line) bool { return v.Garbage }) }},
	} {
		lines, counts, err := l.site().command(ctx, c.name)
		if err != nil {
			return err
		}
		if !c.isRight(lines) {
			return fmt.Errorf("tierd %s of %d sound topics printed %+v", c.name, len(topics), lines)
		}
		l.record(c.row, float64(counts.chain.Load()))
	}
	return nil
}

// awaitDescriptors gives the daemon the time to write what follows an upload.
func (l *large) awaitDescriptors(ctx context.Context) { pause(ctx, l.scaledTime(15*time.Second)) }

// quiet has a consumer wait at the end of each topic on a read replica.
func (l *large) quiet(ctx context.Context) error {
	topics, err := l.manyTopics(ctx)
	if err != nil {
		return err
	}
	v, err := l.site().startReplica(ctx)
	if err != nil {
		return err
	}
	defer v.close()
	lastStored := func(t topic) int64 { return t.end - 1 }
	consumer, err := newConsumer(v.address, topics, func(t topic) kgo.Offset { return kgo.NewOffset().At(lastStored(t)) })
	if err != nil {
		return err
	}
	defer consumer.Close()
	if err := expectEach(ctx, consumer, topics, lastStored); err != nil {
		return err
	}
	l.awaitDescriptors(ctx)
	began, before := time.Now(), v.store.requests.Load()
	pause(ctx, l.scaledTime(time.Minute))
	l.record(quietRate, float64(v.store.requests.Load()-before)/time.Since(began).Minutes())

	// A later segment is uploaded soon after the read replica has looked, and so waits longest.
	var longest time.Duration
	for _, t := range topics[:l.scaled(2)] {
		goal := l.store.manifests.Load() + 1
		if err := l.produceAt(ctx, t, t.end+1); err != nil {
			return err
		}
		if err := l.awaitManifests(ctx, goal); err != nil {
			return err
		}
		uploaded := time.Now()
		if err := expectRecord(ctx, consumer, t, t.end); err != nil {
			return err
		}
		longest = max(longest, time.Since(uploaded))
	}
	l.record(quietDelay, longest.Seconds())
	return nil
}
