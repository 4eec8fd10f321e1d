package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

// partitions reads 50 with the README's settings, and then again through an empty cache of a quarter of their size.
func (b *bench) partitions(ctx context.Context) error {
	const count = 50
	return round(ctx, b.all(), b.mb, (*subject).warmUp, func(s *subject, ctx context.Context, mb int64) error {
		each := max(2*mb<<20/count, 1<<20)
		topics, err := s.tiered(ctx, count, 1, each)
		if err != nil {
			return err
		}
		read, err := s.readTogether(ctx, topics)
		if err != nil {
			return err
		}
		s.record(manySpeed, read.speed)
		if !s.tiers {
			return nil
		}
		untiered, _ := b.untiered.median(manySpeed) // That subject has the first turn.
		s.record(manyShare, read.speed/untiered*100)

		cache, err := os.MkdirTemp(s.broker.Dir, "cache-")
		if err != nil {
			return err
		}
		small := lab.Settings{"rsm.config.fetch.chunk.cache.path": cache, "rsm.config.fetch.chunk.cache.size": fmt.Sprint(count * each / 4)}
		if err := s.restartWith(ctx, small); err != nil {
			return err
		}
		// A broker that has just started has yet to load its metadata, and that is not what is measured.
		if _, err := s.tiered(ctx, 1, 1, 1<<20); err != nil {
			return err
		}
		if read, err = s.readTogether(ctx, topics); err != nil {
			return err
		}
		s.record(narrowSpeed, read.speed)
		s.record(narrowBytes, read.downloaded*100)
		s.record(narrowWait, read.longestWait.Seconds()*1000)
		return nil
	})
}

// A jointRead is how a read of several partitions went.
type jointRead struct {
	speed       float64 // It is in MB/s.
	downloaded  float64 // It is a multiple of the bytes that were read.
	longestWait time.Duration
}

// readTogether reads topics of one size with one consumer's fetches, which take them in turns.
// A subject that has downloaded all ten times gets no longer.
func (s *subject) readTogether(ctx context.Context, topics []topic) (read jointRead, err error) {
	var places []*place
	began, before := time.Now(), s.store.downloaded.Load()
	for _, t := range topics {
		places = append(places, &place{topic: t, moved: began})
	}
	limit := before + 10*int64(len(topics))*topics[0].size
	for left := slices.Clone(places); len(left) > 0 && s.store.downloaded.Load() < limit; {
		slices.SortStableFunc(left, func(a, b *place) int { return a.moved.Compare(b.moved) })
		waiting := left[0].moved
		if err := fetchOnce(ctx, s.connection(), left...); err != nil {
			return read, err
		}
		read.longestWait = max(read.longestWait, time.Since(waiting))
		left = slices.DeleteFunc(left, func(at *place) bool { return at.offset >= at.end })
	}
	var size float64
	for _, at := range places {
		size += float64(at.size) * float64(at.offset) / float64(at.end)
	}
	read.speed = size / 1e6 / time.Since(began).Seconds()
	read.downloaded = float64(s.store.downloaded.Load()-before) / size
	return read, nil
}
