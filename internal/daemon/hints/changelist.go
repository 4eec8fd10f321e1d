package hints

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	changeRetryPause = 5 * time.Second
	// lastWriteTimeout bounds how long a stop waits for the changes that are not yet written.
	lastWriteTimeout = time.Second
)

// A changeList is this daemon's change list. It is in the bucket only while it has a recent change.
type changeList struct {
	Options
	// id is new with each run, so that no two daemons share a key, even those of two clusters.
	id segment.UUID

	mu sync.Mutex
	// pending has the start offsets of the changes that are not yet written.
	pending map[changeKey]segment.Range

	// wake has a value after a change has been added.
	wake chan struct{}

	// The fields below belong to run.
	serial  int64
	batches []batch
}

type changeKey struct {
	partition segment.Partition
	kind      rsm.ChangeKind
}

// A batch is the changes that one write has added.
type batch struct {
	changes []rsm.Change
	written time.Time
}

func (b batch) isOld() bool { return time.Since(b.written) >= rsm.ChangeRetention }

func newChangeList(o Options) *changeList {
	l := &changeList{Options: o, pending: map[changeKey]segment.Range{}, wake: make(chan struct{}, 1)}
	_, _ = rand.Read(l.id[:]) // It never fails.
	return l
}

// add merges c with a pending change of its partition and kind, so memory stays bounded while the store is down.
func (l *changeList) add(c rsm.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := changeKey{c.Partition, c.Kind}
	if earlier, ok := l.pending[key]; ok {
		c.Starts = segment.Range{First: min(c.Starts.First, earlier.First), Last: max(c.Starts.Last, earlier.Last)}
	}
	l.pending[key] = c.Starts
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// takePending gives the pending changes their serials.
func (l *changeList) takePending() (changes []rsm.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, starts := range l.pending {
		l.serial++
		changes = append(changes, rsm.Change{Partition: key.partition, Kind: key.kind, Starts: starts, Serial: l.serial})
	}
	clear(l.pending)
	return changes
}

func (l *changeList) hasPending() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.pending) > 0
}

// awaitWork waits until a change is pending, or the bucket has the list and all changes in it are old. It returns false if ctx ends.
func (l *changeList) awaitWork(ctx context.Context) bool {
	var expiry <-chan time.Time
	if len(l.batches) > 0 {
		expiry = time.After(rsm.ChangeRetention - time.Since(l.batches[len(l.batches)-1].written))
	}
	for !l.hasPending() {
		select {
		case <-ctx.Done():
			return false
		case <-expiry:
			return true
		case <-l.wake:
		}
	}
	return ctx.Err() == nil
}

func (l *changeList) run(ctx context.Context) {
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		if !l.awaitWork(ctx) || !l.MayWrite() {
			return rsm.ChangeSpacing
		}
		err := l.update(ctx)
		l.report(ctx, "writing the change list for read replicas", err)
		if err != nil {
			return changeRetryPause
		}
		return rsm.ChangeSpacing
	})
	if l.hasPending() && l.MayWrite() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
		defer cancel()
		_ = l.update(ctx) // Without the hint, read replicas find the changes later.
	}
}

// update writes the list with the pending changes. If there are none, the list has expired, and is removed.
func (l *changeList) update(ctx context.Context) error {
	added := l.takePending()
	if len(added) == 0 {
		if err := l.Bucket.DeleteChanges(ctx, l.id); err != nil {
			return err
		}
		l.batches = nil
		return nil
	}
	l.batches = slices.DeleteFunc(l.batches, batch.isOld)
	var all []rsm.Change
	for _, b := range l.batches {
		all = append(all, b.changes...)
	}
	if err := l.Bucket.WriteChanges(ctx, l.id, append(all, added...)); err != nil {
		for _, c := range added {
			l.add(c)
		}
		return err
	}
	l.batches = append(l.batches, batch{changes: added, written: time.Now()})
	return nil
}
