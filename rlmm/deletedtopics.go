package rlmm

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tierd/tierd/segment"
)

const (
	deletedTopicsInterval = 10 * time.Second
	// DeletionDelay is how long a topic must stay unknown to every broker before it counts as deleted.
	DeletionDelay = time.Minute
)

// Gone returns those topics that every live broker says it does not know.
func (c *Client) Gone(ctx context.Context, topics []segment.UUID) ([]segment.UUID, error) {
	return c.log.Gone(ctx, topics)
}

// A deletedTopicFinder records the deletion of topics whose leaders have not: they were down, or
// crashed half-way. A Manager runs one, for the shards that its broker leads.
type deletedTopicFinder struct {
	client *Client
	bucket Bucket // It is nil if another storage manager owns the objects.

	// goneSince says, by topic id, since when every check has found the topic unknown to all brokers.
	goneSince map[segment.UUID]time.Time
	// lastAnswer is when all brokers last answered.
	lastAnswer time.Time
}

// deletionRecords would record the deletion of one topic: there is one for each partition, under the shard that it belongs in.
type deletionRecords map[*shard][]event

// check asks the brokers for the topics that the metadata knows, and records the deletion of those that have been gone for long enough.
func (d *deletedTopicFinder) check(ctx context.Context) error {
	var drafts map[segment.UUID]deletionRecords
	if !d.client.IsPaused() { // The descriptors might be written to a bucket that has already been copied.
		drafts = d.draftDeletions()
	}
	// Any doubt starts the delay anew, so only a topic that this check finds gone keeps its time.
	goneBefore := d.goneSince
	d.goneSince = map[segment.UUID]time.Time{}
	if len(drafts) == 0 {
		d.lastAnswer = time.Now()
		return nil
	}

	asked := time.Now()
	gone, err := d.client.log.Gone(ctx, slices.Collect(maps.Keys(drafts)))
	if err != nil {
		if time.Since(d.lastAnswer) < DeletionDelay {
			return nil // A broker that only restarts is not worth a report.
		}
		return err
	}
	d.lastAnswer = time.Now()
	for _, topic := range gone {
		since, ok := goneBefore[topic]
		if !ok {
			since = time.Now()
		}
		d.goneSince[topic] = since
	}

	for topic, since := range d.goneSince {
		if asked.Sub(since) < DeletionDelay {
			continue
		}
		for s, events := range drafts[topic] {
			if err := d.recordDeletion(ctx, s, events, since); err != nil {
				return err
			}
		}
	}
	return nil
}

// draftDeletions returns, by topic id, the records to write should that topic turn out to be deleted.
func (d *deletedTopicFinder) draftDeletions() map[segment.UUID]deletionRecords {
	drafts := map[segment.UUID]deletionRecords{}
	for _, s := range d.client.ledShards() {
		_ = s.view(func() error { // Client.refresh reports a shard that cannot be viewed.
			for _, p := range s.partitions {
				// Another storage manager's segments are not ours to forget.
				hasForeignSegments := d.bucket == nil && len(p.entries) > 0
				if p.deletion != nil || hasForeignSegments {
					continue
				}
				topic := p.id.TopicID
				if drafts[topic] == nil {
					drafts[topic] = deletionRecords{}
				}
				drafts[topic][s] = append(drafts[topic][s], d.client.newEvent(topicDeletedKind, segment.ID{Partition: p.id}))
			}
			return nil
		})
	}
	return drafts
}

// recordDeletion tells the bucket first, and then the metadata.
func (d *deletedTopicFinder) recordDeletion(ctx context.Context, s *shard, events []event, at time.Time) error {
	for _, e := range events {
		if err := d.updateDescriptor(ctx, e.meta.ID.Partition, s.topic, at); err != nil {
			return err
		}
	}
	return s.writeInBatches(ctx, events)
}

// updateDescriptor makes the descriptor of p say that its topic was deleted, if its objects stay for a while.
// That is never taken back, so it too waits until the deletion is proven.
func (d *deletedTopicFinder) updateDescriptor(ctx context.Context, p segment.Partition, life segment.UUID, at time.Time) error {
	unexplained, err := d.client.Unexplained(p)
	if err != nil {
		return err
	}
	objectsStay := d.client.opts.DeleteGrace != 0 || len(unexplained) > 0 || d.client.RecordedHolds().Has(p.TopicID)
	if d.bucket == nil || !objectsStay {
		return nil
	}
	if err := d.client.awaitStore(ctx); err != nil {
		return err
	}
	return d.bucket.MarkTopicDeleted(ctx, p, life, at)
}
