package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/segment"
)

// A cancellation is what it takes to give a restore up.
type cancellation struct {
	deletesTopic bool
	// topicIsWritten says that clients have written to the topic. It then stays, with all its copies.
	topicIsWritten bool
	garbage        []segment.Metadata
	// onlyCopies counts the segments whose records the source no longer has. They stay.
	onlyCopies int
}

// A CancelPlan ends an unfinished restore. It removes no record that is not also in the source.
type CancelPlan struct {
	// Steps says what that takes, for a person.
	Steps string
	// Remark is empty, or says what is left for the user to do afterwards.
	Remark string

	lock *restoreLock
}

// PlanCancel is for the restore to the name topic. It changes nothing.
func PlanCancel(ctx context.Context, e *env.Env, topic string) (*CancelPlan, error) {
	command, err := lockedCommand(ctx, e, topic)
	if err != nil {
		return nil, err
	}
	if command == nil {
		return nil, fmt.Errorf("no restore to the name %s is under way", topic)
	}
	if err := e.Metadata.CheckStore(ctx); err != nil {
		return nil, err
	}
	lock := &restoreLock{env: e, topic: topic, command: *command}
	c, err := lock.planCancel(ctx)
	if err != nil {
		return nil, err
	}
	plan := &CancelPlan{Steps: lock.describeCancel(c), lock: lock}
	if _, exists := e.Cluster.Topics[topic]; exists && command.IsOrdinary() {
		plan.Remark = "The topic stays, and may lack records, replicas and a retention. Delete it, unless you have checked those."
	}
	return plan, nil
}

func (lock *restoreLock) describeCancel(c cancellation) string {
	_, topicExists := lock.env.Cluster.Topics[lock.topic]
	steps := "remove the seeds and the copies so far, and free the name " + lock.topic
	switch {
	case lock.command.IsOrdinary() && topicExists:
		steps = "free the name " + lock.topic
	case lock.command.IsOrdinary():
		steps = "remove the downloads so far, and free the name " + lock.topic
	case c.topicIsWritten:
		steps = "free the name " + lock.topic + "; but leave the topic and its copies, as it has been written to. " +
			"`tierd import --from-bucket` then serves what was copied"
	case c.deletesTopic:
		steps = "delete the unfinished topic, " + steps
	case topicExists:
		steps += "; but leave the topic of that name, which this restore is not known to have made"
	}
	if c.onlyCopies > 0 {
		steps += fmt.Sprintf("; but keep %s under the topic id %s, which the source no longer has",
			human.Count(c.onlyCopies, "segment"), lock.command.Target)
	}
	return steps
}

// Apply stops every other attempt first, and only then looks again at what it may remove.
func (p *CancelPlan) Apply(ctx context.Context) error {
	lock := p.lock
	if err := lock.send(ctx, seed.Cancel); err != nil {
		return err
	}
	if err := lock.env.Reach(ctx); err != nil {
		return err
	}
	c, err := lock.planCancel(ctx)
	if err != nil {
		// The Cancel step is taken back, so that the restore can still be finished.
		undoErr := lock.send(ctx, seed.Remove)
		return errors.Join(err, undoErr)
	}
	if c.deletesTopic {
		if err := lock.env.Admin.DeleteTopic(ctx, lock.command.Target); err != nil {
			return fmt.Errorf("delete %s: %w", lock.topic, err)
		}
	}
	if len(c.garbage) > 0 {
		if err := lock.env.Bucket.Delete(ctx, c.garbage...); err != nil {
			return err
		}
	}
	return lock.lift(ctx)
}

// planCancel changes nothing. It fails if deleting the topic would delete the only copy of a record.
func (lock *restoreLock) planCancel(ctx context.Context) (c cancellation, err error) {
	command := lock.command
	if command.IsOrdinary() {
		return c, nil // A topic that has adopted the downloads is whole, and may be in use.
	}
	if command.Target == (segment.UUID{}) {
		return c, nil // Nothing has been copied, and a topic of that name is not known to be ours.
	}
	topic := lock.env.Cluster.Topics[lock.topic]
	if topic.ID == command.Target {
		// A lost tail of the metadata can bring back the lock of a restore that had ended, so the topic may be in use.
		c.topicIsWritten, err = lock.isWritten(ctx, topic)
		if err != nil || c.topicIsWritten {
			return c, err
		}
		c.deletesTopic = true
	}
	stored, err := catalog.Topics(ctx, lock.env.Bucket, "")
	if err != nil {
		return c, err
	}
	var source catalog.Topic // It stays empty if the bucket has lost all of the source.
	if i := slices.IndexFunc(stored, func(t catalog.Topic) bool { return t.ID == command.Source }); i >= 0 {
		source = stored[i]
	}
	if c.deletesTopic && command.Backup != nil {
		if err := lock.checkTails(ctx, source); err != nil {
			return c, err
		}
	}
	indexes := make([]int32, len(command.Seeds))
	for i := range indexes {
		indexes[i] = int32(i)
	}
	planPartition := func(ctx context.Context, i int32) (ofPartition cancellation, err error) {
		err = ofPartition.addPartition(ctx, lock.env, source.Partition(i), lock.targetPartition(i))
		return ofPartition, err
	}
	for ofPartition, err := range ordered.Map(ctx, ordered.Of(slices.Values(indexes)), parallelPartitions, planPartition) {
		if err != nil {
			return c, err
		}
		c.garbage = append(c.garbage, ofPartition.garbage...)
		c.onlyCopies += ofPartition.onlyCopies
	}
	if c.deletesTopic && c.onlyCopies > 0 {
		return c, fmt.Errorf("the source no longer has %s that %s has copied; finish the restore, or delete the topic first",
			human.Count(c.onlyCopies, "segment"), lock.topic)
	}
	return c, nil
}

// checkTails fails if the source's backup has lost a part of a tail that the new topic has.
func (lock *restoreLock) checkTails(ctx context.Context, source catalog.Topic) error {
	backup := lock.command.Backup
	source.Name = lock.command.SourceTopic
	source.ID = lock.command.Source
	finder := recovery.NewFinder(lock.env.Bucket, backup.Life, backup.Window)
	if err := finder.Refresh(ctx); err != nil {
		return err
	}
	for i, s := range lock.command.Seeds {
		if s.Tail() == nil {
			continue
		}
		found, err := finder.Find(ctx, source.Partition(int32(i)))
		if err != nil {
			return err
		}
		spans, err := finder.Spans(ctx, found, backup.Want(s))
		if err != nil {
			return err
		}
		if journal.Missing(spans) > s.Tail().Missing {
			return fmt.Errorf("the backup no longer has records that %s-%d has; finish the restore, or delete the topic first", lock.topic, i)
		}
	}
	return nil
}

// isWritten reports whether a client has written to any partition of the topic, also to one that was added later.
func (lock *restoreLock) isWritten(ctx context.Context, topic admin.Topic) (bool, error) {
	starts, ends, err := localOffsets(ctx, lock.env, topic, len(topic.Partitions))
	if err != nil {
		return false, err
	}
	for i, end := range ends {
		var seeded seed.Seed
		if i < len(lock.command.Seeds) {
			seeded = lock.command.Seeds[i]
		}
		isAsSeeded := starts[i].Offset == seeded.LocalStart() && end.Offset == seeded.Next
		if end.Offset != 0 && !isAsSeeded {
			return true, nil
		}
	}
	return false, nil
}

// addPartition sorts the objects of one partition of the new topic into garbage and only copies.
func (c *cancellation) addPartition(ctx context.Context, e *env.Env, source catalog.Partition, target segment.Partition) error {
	copies, err := catalog.Load(ctx, e.Bucket, catalog.Partition{Partition: target}, nil)
	if err != nil {
		return err
	}
	originals, err := catalog.Load(ctx, e.Bucket, source, nil)
	if err != nil {
		return err
	}
	recorded, err := e.Metadata.Copies(target)
	if err != nil {
		return err
	}
	isRecorded := idsOf(recorded)
	inSource := coverageOf(originals.History.Segments)
	for listed, err := range e.Bucket.Walk(ctx, target, 0) {
		if err != nil {
			return err
		}
		entry := copies.Entries[listed.ID.UUID]
		hasManifest := listed.Manifest >= 0
		// With no manifest, only the first offset of a copy is known.
		firstOffset := segment.Metadata{StartOffset: listed.StartOffset, EndOffset: listed.StartOffset}
		switch {
		case entry != nil && entry.IsRestored() && inSource.covers(entry.Metadata):
			// A copy that the metadata knows is the sweeper's to remove.
			if !isRecorded[listed.ID] {
				c.garbage = append(c.garbage, entry.Metadata)
			}
		case !hasManifest && inSource.covers(firstOffset):
			c.garbage = append(c.garbage, segment.Metadata{ID: listed.ID, StartOffset: listed.StartOffset})
		case hasManifest:
			c.onlyCopies++
		}
	}
	return nil
}
