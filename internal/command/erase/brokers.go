package erase

import (
	"cmp"
	"context"
	"errors"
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

// localRecords are those of the keys in one partition, on its brokers' disks.
type localRecords struct {
	// stored lie in segments that have been tiered too, and unstored do not.
	stored, unstored int64
	// newest is the greatest timestamp of their batches.
	newest int64
	// start is the first offset that was searched.
	start int64
	// err is why a disk could not be searched.
	err error
}

func (l *localRecords) add(other localRecords) {
	l.stored += other.stored
	l.unstored += other.unstored
	l.newest = max(l.newest, other.newest)
}

// clusterPartitions returns all partitions of the topic, also those that the metadata does not know.
func (e *eraser) clusterPartitions() (partitions []segment.Partition) {
	topic := e.Cluster.Topics[e.Topic]
	for index := range int32(len(topic.Partitions)) {
		partitions = append(partitions, topic.Partition(index))
	}
	return partitions
}

// checkHistoryKnown asks the leaders of the partitions that the metadata does not know whether they have dropped records. Without
// that, lost metadata and a store that shows nothing, being the wrong one or at fault, would pass for a history with nothing to erase.
func (e *eraser) checkHistoryKnown(ctx context.Context) error {
	settings, err := e.Admin.TopicSettings(ctx, admin.AnyBroker, e.Topic)
	if err := cmp.Or(err, settings[e.Topic].Err); err != nil || !e.Mode.Tiers(settings[e.Topic]) {
		return err
	}
	for _, p := range e.clusterPartitions() {
		if slices.Contains(e.partitions, p) {
			continue
		}
		start, err := e.LocalStart(ctx, e.LeaderOf(p), p)
		if err != nil {
			return fmt.Errorf("the metadata does not know %s, and its leader does not say whether it has been tiered: %w", p, err)
		}
		if start > 0 {
			return fmt.Errorf("the leader of %s has no records before offset %d, and the metadata does not know whether they are stored; "+
				"see `tierd status` on that broker, and run this again once the partition is served", p, start)
		}
	}
	return nil
}

func (e *eraser) searchBrokers(ctx context.Context) error {
	partitions := e.clusterPartitions()
	var all localRecords
	done := 0
	for found, err := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), replace.ParallelRewrites, e.searchReplicas) {
		if err != nil {
			return err
		}
		if found.err != nil {
			e.note(Place{Kind: brokersDisks, Where: "the brokers' disks, in " + partitions[done].String(), Records: unknown,
				Until: "their local retention ends; they could not be searched: " + found.err.Error()})
		}
		all.add(found)
		done++
		e.Progress("searching the brokers", done, len(partitions))
	}
	settings, err := e.Admin.TopicSettings(ctx, admin.AnyBroker, e.Topic)
	if err != nil {
		return err
	}
	until := e.localExpiry(settings[e.Topic], all.newest)
	e.note(Place{Kind: brokersDisks, Where: "the brokers' disks, where consumers still get them", Records: all.stored,
		Until: until + "; then run this again, as a new leader may have tiered them anew"})
	if e.Mode.Tiers(settings[e.Topic]) {
		until = "they are tiered, and you run this again; " + e.closing(settings[e.Topic])
	}
	e.note(Place{Kind: brokersDisks, Where: "the brokers' disks alone", Records: all.unstored, Until: until})
	return nil
}

// searchReplicas reads all of the leader's disk. A follower drops its segments at other offsets, so it is read up to where the leader's begin.
func (e *eraser) searchReplicas(ctx context.Context, p segment.Partition) (localRecords, error) {
	history, err := e.Metadata.HistoryFrom(p, 0)
	if err != nil {
		return localRecords{}, err
	}
	storedEnd := history.Tip().End
	found := e.searchDisk(ctx, e.LeaderOf(p), p, replace.MaxOffset, storedEnd)
	for _, broker := range e.Cluster.Topics[p.Topic].Partitions[p.Index].Replicas {
		if broker == e.LeaderOf(p) || found.err != nil {
			continue
		}
		older := e.searchDisk(ctx, broker, p, found.start-1, storedEnd)
		found.add(older)
		found.start = min(found.start, older.start)
		found.err = older.err
	}
	return found, ctx.Err()
}

// searchDisk reads one replica, from its first local offset up to last.
func (e *eraser) searchDisk(ctx context.Context, broker int32, p segment.Partition, last, storedEnd int64) (found localRecords) {
	if !e.Cluster.Live(broker) {
		return localRecords{err: errors.New("a broker that has the partition is down")}
	}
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
		found.start, found.err = e.LocalStart(ctx, broker, p)
		if found.err == nil {
			found.err = e.ReadBroker(ctx, broker, p, segment.Range{First: found.start, Last: last}, count)
		}
		if found.err == nil {
			break
		}
	}
	return found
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
