// Package recovery works out, from the bucket alone, what a restore from a backup brings back: which life, which
// restore point, and of each partition which offsets and which transactions. It only reads.
//
// The source's lead daemon may be deleting meanwhile. It deletes a record's older copy only once a newer one is stored,
// so the journal is listed first, then the backup segments, and last the finished segments.
package recovery

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Finder finds the records of a life's partitions. It is safe for concurrent use.
//
// It keeps the tables of contents of a window of the journal in memory. The older ones are
// mostly kept only for earlier points, so it reads those when a log first turns out to need more.
type Finder struct {
	bucket *rsm.Bucket
	life   segment.UUID
	backup rsm.Backup

	// refreshing is held while the journal is read, and guards window.
	refreshing *semaphore.Weighted
	window     journal.Window

	mu sync.Mutex
	// read has the objects whose stretches are in journal, each with its damage or nil.
	read    map[string]error
	journal map[journal.Key][]journal.Stretch
	// newest is when the last of those objects was written.
	newest time.Time
}

// NewFinder makes no request. Call [Finder.Refresh] next.
func NewFinder(bucket *rsm.Bucket, life segment.UUID, w journal.Window) *Finder {
	return &Finder{
		bucket: bucket, life: life, backup: bucket.Backup(life), refreshing: semaphore.NewWeighted(1),
		window: w, read: map[string]error{}, journal: map[journal.Key][]journal.Stretch{},
	}
}

// AllFinders returns a Finder for each life that has a backup, with its whole journal read.
func AllFinders(ctx context.Context, bucket *rsm.Bucket) (finders []*Finder, _ error) {
	lives, err := bucket.BackupLives(ctx)
	if err != nil {
		return nil, err
	}
	for _, life := range lives {
		f := NewFinder(bucket, life, journal.Window{})
		if err := f.Refresh(ctx); err != nil {
			return nil, err
		}
		finders = append(finders, f)
	}
	return finders, nil
}

// Life returns the one whose backup f reads.
func (f *Finder) Life() segment.UUID { return f.life }

// Reader returns one for the stretches that f finds.
func (f *Finder) Reader() journal.Reader { return journal.Reader{Backup: f.backup} }

// Stretches returns all that the backup segments and the journal's window hold of a partition, in no order.
func (f *Finder) Stretches(ctx context.Context, key journal.Key) ([]journal.Stretch, error) {
	segments, err := journal.ListSegments(ctx, f.backup, key)
	f.mu.Lock()
	defer f.mu.Unlock()
	return append(segments, f.journal[key]...), err
}

// Refresh reads the journal objects that are new, and forgets those that are gone.
func (f *Finder) Refresh(ctx context.Context) error { return f.refresh(ctx, false) }

func (f *Finder) refresh(ctx context.Context, widens bool) error {
	if err := f.refreshing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.refreshing.Release(1)
	window := f.window
	if widens && window == (journal.Window{}) {
		return nil
	}
	if widens {
		window = journal.Window{}
	}
	listed := map[string]bool{}
	isUnread := func(o *journal.Object) bool {
		listed[o.Key] = true
		return !f.hasRead(o)
	}
	for contents, err := range journal.NewTables(f.backup).Read(ctx, window, isUnread) {
		if err != nil {
			return err
		}
		f.add(contents)
	}
	f.keepOnly(listed)
	f.window = window
	return nil
}

func (f *Finder) hasRead(o *journal.Object) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	damage, ok := f.read[o.Key]
	return ok && damage == nil
}

func (f *Finder) add(c journal.Contents) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.Stretches != nil || c.Damage != nil {
		f.read[c.Key] = c.Damage
	}
	for key, stretches := range c.Stretches {
		f.journal[key] = append(f.journal[key], stretches...)
	}
	if c.Written.After(f.newest) {
		f.newest = c.Written
	}
}

func (f *Finder) keepOnly(listed map[string]bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := len(f.read)
	maps.DeleteFunc(f.read, func(name string, _ error) bool { return !listed[name] })
	if len(f.read) == before {
		return
	}
	for key, stretches := range f.journal {
		f.journal[key] = slices.DeleteFunc(stretches, func(s journal.Stretch) bool { return !listed[s.Object().Key] })
	}
}

// Damage says what is wrong with each journal object that could not be read.
func (f *Finder) Damage() (damage []error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(f.read)) {
		if f.read[name] != nil {
			damage = append(damage, f.read[name])
		}
	}
	return damage
}

// Found is what the bucket holds of one partition, apart from the journal.
type Found struct {
	Stored *catalog.Stored

	key      journal.Key
	segments []journal.Stretch
}

// Find lists the backup segments and the finished segments of a partition.
func (f *Finder) Find(ctx context.Context, p catalog.Partition) (found *Found, err error) {
	found = &Found{key: journal.KeyOf(p.Partition)}
	found.segments, err = journal.ListSegments(ctx, f.backup, found.key)
	if err != nil {
		return nil, err
	}
	found.Stored, err = catalog.Load(ctx, f.bucket, p, nil)
	return found, err
}

func (f *Finder) holdings(found *Found) journal.Holdings {
	f.mu.Lock()
	defer f.mu.Unlock()
	return journal.Holdings{Finished: found.Stored.History, Stretches: slices.Concat(found.segments, f.journal[found.key])}
}

// holdingsFor returns the partition's holdings, with the whole journal unless the window is enough.
func (f *Finder) holdingsFor(ctx context.Context, found *Found, isEnough func(journal.Holdings) bool) (journal.Holdings, error) {
	if h := f.holdings(found); isEnough(h) {
		return h, nil
	}
	err := f.refresh(ctx, true)
	return f.holdings(found), err
}

// Spans returns the log that w asks for.
func (f *Finder) Spans(ctx context.Context, found *Found, w journal.Want) ([]journal.Span, error) {
	h, err := f.holdingsFor(ctx, found, func(h journal.Holdings) bool { return journal.Missing(h.Log(w)) == 0 })
	return h.Log(w), err
}
