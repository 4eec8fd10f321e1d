package recovery

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/segment"
)

// A Scope says how much of a partition [Source.Furthest] takes. The zero value takes all from the point's log start on.
type Scope struct {
	// LogStart counts if it is later than the point's.
	LogStart int64
	// IncludeExpired takes the records before the log start too, unless the topic is compacted.
	IncludeExpired bool
	// Until, if set, ends the log before its first batch with a later record.
	Until time.Time
}

// Furthest returns a partition's log as far as the bucket has it, also beyond the point. It follows its own transaction markers.
func (s *Source) Furthest(ctx context.Context, t *journal.Topic, index int, scope Scope) (*Log, error) {
	return s.furthest(ctx, place{topic: t, index: index}, scope, math.MaxInt32)
}

func (s *Source) furthest(ctx context.Context, at place, scope Scope, maxEpoch int32) (*Log, error) {
	var p journal.Partition // A partition that was added after the point has no offsets in it.
	if at.index < len(at.topic.Partitions) {
		p = at.partition()
	}
	found, err := s.find(ctx, at)
	if err != nil {
		return nil, err
	}
	wantOf := func(h journal.Holdings) journal.Want {
		start := max(p.Start, scope.LogStart)
		if scope.IncludeExpired && !at.topic.Compacted {
			start = min(start, h.Offsets().First)
		}
		tip := withElection(h, p).Furthest(start, maxEpoch)
		return journal.Want{Start: start, Tip: tip, Compacted: at.topic.Compacted, Cut: tip.End}
	}
	h, err := s.finder.holdingsFor(ctx, found, func(h journal.Holdings) bool {
		w := wantOf(h)
		return !scope.IncludeExpired && scope.Until.IsZero() && w.Tip.End >= p.Reach && journal.Missing(h.Log(w)) == 0
	})
	if err != nil {
		return nil, err
	}
	w := wantOf(h)
	spans, cut, err := s.logUntil(ctx, h, w, scope.Until)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", at.topic.Partition(at.index), err)
	}
	l := newLog(found.Stored, h, w, spans, cut)
	l.ReachedUntil = cut < w.Tip.End
	l.Used = max(l.Used, p.Reach)
	if l.End < p.End {
		p = s.atCompletePoint(ctx, at)
	}
	return l, s.cutOffOpen(ctx, l, p)
}

// atCompletePoint returns a partition as the complete point has it that the source's point names.
// That only spares reading, so after a failure it returns the zero Partition.
func (s *Source) atCompletePoint(ctx context.Context, at place) journal.Partition {
	if err := s.readingComplete.Acquire(ctx, 1); err != nil {
		return journal.Partition{}
	}
	defer s.readingComplete.Release(1)
	if s.complete != nil {
		return s.complete[at.key()]
	}
	s.complete = map[journal.Key]journal.Partition{}
	point, err := journal.FindPoint(ctx, s.Reader.Backup, s.Point.Name.Complete)
	if err != nil {
		return journal.Partition{}
	}
	for other := range placesOf(point) {
		s.complete[other.key()] = other.partition()
	}
	return s.complete[at.key()]
}

// withElection adds what a point tells of a leader that has written nothing yet: it has undone all after the point's end.
func withElection(h journal.Holdings, p journal.Partition) journal.Holdings {
	if !p.Unknown && p.LastEpoch != journal.UnknownEpoch && p.LastEpoch < p.LeaderEpoch {
		start := segment.EpochStart{Epoch: p.LeaderEpoch, Start: p.Reach, Previous: p.LastEpoch}
		h.Finished.EpochStarts = append(slices.Clone(h.Finished.EpochStarts), start)
	}
	return h
}

// logUntil returns the log of w, and the offset of its first batch with a record from after until, or else its end.
func (s *Source) logUntil(ctx context.Context, h journal.Holdings, w journal.Want, until time.Time) ([]journal.Span, int64, error) {
	spans := h.Log(w)
	if until.IsZero() {
		return spans, w.Tip.End, nil
	}
	for {
		cut, err := s.firstTooNew(ctx, spans, until, w.Cut)
		passEnd := journal.PassEnd(spans)
		if err != nil || passEnd == nil || passEnd.Last < cut {
			return spans, cut, err
		}
		// The pass lacks the older values that were cleaned away, so an earlier one must serve.
		w.Cut = cut
		spans = h.Log(w)
		if journal.Missing(journal.Clip(spans, w.Start, cut)) > 0 {
			return nil, 0, fmt.Errorf("the topic is compacted, and the backup has none of its states from before %s; give a later time",
				human.Time(human.Stamp(passEnd.MaxTimestamp)))
		}
	}
}

var errFound = errors.New("the batch is found")

func (s *Source) firstTooNew(ctx context.Context, spans []journal.Span, until time.Time, end int64) (int64, error) {
	for _, span := range spans {
		if span.MaxTimestamp() <= until.UnixMilli() || span.First >= end {
			continue
		}
		err := s.Reader.Read(ctx, []journal.Span{span}, func(b journal.Batch) error {
			// A transaction marker bears the broker's time, which says nothing of its records' times.
			if b.Control || b.MaxTimestamp <= until.UnixMilli() {
				return nil
			}
			end = min(end, b.FirstOffset)
			return errFound
		})
		if err != nil && !errors.Is(err, errFound) {
			return 0, err
		}
	}
	return end, nil
}

// cutOffOpen leaves out the transactions that do not end within l. If l goes as far as p does, none of them began before its stable offset.
func (s *Source) cutOffOpen(ctx context.Context, l *Log, p journal.Partition) error {
	stable := p.Stable
	if p.End > l.End || stable <= l.Finished.End {
		stable = l.Finished.End
		l.ended = map[int64]bool{}
	}
	return s.Reader.Transactions(ctx, journal.Clip(l.Spans, stable, l.End), func(t journal.Transaction) {
		if !t.HasMarker() {
			l.CutOff = append(l.CutOff, t)
		} else if l.ended != nil {
			l.ended[t.Producer] = true
		}
	})
}
