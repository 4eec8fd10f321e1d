package gateway

import (
	"context"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/tierd/tierd/segment"
)

const (
	// recordsMaxAge is how long a snapshot may serve records. Any request but a fetch takes a new one.
	recordsMaxAge = time.Second
	// offsetsMaxAge is how long a snapshot may tell the offsets of a partition that gets no records in a reply.
	offsetsMaxAge = 5 * time.Second
	// spansMaxAge is how long a snapshot is kept, so that the next can reuse its spans, which are costly to build.
	spansMaxAge = time.Minute
)

// A partitionKey is a partition as a client names it: by its topic's name, or its id.
type partitionKey = segment.Partition

// A logSnapshot is the log of an offloaded partition at one moment. It never changes.
type logSnapshot struct {
	Log
	// spans cover the offsets from the earliest up to Local.Start.
	spans []segment.Span
	taken time.Time
	// onlyStart says that it knows where the broker's log starts, and nothing after that. It is kept only for its spans.
	onlyStart bool
}

// recentSnapshot returns the last snapshot of a partition, or nil if there is none that is younger than maxAge.
func (s *server) recentSnapshot(key partitionKey, maxAge time.Duration) *logSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.snapshots[key]
	if log == nil || log.onlyStart || time.Since(log.taken) >= maxAge {
		return nil
	}
	return log
}

// dropSnapshots forgets the snapshots of p, under its topic's name and under its id.
func (s *server) dropSnapshots(p segment.Partition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.snapshots, partitionKey{Topic: p.Topic, Index: p.Index})
	delete(s.snapshots, partitionKey{TopicID: p.TopicID, Index: p.Index})
}

// A snapshotSource takes new snapshots of some partitions of one request, and asks the brokers once for all of them.
type snapshotSource struct {
	server *server
	logs   Logs
	// began is no later than any answer that the snapshots rest on.
	began time.Time
}

// newSnapshotSource makes no request until a snapshot is taken. It must be called after the broker has replied.
func (s *server) newSnapshotSource(ctx context.Context, keys []partitionKey) *snapshotSource {
	return &snapshotSource{server: s, logs: s.logsOf(ctx, keys), began: time.Now()}
}

// take returns a new snapshot, or nil if the partition is surely not offloaded.
func (from *snapshotSource) take(ctx context.Context, key partitionKey) (*logSnapshot, error) {
	current, err := from.logs.Log(ctx, key)
	if current == nil || err != nil {
		return nil, err
	}
	return from.server.completeSnapshot(key, &logSnapshot{Log: *current, taken: from.began}), nil
}

// takeBefore is take for a caller that needs only the earliest offset, and has the broker's own answer to that.
func (from *snapshotSource) takeBefore(ctx context.Context, key partitionKey, brokerStart segment.Epoch) (*logSnapshot, error) {
	survey, hasBroker := from.logs.(*survey)
	if !hasBroker {
		return from.take(ctx, key)
	}
	current, err := survey.logBefore(ctx, key, brokerStart)
	if current == nil || err != nil {
		return nil, err
	}
	return from.server.completeSnapshot(key, &logSnapshot{Log: *current, taken: from.began, onlyStart: true}), nil
}

// assignSnapshotSources gives each partition that is read from the bucket its source. Those that have a recent snapshot
// share one of their own, which asks nothing unless a snapshot grows too old while its partition waits to be read.
func (s *server) assignSnapshotSources(ctx context.Context, all []*partitionFetch) {
	var withRecent, without []*partitionFetch
	for _, f := range all {
		switch {
		case !f.fromBucket:
		case s.reusableSnapshot(f) != nil:
			withRecent = append(withRecent, f)
		default:
			without = append(without, f)
		}
	}
	for _, group := range [][]*partitionFetch{withRecent, without} {
		keys := make([]partitionKey, len(group))
		for i, f := range group {
			keys[i] = f.key
		}
		source := s.newSnapshotSource(ctx, keys)
		for _, f := range group {
			f.snapshots = source
		}
	}
}

// snapshotFor returns nil if the partition is surely not offloaded.
func (s *server) snapshotFor(ctx context.Context, f *partitionFetch) (*logSnapshot, error) {
	if recent := s.reusableSnapshot(f); recent != nil {
		return recent, nil
	}
	return f.snapshots.take(ctx, f.key)
}

// reusableSnapshot returns a recent snapshot only if that has a segment for f: no error or skip may rest on an old one.
func (s *server) reusableSnapshot(f *partitionFetch) *logSnapshot {
	maxAge := recordsMaxAge
	if f.hasNoShare() {
		maxAge = offsetsMaxAge
	}
	recent := s.recentSnapshot(f.key, maxAge)
	if recent == nil || !recent.hasSegmentAt(f.request.FetchOffset) {
		return nil
	}
	return recent
}

// completeSnapshot gives a new snapshot its spans, and keeps it.
func (s *server) completeSnapshot(key partitionKey, log *logSnapshot) *logSnapshot {
	s.mu.Lock()
	previous := s.snapshots[key]
	s.mu.Unlock()
	if previous != nil && previous.hasSpansOf(&log.Log) {
		log.spans = previous.spans
	} else {
		log.spans = log.storedSpans()
	}
	s.keepSnapshot(key, log)
	return log
}

// keepSnapshot also drops the old snapshots of all partitions, from time to time.
func (s *server) keepSnapshot(key partitionKey, log *logSnapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshots[key] = log
	if time.Since(s.lastEviction) > spansMaxAge {
		s.lastEviction = time.Now()
		maps.DeleteFunc(s.snapshots, func(_ partitionKey, kept *logSnapshot) bool { return time.Since(kept.taken) > spansMaxAge })
	}
}

// hasSpansOf reports whether all that the spans were built from is the same in other.
func (log *logSnapshot) hasSpansOf(other *Log) bool {
	sameStart := log.Local.Start == other.Local.Start && log.Local.StartEpoch == other.Local.StartEpoch
	return sameStart && log.History == other.History
}

// tipAt returns the tip of a log that ends at offset, and has no epoch after the given one.
func tipAt(offset int64, epoch int32) segment.Tip {
	return segment.Tip{End: offset, Epochs: []segment.Epoch{{Epoch: epoch, Start: offset}}}
}

// storedSpans returns the log up to the broker's start. A gap at the beginning is left out, as no reader can start there.
func (log *Log) storedSpans() []segment.Span {
	epoch := log.Local.StartEpoch
	if epoch < 0 {
		epoch = log.LeaderEpoch
	}
	spans := log.History.Log(tipAt(log.Local.Start, epoch))
	if len(spans) > 0 && spans[0].Lost {
		return spans[1:]
	}
	return spans
}

// earliest returns the first offset of the whole log. The epoch is -1 if it is not known.
func (log *logSnapshot) earliest() (offset int64, epoch int32) {
	if len(log.spans) == 0 {
		return log.Local.Start, log.Local.StartEpoch
	}
	span := &log.spans[0]
	if span.Segment == nil {
		return span.First, -1
	}
	return span.First, segment.EpochAt(span.Segment.Epochs, span.First)
}

// covers reports whether offset lies in the part of the log that is read from the bucket. It may lie in a hole.
func (log *logSnapshot) covers(offset int64) bool {
	first, _ := log.earliest()
	return first <= offset && offset < log.Local.Start
}

// hasSegmentAt reports whether offset is covered, and lies in no hole.
func (log *logSnapshot) hasSegmentAt(offset int64) bool {
	return log.covers(offset) && log.spansFrom(offset)[0].Segment != nil
}

// spansFrom leaves out the spans that end before offset.
func (log *logSnapshot) spansFrom(offset int64) []segment.Span {
	first := sort.Search(len(log.spans), func(i int) bool { return log.spans[i].Last >= offset })
	return log.spans[first:]
}

// storedEnd returns where a reader of the bucket stops.
// Only on a read replica can the last stable offset lie before the broker's start.
func (log *logSnapshot) storedEnd(isolation int8) int64 {
	if isolation == readCommitted {
		return min(log.Local.Start, log.Local.Stable)
	}
	return log.Local.Start
}

// withoutHoles returns a copy of spans with only those that have a segment.
func withoutHoles(spans []segment.Span) []segment.Span {
	return slices.DeleteFunc(slices.Clone(spans), func(s segment.Span) bool { return s.Segment == nil })
}
