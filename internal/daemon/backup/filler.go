package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

var errOtherEpoch = errors.New("its leader epoch has changed")

// isChange reports whether an error only says that a partition's leader or its log start has changed since the last look.
func isChange(err error) bool {
	return errors.Is(err, errOtherEpoch) || errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, logdir.ErrNoRecord) || kerr.IsRetriable(err)
}

// A duty is a partition whose backup segments this daemon writes.
type duty struct {
	led
	// journaled is how far the journal has it.
	journaled int64
	// At the time due, the offsets before aged are filled in. Those are what the journal had at the last such time.
	due  time.Time
	aged int64
	// urgent is 0, or the offset up to which it is to be filled at once, as the journal lacks some before that.
	urgent int64
	// notBefore is when a fill that has failed is tried again.
	notBefore time.Time
	// filled is how far the last fill went, and filledAt is when.
	filled   int64
	filledAt time.Time
}

// A filler stores the records of the partitions that its broker leads as backup segments, unless finished segments hold them.
// It reads them from the broker's log and never from the journal, so nobody has to merge the objects of a dead broker.
type filler struct {
	*service

	mu     sync.Mutex
	duties map[segment.Partition]*duty
	// hurried has the urgent offsets that the follower has asked for since it last assigned its partitions.
	hurried map[segment.Partition]int64
}

func newFiller(s *service) *filler {
	return &filler{service: s, duties: map[segment.Partition]*duty{}, hurried: map[segment.Partition]int64{}}
}

// assign makes the follower's partitions the filler's.
func (f *filler) assign(partitions map[segment.Partition]*followed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.duties, func(id segment.Partition, _ *duty) bool { return partitions[id] == nil })
	for id, p := range partitions {
		d := f.duties[id]
		if d == nil {
			// The first fill comes early, and at a time of its own. So leaders that change often still fill, and not all partitions at once.
			spread := time.Duration(id.TopicID[0]+byte(id.Index*67)) * f.SegmentAge / 512
			d = &duty{due: time.Now().Add(f.SegmentAge/4 + spread), aged: p.stored.Offset}
			f.duties[id] = d
		}
		d.led = p.led
		d.journaled = p.stored.Offset
		d.urgent = max(d.urgent, f.hurried[id])
	}
	clear(f.hurried)
}

// hurry has a partition filled up to an offset at once.
func (f *filler) hurry(id segment.Partition, upTo int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hurried[id] = upTo
}

// abandon forgets the offsets of a partition whose log has changed.
func (f *filler) abandon(id segment.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.duties, id)
}

// mend hurries the partitions in which the lead daemon misses offsets that the journal has passed.
func (f *filler) mend(lacking []journal.Lack) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, lack := range lacking {
		d := f.duties[segment.Partition{TopicID: lack.TopicID, Topic: lack.Topic, Index: lack.Index}]
		if d != nil && lack.First < d.journaled {
			d.urgent = max(d.urgent, d.journaled)
		}
	}
}

func (f *filler) run(ctx context.Context, fetcher admin.Fetcher) {
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		for ctx.Err() == nil {
			d, asItWas := f.next()
			if d == nil {
				break
			}
			upTo := cmp.Or(asItWas.urgent, asItWas.aged)
			err := f.fill(ctx, fetcher, asItWas.led, upTo)
			f.record(d, asItWas, upTo, err)
			if err != nil && !isChange(err) {
				f.report(ctx, "writing backup segments", fmt.Errorf("%s: %w%s", asItWas.id, err, remedyFor(err)))
				break // The next partition would mostly fail in the same way.
			}
			f.report(ctx, "writing backup segments", nil)
		}
		return f.Interval / flushPhases
	})
}

// next returns the duty to do now, and a copy of it, or nil. Urgent ones go first, and of them the one that has waited longest.
func (f *filler) next() (*duty, duty) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	var ready []*duty
	for _, d := range f.duties {
		isDue := !now.Before(d.due)
		// A compacted log that gets no records may still shrink.
		hasNothingNew := d.aged <= d.filled && (!d.compacted || now.Sub(d.filledAt) < 24*time.Hour)
		if isDue && hasNothingNew {
			d.postpone(f.SegmentAge)
			isDue = false
		}
		if (isDue || d.urgent > 0) && !now.Before(d.notBefore) {
			ready = append(ready, d)
		}
	}
	if ready == nil {
		return nil, duty{}
	}
	first := slices.MinFunc(ready, func(a, b *duty) int {
		return cmp.Or(cmp.Compare(min(b.urgent, 1), min(a.urgent, 1)), a.notBefore.Compare(b.notBefore))
	})
	return first, *first
}

func (d *duty) postpone(segmentAge time.Duration) {
	d.due = time.Now().Add(segmentAge)
	d.aged = d.journaled
}

func (f *filler) record(d *duty, asItWas duty, upTo int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		d.notBefore = time.Now().Add(f.Interval)
		return
	}
	d.notBefore = time.Now()
	d.filled = upTo
	d.filledAt = time.Now()
	if d.urgent == asItWas.urgent {
		d.urgent = 0
	}
	if asItWas.urgent == 0 {
		d.postpone(f.SegmentAge)
	}
}
