package backup

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A coverage is the offsets that a backup's objects hold, as listings have shown. It keeps them merged, and so is small. It is safe for concurrent use.
type coverage struct {
	backup rsm.Backup
	tables *journal.Tables

	mu sync.Mutex
	// journal and segments are those of the two kinds of object.
	journal, segments map[journal.Key][]journal.Stretch
	// read has the names of the journal objects that have been read.
	read map[string]bool
	// listed is when a listing of the journal last began that went well.
	listed time.Time
	// damage is what is wrong with a journal object, or nil.
	damage error
}

func newCoverage(b rsm.Backup, tables *journal.Tables) *coverage {
	return &coverage{
		backup: b, tables: tables, read: map[string]bool{},
		journal: map[journal.Key][]journal.Stretch{}, segments: map[journal.Key][]journal.Stretch{},
	}
}

// addAll adds all objects that are new. The journal comes first, as another daemon may delete from it what backup segments hold.
func (c *coverage) addAll(ctx context.Context) error {
	if err := c.addJournal(ctx, journal.Window{}); err != nil {
		return err
	}
	for ofTopic, err := range journal.ListAllSegments(ctx, c.backup) {
		if err != nil {
			return err
		}
		c.mu.Lock()
		for key, segments := range ofTopic {
			c.segments[key] = slices.Clone(journal.Merge(segments))
		}
		c.mu.Unlock()
	}
	return nil
}

// addRecentJournal adds the journal objects that have been written since the last listing.
func (c *coverage) addRecentJournal(ctx context.Context) error {
	c.mu.Lock()
	from := c.listed.Add(-journalSlack)
	c.mu.Unlock()
	return c.addJournal(ctx, journal.Window{From: from})
}

func (c *coverage) addJournal(ctx context.Context, w journal.Window) error {
	began := time.Now()
	for contents, err := range c.tables.Read(ctx, w, c.isUnread) {
		if err != nil {
			return err
		}
		c.add(contents)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = began
	return nil
}

func (c *coverage) isUnread(o *journal.Object) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.read[o.Key]
}

func (c *coverage) add(contents journal.Contents) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read[contents.Key] = contents.Stretches != nil
	c.damage = cmp.Or(c.damage, contents.Damage)
	for key, stretches := range contents.Stretches {
		c.journal[key] = journal.Merge(append(c.journal[key], stretches...))
	}
}

// stretches returns all that is held of a partition.
func (c *coverage) stretches(key journal.Key) []journal.Stretch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(c.segments[key], c.journal[key])
}

// hasTopic reports whether anything is held of a topic.
func (c *coverage) hasTopic(id segment.UUID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, held := range []map[journal.Key][]journal.Stretch{c.journal, c.segments} {
		for key := range held {
			if key.TopicID == id {
				return true
			}
		}
	}
	return false
}

// inSegments returns what the backup segments hold of a partition. It must not be changed.
func (c *coverage) inSegments(key journal.Key) []journal.Stretch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.segments[key]
}
