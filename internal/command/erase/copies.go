package erase

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// searchCopies searches the other topics in the bucket that have had the name, or that a restore relates to this one.
func (e *eraser) searchCopies(ctx context.Context) error {
	topics, err := catalog.Topics(ctx, e.Bucket, "")
	if err != nil {
		return err
	}
	ours, err := e.lineageOf(ctx, e.topicID, e.partitions)
	if err != nil {
		return err
	}
	topics = slices.DeleteFunc(topics, func(t catalog.Topic) bool { return t.ID == e.topicID })
	segmentsIfCopy := func(ctx context.Context, t catalog.Topic) (segments []rsm.Listed, _ error) {
		if isCopy, err := e.isCopy(ctx, t, ours); !isCopy {
			return nil, err
		}
		for _, p := range t.Partitions {
			for listed, err := range e.Bucket.Walk(ctx, p.Partition, 0) {
				if err != nil {
					return nil, err
				}
				segments = append(segments, listed)
			}
		}
		return segments, nil
	}
	for segments, err := range ordered.Map(ctx, ordered.Of(slices.Values(topics)), catalog.ParallelReads, segmentsIfCopy) {
		if err != nil {
			return err
		}
		if len(segments) == 0 {
			continue
		}
		p := segments[0].ID.Partition
		place := Place{Kind: otherTopic, Where: fmt.Sprintf("the topic %s with the id %s", p.Topic, p.TopicID)}
		place.Until = fmt.Sprintf("you run `tierd erase %s`", p.Topic)
		if !e.Cluster.Has(p) {
			place.Until = fmt.Sprintf("you erase them in its own cluster, or remove all of it with `tierd gc --topic-id %s`", p.TopicID)
		}
		place.Records, err = e.countAll(ctx, "searching "+p.Topic, segments)
		if err != nil {
			return err
		}
		e.note(place)
	}
	return nil
}

// A lineage has the ids of a topic, and of those from which it was restored.
type lineage struct {
	ids []segment.UUID
	// hasUnknown says that it was restored by a version that did not record from where.
	hasUnknown bool
}

func (e *eraser) isCopy(ctx context.Context, t catalog.Topic, ours lineage) (bool, error) {
	if t.Name == e.Topic {
		return true, nil
	}
	var partitions []segment.Partition
	for _, p := range t.Partitions {
		partitions = append(partitions, p.Partition)
	}
	theirs, err := e.lineageOf(ctx, t.ID, partitions)
	sharesSource := slices.ContainsFunc(theirs.ids, func(id segment.UUID) bool { return slices.Contains(ours.ids, id) })
	return err == nil && (sharesSource || theirs.hasUnknown), err
}

// lineageOf asks the oldest segment of each partition, as restored ones come before all others.
func (e *eraser) lineageOf(ctx context.Context, topic segment.UUID, partitions []segment.Partition) (lineage, error) {
	l := lineage{ids: []segment.UUID{topic}}
	for _, p := range partitions {
		oldest, err := e.oldestManifest(ctx, p)
		if err != nil {
			return l, err
		}
		if oldest != nil && oldest.IsRestored() {
			l.ids = append(l.ids, oldest.Sources...)
			l.hasUnknown = oldest.Sources == nil
			break
		}
	}
	return l, nil
}

// oldestManifest returns that of the first segment which has records and can be read, or nil.
func (e *eraser) oldestManifest(ctx context.Context, p segment.Partition) (*rsm.Manifest, error) {
	for listed, err := range e.Bucket.Walk(ctx, p, 0) {
		if err != nil {
			return nil, err
		}
		if !listed.Stands() || listed.Archived {
			continue
		}
		manifest, err := e.Bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
		if fetch.IsDamage(err) || (err == nil && manifest.IsFiller()) {
			continue
		}
		return &manifest, err
	}
	return nil, nil
}
