// Package gc finds the garbage that the daemons have left in the bucket, and can remove it.
//
// An object goes only on a verdict that names the reason (verdict.go), and what is merely unknown stays.
// Uploads go on meanwhile, so the metadata is read anew after each listing, and before each delete.
//
// Partitions are listed side by side (list.go). What may be garbage is gathered into
// rounds, which follow one another, and each rests on a reading of its own (remove.go).
package gc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Tally counts the segments of one topic that go, or stay, for one reason. It is one line of `tierd gc --json`.
type Tally struct {
	Topic    string       `json:"topic"`
	TopicID  segment.UUID `json:"topicId"`
	Garbage  bool         `json:"garbage"`
	Reason   string       `json:"reason"`
	Segments int64        `json:"segments"`
	Bytes    int64        `json:"bytes"`
	Uploads  int64        `json:"openUploads"`
}

// A Collector finds garbage, and can remove it. After a loss of disks every object looks unowned,
// so an object that the metadata does not know is never taken for a deleted one.
type Collector struct {
	Bucket *rsm.Bucket
	// Metadata must have been loaded.
	Metadata *rlmm.Client
	Cluster  admin.Cluster
	// NamedTopics are the ids of the topics whose objects are garbage even if the metadata does not know them.
	NamedTopics []segment.UUID
	// DeadLives are other lives whose clusters the user says are gone. NoLife says the same of the writers that left no heartbeat.
	DeadLives []segment.UUID
	NoLife    bool
	// EndGrace are the names or ids of the topics whose deletes wait for no grace.
	EndGrace []string
	// OlderThan is the age below which an object may still belong to an upload.
	OlderThan time.Duration
	// Grace is how long the objects of a deleted segment or topic stay.
	Grace time.Duration
	// Apply removes the garbage. Without it, the garbage is only counted.
	Apply bool

	// The key of a tally is that tally with no counts.
	tallies map[Tally]*Tally
	// graceEnded has the topic ids that EndGrace stands for.
	graceEnded []segment.UUID

	// The fields below are read anew for each round.
	summaries    map[segment.Partition]rlmm.Summary
	restoreLocks map[string]rlmm.RestoreLock
	// life is this cluster's, or zero if the cluster has no metadata topic.
	life        segment.UUID
	protections rlmm.Protections
}

// Collect returns what it has found, and with Apply has removed. After an error, it returns the tallies so far.
func (c *Collector) Collect(ctx context.Context) ([]Tally, error) {
	c.tallies = map[Tally]*Tally{}
	err := c.collectBucket(ctx)
	var tallies []Tally
	for _, tally := range c.tallies {
		tallies = append(tallies, *tally)
	}
	slices.SortFunc(tallies, func(a, b Tally) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), slices.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Reason, b.Reason))
	})
	return tallies, err
}

func (c *Collector) collectBucket(ctx context.Context) error {
	if err := c.Metadata.CheckStore(ctx); err != nil && !errors.Is(err, rlmm.ErrNoTopic) {
		return err
	}
	if c.Apply && c.Metadata.IsPaused() {
		return rlmm.ErrPaused
	}
	topics, err := catalog.Topics(ctx, c.Bucket, "")
	if err != nil {
		return err
	}
	if err := c.resolveEndGrace(topics); err != nil {
		return err
	}
	uploads, err := c.listUploads(ctx)
	if err != nil {
		return err
	}
	if err := c.collectTopics(ctx, topics, uploads); err != nil {
		return err
	}
	if err := c.removeDeadLives(ctx); err != nil {
		return err
	}
	return c.removeOrphanIndexes(ctx)
}

// removeOrphanIndexes removes the indexes that have outlived all segments of their topics. They hold no record, and are not counted.
func (c *Collector) removeOrphanIndexes(ctx context.Context) error {
	if !c.Apply {
		return nil
	}
	err := c.Bucket.DeleteOrphanIndexes(ctx)
	if errors.Is(err, rsm.ErrDenied) { // Credentials that are older than the index may not reach it.
		return nil
	}
	return err
}

// reload reads the metadata anew, after a listing. A copy's first record is older than
// its objects, so the metadata then knows every copy that the listing has shown.
func (c *Collector) reload(ctx context.Context) (err error) {
	if err := c.Metadata.Load(ctx); err != nil {
		return err
	}
	c.restoreLocks, err = c.Metadata.RecentRestoreLocks(ctx)
	if err != nil && !errors.Is(err, rlmm.ErrNoTopic) {
		return err
	}
	c.summaries, err = c.Metadata.Summaries()
	if err != nil {
		return err
	}
	return c.readLives(ctx)
}

// readLives reads the lives and the holds in the bucket. It fails if the store is not the one that the metadata describes.
func (c *Collector) readLives(ctx context.Context) (err error) {
	c.life = c.Metadata.Life()
	if c.life == (segment.UUID{}) {
		c.protections, err = rlmm.ReadProtections(ctx, c.Bucket)
	} else {
		c.protections, err = c.Metadata.BeforeDelete(ctx)
	}
	if errors.Is(err, rlmm.ErrPaused) && !c.Apply {
		return nil
	}
	return err
}

// protection returns why nothing of a topic may be removed: it is held, or a restore, in any cluster, is copying from it.
func (c *Collector) protection(topic segment.UUID) (_ verdict, isProtected bool) {
	if c.protections.Holds.Has(topic) {
		return held, true
	}
	return restoreSource, c.protections.KeptSources()[topic]
}

func (c *Collector) recordedCopies(p segment.Partition) (map[segment.UUID]segment.Metadata, error) {
	all, err := c.Metadata.Copies(p)
	copies := map[segment.UUID]segment.Metadata{}
	for _, m := range all {
		copies[m.ID.UUID] = m
	}
	return copies, err
}

// count adds a segment to the tally of its topic and verdict. Segments in use are not reported.
func (c *Collector) count(s candidate, v verdict) {
	if v == inUse {
		return
	}
	key := Tally{Topic: s.ID.Partition.Topic, TopicID: s.ID.Partition.TopicID, Garbage: v.garbage, Reason: v.reason}
	tally := c.tallies[key]
	if tally == nil {
		tally = new(key)
		c.tallies[key] = tally
	}
	tally.Segments++
	tally.Bytes += s.Bytes()
	if s.upload != nil {
		tally.Uploads++
	}
}
