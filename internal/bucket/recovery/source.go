package recovery

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	parallelPartitions = 16
	// journalAges is for how many times backup.segment.ms a record may lie only in the journal, with room to spare.
	journalAges = 4
	// muchNewerIntervals is how many intervals after a point a record must have been stored, to count as much newer.
	muchNewerIntervals = 12
)

// A Source is a restore point of one life, with what the bucket holds for it. It is safe for concurrent use.
type Source struct {
	Life  segment.UUID
	Point *journal.Point
	// Window is the part of the journal that its records are looked for in first.
	Window journal.Window
	Reader journal.Reader

	bucket *rsm.Bucket
	finder *Finder
	// tiered has the topics that tiering has stored, by id.
	tiered map[segment.UUID]catalog.Topic
	// skipped says what is wrong with the newer points that could not be read.
	skipped []error

	mu    sync.Mutex
	found map[journal.Key]*Found

	// complete has the partitions of the complete point that Point names, once they have been needed.
	readingComplete *semaphore.Weighted
	complete        map[journal.Key]journal.Partition
}

// Open returns the source of a point, and reads the journal from some hours before it.
// Tiered has the topics of the catalog that may be asked for.
func Open(
	ctx context.Context, bucket *rsm.Bucket, reader *fetch.Reader, life segment.UUID, p *journal.Point, tiered []catalog.Topic,
) (*Source, error) {
	s := newSource(bucket, reader, life, tiered)
	s.Point = p
	return s, s.openJournal(ctx, p, time.Time{})
}

func newSource(bucket *rsm.Bucket, reader *fetch.Reader, life segment.UUID, tiered []catalog.Topic) *Source {
	s := &Source{
		Life: life, Reader: journal.Reader{Backup: bucket.Backup(life), Finished: reader},
		bucket: bucket, tiered: map[segment.UUID]catalog.Topic{}, found: map[journal.Key]*Found{},
		readingComplete: semaphore.NewWeighted(1),
	}
	for _, t := range tiered {
		s.tiered[t.ID] = t
	}
	return s
}

func (s *Source) openJournal(ctx context.Context, p *journal.Point, until time.Time) error {
	segmentAge := time.Duration(p.SegmentMs) * time.Millisecond
	s.Window = journal.Window{From: p.Name.Time().Add(-journalAges * segmentAge)}
	if !until.IsZero() {
		s.Window.To = p.Name.Time().Add(segmentAge)
	}
	s.finder = NewFinder(s.bucket, s.Life, s.Window)
	return s.finder.Refresh(ctx)
}

// OpenComplete is [Open] for the newest complete point that is not after until, if that is set. If there is no complete one,
// it reports that, and takes the newest. The last points of a lost cluster are judged here, as no later one names them.
func OpenComplete(
	ctx context.Context, bucket *rsm.Bucket, reader *fetch.Reader, life segment.UUID, until time.Time, tiered []catalog.Topic,
) (_ *Source, isComplete bool, err error) {
	s := newSource(bucket, reader, life, tiered)
	isNamed := map[journal.PointID]bool{}
	var oldest journal.PointName
	tried := 0
	for name, err := range journal.ListPoints(ctx, s.Reader.Backup) {
		if err != nil {
			return nil, false, err
		}
		isNamed[name.Complete] = true
		oldest = name
		isTooNew := !until.IsZero() && name.Time().After(until)
		if isTooNew || (tried >= pointsTried && !isNamed[name.PointID]) {
			continue
		}
		tried++
		isComplete, err = s.try(ctx, name, until, isNamed[name.PointID])
		if isComplete || err != nil {
			return s, isComplete, err
		}
	}
	switch {
	case s.Point != nil:
		return s, false, nil
	case s.skipped != nil:
		return nil, false, s.skipped[0]
	}
	return nil, false, fmt.Errorf("the backup has no restore point from %s or before; its oldest is of %s, as points are kept for delete.grace.ms",
		human.Time(until), human.Time(oldest.Time()))
}

// try makes a point that of s if it is complete, or is the first that can be read.
func (s *Source) try(ctx context.Context, name journal.PointName, until time.Time, isNamed bool) (isComplete bool, err error) {
	p, err := journal.ReadPoint(ctx, s.Reader.Backup, name)
	if fetch.IsDamage(err) {
		s.skipped = append(s.skipped, err)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if s.Point == nil {
		s.Point = p
		if err := s.openJournal(ctx, p, until); err != nil {
			return false, err
		}
	}
	isComplete = isNamed
	if !isNamed {
		isComplete, err = s.holdsAllOf(ctx, p)
	}
	if isComplete {
		s.Point = p
	}
	return isComplete, err
}

// A place is one partition of a point.
type place struct {
	topic *journal.Topic
	index int
}

func (p place) partition() journal.Partition { return p.topic.Partitions[p.index] }
func (p place) key() journal.Key             { return journal.KeyOf(p.topic.Partition(p.index)) }

// placesOf yields the partitions of the topics that are not deleted.
func placesOf(p *journal.Point) iter.Seq2[place, error] {
	return func(yield func(place, error) bool) {
		for i := range p.Topics {
			t := &p.Topics[i]
			for index := 0; index < len(t.Partitions) && !t.IsDeleted(); index++ {
				if !yield(place{topic: t, index: index}, nil) {
					return
				}
			}
		}
	}
}

func (s *Source) holdsAllOf(ctx context.Context, point *journal.Point) (bool, error) {
	holds := func(ctx context.Context, at place) (bool, error) {
		p := at.partition()
		if !p.NeedsRecords() {
			return true, nil
		}
		found, err := s.find(ctx, at)
		if err != nil {
			return false, err
		}
		return journal.Missing(s.finder.holdings(found).Log(at.topic.Want(p, p.Local))) == 0, nil
	}
	for isHeld, err := range ordered.Map(ctx, placesOf(point), parallelPartitions, holds) {
		if err != nil || !isHeld {
			return false, err
		}
	}
	return true, nil
}

// Tiered returns what tiering has stored of a topic, which may be nothing.
func (s *Source) Tiered(t *journal.Topic) catalog.Topic {
	if stored, ok := s.tiered[t.ID]; ok {
		return stored
	}
	return catalog.Topic{Name: t.Name, ID: t.ID}
}

func (s *Source) find(ctx context.Context, at place) (*Found, error) {
	s.mu.Lock()
	found := s.found[at.key()]
	s.mu.Unlock()
	if found != nil {
		return found, nil
	}
	p := s.Tiered(at.topic).Partition(int32(at.index))
	found, err := s.finder.Find(ctx, p)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[at.key()] = found
	return found, nil
}

// Spans returns a part of the log of one partition of t.
func (s *Source) Spans(ctx context.Context, t *journal.Topic, index int, w journal.Want) ([]journal.Span, error) {
	found, err := s.find(ctx, place{topic: t, index: index})
	if err != nil {
		return nil, err
	}
	return s.finder.Spans(ctx, found, w)
}

// MuchNewer returns when the backup last stored records, if that was long after the point. Otherwise it returns the zero time.
func (s *Source) MuchNewer() time.Time {
	s.finder.mu.Lock()
	defer s.finder.mu.Unlock()
	if s.finder.newest.Sub(s.Point.Name.Time()) <= muchNewerIntervals*s.Point.Interval() {
		return time.Time{}
	}
	return s.finder.newest
}

// TieredMuchLater is [Source.MuchNewer] for the finished segments with records that the point lacks, as after backup was turned off.
func (s *Source) TieredMuchLater(ctx context.Context) (last time.Time, _ error) {
	muchLater := s.Point.Name.Time().Add(muchNewerIntervals * s.Point.Interval())
	lastOf := func(ctx context.Context, at place) (ms int64, _ error) {
		if _, isTiered := s.tiered[at.topic.ID]; !isTiered {
			return 0, nil
		}
		found, err := s.find(ctx, at)
		if err != nil {
			return 0, err
		}
		for _, m := range found.Stored.History.Segments {
			if m.EndOffset >= at.partition().Reach {
				ms = max(ms, m.EventTime)
			}
		}
		return ms, nil
	}
	for ms, err := range ordered.Map(ctx, placesOf(s.Point), parallelPartitions, lastOf) {
		if err != nil {
			return time.Time{}, err
		}
		if at := time.UnixMilli(ms); at.After(muchLater) && at.After(last) {
			last = at
		}
	}
	return last, nil
}

// Damage says what is wrong with each restore point and journal object that could not be read.
func (s *Source) Damage() []error { return slices.Concat(s.skipped, s.finder.Damage()) }
