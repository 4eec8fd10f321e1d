package replica

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// maxChangePause is the longest pause between two readings of the change lists after which no change can have been missed.
const maxChangePause = rsm.ChangeRetention / 2

// A changeCursor says how far the daemons' change lists have been read. It never changes.
type changeCursor struct {
	lists map[segment.UUID]listPosition
	// listed is when the lists were last listed, and cost how many requests the last reading took.
	listed time.Time
	cost   int
}

type listPosition struct {
	stamp  rsm.Stamp
	serial int64
}

// loadChanges applies the changes since old. It never fails, as clients can be served without these hints.
func (v *bucketView) loadChanges(ctx context.Context, old *changeCursor) (*changeCursor, error) {
	cursor, err := v.readChanges(ctx, cmp.Or(old, &changeCursor{}))
	if ctx.Err() == nil {
		v.report("reading the change lists", err)
	}
	return cursor, nil
}

// readChanges returns how far it has come, also with an error.
func (v *bucketView) readChanges(ctx context.Context, old *changeCursor) (*changeCursor, error) {
	began := time.Now()
	stamps, err := v.bucket.ChangeLists(ctx)
	if err != nil {
		return &changeCursor{lists: old.lists, listed: old.listed, cost: 1}, err
	}
	mayHaveMissed := time.Since(old.listed) > maxChangePause
	if mayHaveMissed {
		v.invalidateAll()
	}
	cursor := &changeCursor{lists: map[segment.UUID]listPosition{}, listed: began, cost: 1}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(catalog.ParallelReads)
	for writer, stamp := range stamps {
		reads.Go(func() (err error) {
			position := old.lists[writer]
			isUnchanged := stamp == position.stamp && stamp.Modified != 0
			needsRead := !isUnchanged && !mayHaveMissed
			if needsRead {
				position.serial, err = v.readList(ctx, writer, position.serial)
			}
			if err == nil {
				position.stamp = stamp
			}
			mu.Lock()
			defer mu.Unlock()
			cursor.lists[writer] = position
			if needsRead {
				cursor.cost++
			}
			return err
		})
	}
	return cursor, reads.Wait()
}

// readList applies the changes of one list that follow a serial, and returns the last serial.
func (v *bucketView) readList(ctx context.Context, writer segment.UUID, serial int64) (int64, error) {
	changes, err := v.bucket.ReadChanges(ctx, writer)
	for _, change := range changes {
		if change.Serial > serial {
			v.applyChange(change)
			serial = change.Serial
		}
	}
	return serial, err
}

// invalidateAll is for changes that may have been missed. The directory then shows which descriptors and topics have changed.
func (v *bucketView) invalidateAll() {
	v.directory.invalidate()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, log := range v.logs {
		log.listAgain(allOffsets)
	}
}

// applyChange invalidates what a change has touched. That is loaded again only if a client asks for it.
func (v *bucketView) applyChange(change rsm.Change) {
	d := v.directory.peek()
	if d == nil {
		v.directory.invalidate()
		return
	}
	p := change.Partition
	p.Topic = d.nameByID[p.TopicID]
	_, isDescribed := d.stamps[p]
	switch {
	case change.Kind == rsm.DescriptorChanged && isDescribed:
		v.descriptorChanged(p)
	case change.Kind == rsm.DescriptorChanged, change.Kind == rsm.SegmentsAdded && p.Topic == "":
		v.directoryIsOld.Store(true)
	case change.Kind == rsm.SegmentsAdded, change.Kind == rsm.SegmentsRemoved:
		v.segmentsChanged(p, change)
	}
}

func (v *bucketView) segmentsChanged(p segment.Partition, change rsm.Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if log := v.logs[p]; log != nil {
		log.listAgain(change.Starts)
	}
	c := v.topics[p.Topic]
	if c == nil || change.Kind != rsm.SegmentsAdded {
		return
	}
	t := c.peek()
	isServed := t != nil && t.id == p.TopicID && p.Index < t.partitions
	if !isServed {
		c.invalidate()
	}
}
