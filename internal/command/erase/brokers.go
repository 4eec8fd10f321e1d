package erase

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/segment"
)

// localRecords are those of the keys in one partition, on its leader's disk.
type localRecords struct {
	// stored lie in segments that have been tiered too, and unstored do not.
	stored, unstored int64
	// newest is the greatest timestamp of their batches.
	newest int64
	// err is why the disk could not be searched.
	err error
}

// searchBrokers reads each partition's leader's disk. Its followers have the same records, and drop them by the same settings.
func (e *eraser) searchBrokers(ctx context.Context) error {
	topic := e.Cluster.Topics[e.Topic]
	var partitions []segment.Partition
	for index := range int32(len(topic.Partitions)) {
		partitions = append(partitions, topic.Partition(index))
	}
	var all localRecords
	done := 0
	for found, err := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), replace.ParallelRewrites, e.searchLeader) {
		if err != nil {
			return err
		}
		if found.err != nil {
			e.note(Place{Kind: brokersDisks, Where: "the brokers' disks, in " + partitions[done].String(), Records: unknown,
				Until: "their local retention ends; they could not be searched: " + found.err.Error()})
		}
		all.stored += found.stored
		all.unstored += found.unstored
		all.newest = max(all.newest, found.newest)
		done++
		e.Progress("searching the brokers", done, len(partitions))
	}
	settings, err := e.Admin.TopicSettings(ctx, admin.AnyBroker, e.Topic)
	if err != nil {
		return err
	}
	until := e.localExpiry(settings[e.Topic], all.newest)
	e.note(Place{Kind: brokersDisks, Where: "the brokers' disks, where consumers still get them", Records: all.stored, Until: until})
	if e.Mode.Tiers(settings[e.Topic]) {
		until = "they are tiered, and you run this again; " + e.closing(settings[e.Topic])
	}
	e.note(Place{Kind: brokersDisks, Where: "the brokers' disks alone", Records: all.unstored, Until: until})
	return nil
}

func (e *eraser) searchLeader(ctx context.Context, p segment.Partition) (found localRecords, _ error) {
	history, err := e.Metadata.HistoryFrom(p, 0)
	if err != nil {
		return found, err
	}
	storedEnd := history.Tip().End
	counter := &filter{keys: e.Keys}
	count := func(b segment.Batch, data []byte) error {
		counter.dropped = 0
		err := counter.Add(b, data)
		if b.LastOffset < storedEnd {
			found.stored += counter.dropped
		} else {
			found.unstored += counter.dropped
		}
		if counter.dropped > 0 {
			found.newest = max(found.newest, b.MaxTimestamp)
		}
		return err
	}
	// The log may be trimmed while it is read.
	const attempts = 3
	for range attempts {
		found = localRecords{}
		var start int64
		start, err = e.LocalStart(ctx, e.LeaderOf(p), p)
		if err == nil {
			err = e.ReadBroker(ctx, e.LeaderOf(p), p, segment.Range{First: start, Last: replace.MaxOffset}, count)
		}
		if err == nil {
			break
		}
	}
	found.err = err
	return found, ctx.Err()
}

// localExpiry says when a record with that timestamp leaves the brokers' disks.
func (e *eraser) localExpiry(settings admin.Settings, newest int64) string {
	limits, err := settings.Retention()
	if e.Mode.Tiers(settings) {
		limits, err = settings.LocalRetention()
	}
	switch {
	case err != nil:
		return "their retention ends"
	case limits.Ms >= 0:
		// A segment goes by its newest record, which may be a whole segment's time later.
		last := human.Stamp(newest).Add(segmentTime(settings)).Add(time.Duration(min(limits.Ms, maxSpanMs)) * time.Millisecond)
		return "their retention there ends, by " + human.Time(last)
	case limits.Bytes >= 0:
		return fmt.Sprintf("%s of newer records follow them in their partitions", human.Bytes(limits.Bytes))
	}
	return "you give the topic a retention, as it has none there"
}

// closing says when the open segments close.
func (e *eraser) closing(settings admin.Settings) string {
	return "a segment closes when it is full, or with its first write after " + human.Seconds(int64(segmentTime(settings).Seconds()))
}

// maxSpanMs is a century, and keeps a sum of times from overflowing.
const maxSpanMs = 100 * 365 * 24 * 3600 * 1000

func segmentTime(settings admin.Settings) time.Duration {
	ms, _ := strconv.ParseInt(settings.Get("segment.ms"), 10, 64) // The broker has checked it.
	return time.Duration(min(ms, maxSpanMs)) * time.Millisecond
}
