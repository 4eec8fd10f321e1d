package backup

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rlmm"
)

const (
	// maxPending is how many points are waited for to become complete. With more, the older ones are thinned out.
	maxPending = 16
	// settledIntervals is the age at which a point should be complete, so that what it lacks is worth telling.
	settledIntervals = 3
	maxLacking       = 1000
	// journalSlack is how far back each listing of the journal goes. It allows for slow uploads, and for clocks that differ.
	journalSlack = 2 * time.Minute
	// maxSurveyPause is the longest time between two looks at the whole backup while a point lacks records.
	maxSurveyPause = 5 * time.Minute
)

// A lead takes the restore points, finds out which are complete, and sweeps. Two may run for a moment, which does no harm.
type lead struct {
	taker

	// coverage is nil until the first survey has ended.
	coverage atomic.Pointer[coverage]
	// lackingSince is when a settled point began to lack records, in Unix milliseconds, or 0.
	lackingSince atomic.Int64

	// pending are the points after the newest complete one that may yet become complete, the oldest first.
	pending  []*journal.Point
	complete journal.PointID
	// verified is the newest point that has been found complete in the present coverage, or nil.
	verified         *journal.Point
	verifiedCoverage *coverage
}

func newLead(s *service) *lead { return &lead{taker: taker{service: s}} }

func (l *lead) run(ctx context.Context) {
	var surveying sync.WaitGroup
	defer surveying.Wait()
	surveying.Go(func() { l.survey(ctx) })
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		err := l.step(ctx)
		if errors.Is(err, errSilentLeader) { // The point will warn of a leader that stays silent.
			return l.Interval / flushPhases
		}
		l.report(ctx, "taking a restore point", err)
		return time.Until(l.nextTick(0))
	})
}

// resume goes on from the newest point that can be read, which another daemon may have written.
func (l *lead) resume(ctx context.Context) error {
	previous := &journal.Point{}
	var newest journal.PointName
	for name, err := range journal.ListPoints(ctx, l.backup) {
		if err != nil {
			return err
		}
		if newest.IsZero() {
			newest = name
		}
		point, err := journal.ReadPoint(ctx, l.backup, name)
		if err == nil {
			previous = point
			l.pending = []*journal.Point{point}
			break
		}
		// Without its key or its version, the next points would drop the hidden and the deleted topics, and so their records.
		if !fetch.IsLoss(err) {
			return err
		}
	}
	l.previous = new(*previous)
	l.previous.Name = newest
	l.complete = newest.Complete
	return nil
}

func (l *lead) step(ctx context.Context) error {
	if err := l.Metadata.StoreRefusal(); err != nil {
		return err
	}
	if l.previous == nil {
		if err := l.resume(ctx); err != nil {
			return err
		}
	}
	point, cutAt, err := l.take(ctx)
	if err != nil {
		return err
	}
	point.Name.PointID = l.previous.Name.Next(cutAt)
	isNew := !reflect.DeepEqual(contentOf(point), contentOf(l.previous))
	isDue := cutAt.Sub(l.previous.Name.Time()).Abs() >= idleIntervals*l.Interval-l.Interval/2
	if !isNew && !isDue && len(l.pending) == 0 {
		return nil
	}
	checkErr := l.findComplete(ctx, point)
	if err := journal.WritePoint(ctx, l.backup, *point); err != nil {
		return err
	}
	l.previous = point
	l.remember(point)
	l.Publish(journal.HealthOf(l.life, point))
	if len(point.Lacking) > 0 {
		lack := point.Lacking[0]
		return fmt.Errorf("the bucket lacks offsets %d to %d of %s-%d, so no newer one is complete; see the log of its leader's daemon",
			lack.First, lack.Last, lack.Topic, lack.Index)
	}
	return checkErr
}

// contentOf returns p without what changes in an idle cluster too.
func contentOf(p *journal.Point) journal.Point {
	content := *p
	content.Name = journal.PointName{}
	content.Lacking = nil
	return content
}

// findComplete makes a new point name the newest complete one, which may be itself, and what the others lack.
func (l *lead) findComplete(ctx context.Context, point *journal.Point) (err error) {
	point.Name.Complete = l.complete
	c := l.coverage.Load()
	if c == nil {
		return nil
	}
	if c != l.verifiedCoverage {
		l.verified = nil
		l.verifiedCoverage = c
	}
	if l.lacksOf(c, point, 1) != nil {
		listing, cancel := context.WithTimeout(ctx, l.Interval/2)
		defer cancel()
		err = c.addRecentJournal(listing)
	}
	for _, candidate := range slices.Backward(append(slices.Clone(l.pending), point)) {
		if l.lacksOf(c, candidate, 1) == nil {
			point.Name.Complete = candidate.Name.PointID
			l.verified = candidate
			break
		}
	}
	for _, settled := range slices.Backward(l.pending) {
		age := point.Name.Time().Sub(settled.Name.Time())
		if settled.Name.Serial > point.Name.Complete.Serial && age >= settledIntervals*l.Interval-l.Interval/2 {
			point.Lacking = l.lacksOf(c, settled, maxLacking)
			break
		}
	}
	return err
}

// remember takes note of a point that has been written.
func (l *lead) remember(point *journal.Point) {
	l.complete = point.Name.Complete
	l.pending = slices.DeleteFunc(append(l.pending, point), func(p *journal.Point) bool { return p.Name.Serial <= l.complete.Serial })
	if len(l.pending) > maxPending {
		// The older ones thin out and do not all go, so that some point is completed by a journal that is always far behind.
		older := maxPending - settledIntervals - 1
		for i := older - 1; i > 0; i -= 2 {
			l.pending = slices.Delete(l.pending, i, i+1)
		}
	}
	// Backup segments show only in a survey, and a journal that begins anew leaves its hole to them.
	if len(l.pending) < 2 {
		l.lackingSince.Store(0)
	} else {
		l.lackingSince.CompareAndSwap(0, time.Now().UnixMilli())
	}
}

// lacksOf returns what the bucket lacks of a point, for at most so many partitions.
func (l *lead) lacksOf(c *coverage, point *journal.Point, most int) (lacking []journal.Lack) {
	verified := map[journal.Key]journal.Partition{}
	if l.verified != nil {
		verified = verifiedIn(l.verified, point)
	}
	for _, topic := range point.Topics {
		for i, p := range topic.Partitions {
			id := topic.Partition(i)
			if known, ok := verified[journal.KeyOf(id)]; !p.NeedsRecords() || (ok && known == p) {
				continue
			}
			holdings := journal.Holdings{Finished: l.finished(id, p.Local), Stretches: c.stretches(journal.KeyOf(id))}
			holes := journal.Holes(holdings.Log(topic.Want(p, p.Local)))
			if holes == nil {
				continue
			}
			lacking = append(lacking, journal.Lack{Topic: topic.Name, Key: journal.KeyOf(id), Range: holes[0]})
			if len(lacking) == most {
				return lacking
			}
		}
	}
	return lacking
}

// verifiedIn returns the partitions of a complete point whose topics are of the same kind in another.
func verifiedIn(complete, other *journal.Point) map[journal.Key]journal.Partition {
	type kind struct {
		id                [16]byte
		tiered, compacted bool
	}
	inOther := map[kind]bool{}
	for _, t := range other.Topics {
		inOther[kind{t.ID, t.Tiered, t.Compacted}] = true
	}
	partitions := map[journal.Key]journal.Partition{}
	for _, t := range complete.Topics {
		for i := 0; i < len(t.Partitions) && inOther[kind{t.ID, t.Tiered, t.Compacted}]; i++ {
			partitions[journal.KeyOf(t.Partition(i))] = t.Partitions[i]
		}
	}
	return partitions
}

// survey reads what the whole backup holds, at first and then once in each backup.segment.ms, and sweeps it then.
// In between it looks for new objects while points lack records, and ever less often.
func (l *lead) survey(ctx context.Context) {
	var surveyed, extended time.Time
	tables := journal.NewTables(l.backup)
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		const work = "surveying the backup"
		lackingFor := time.Since(time.UnixMilli(l.lackingSince.Load()))
		switch {
		case surveyed.IsZero() || time.Since(surveyed) >= l.SegmentAge:
			c := newCoverage(l.backup, tables)
			err := c.addAll(ctx)
			if err != nil {
				l.report(ctx, work, err)
				return l.Interval
			}
			l.report(ctx, work, c.damage)
			l.coverage.Store(c)
			surveyed = time.Now()
			if err := l.sweep(ctx, c); !errors.Is(err, errNewHold) && !errors.Is(err, rlmm.ErrPaused) {
				l.report(ctx, "deleting from the backup", err)
			}
		case l.lackingSince.Load() != 0 && time.Since(extended) >= min(max(lackingFor/10, l.Interval), maxSurveyPause):
			l.report(ctx, work, l.coverage.Load().addAll(ctx))
			extended = time.Now()
		}
		return l.Interval / flushPhases
	})
}
