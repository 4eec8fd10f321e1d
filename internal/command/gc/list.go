package gc

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A partition is one that is being collected.
type partition struct {
	catalog.Partition
	// from is shared by the partitions of a topic.
	from    *origin
	uploads openUploads
	// keepsSegments says that some round has decided that one of its segments stays.
	keepsSegments bool
}

func (p *partition) id() segment.Partition { return p.Partition.Partition }

// openUploads are the multipart uploads of one partition that have not ended, by the id of their segment.
type openUploads map[segment.UUID]rsm.Listed

func (c *Collector) listUploads(ctx context.Context) (map[segment.Partition]openUploads, error) {
	uploads := map[segment.Partition]openUploads{}
	for upload, err := range c.Bucket.Uploads(ctx) {
		if err != nil {
			return nil, err
		}
		p := upload.ID.Partition
		if uploads[p] == nil {
			uploads[p] = openUploads{}
		}
		uploads[p][upload.ID.UUID] = upload
	}
	return uploads, nil
}

// collectTopics collects the partitions of the topics, and those that only have open uploads.
// The topics that the user has named come first, one after another.
func (c *Collector) collectTopics(ctx context.Context, topics []catalog.Topic, uploads map[segment.Partition]openUploads) error {
	var others []*partition
	for _, topic := range topics {
		from := originOf(topic)
		var partitions []*partition
		for _, stored := range topic.Partitions {
			partitions = append(partitions, &partition{Partition: stored, from: from, uploads: uploads[stored.Partition]})
			delete(uploads, stored.Partition)
		}
		if !slices.Contains(c.NamedTopics, topic.ID) {
			others = append(others, partitions...)
			continue
		}
		if err := c.collectNamedTopic(ctx, partitions); err != nil {
			return err
		}
	}
	// The partitions that are left have open uploads, and no object.
	for id, open := range uploads {
		others = append(others, &partition{Partition: catalog.Partition{Partition: id}, from: &origin{}, uploads: open})
	}
	return c.collectPartitions(ctx, others)
}

// collectNamedTopic looks for the topic's last upload just before it collects the partitions.
// The verdict rests on that time, so no work for another topic may come in between.
func (c *Collector) collectNamedTopic(ctx context.Context, partitions []*partition) error {
	if err := c.findLastUploads(ctx, partitions); err != nil {
		return err
	}
	return c.collectPartitions(ctx, partitions)
}

// A listing is the search of one partition for the segments that may be garbage.
type listing struct {
	*partition
	// inUse has the finished segments of a topic that exists, as of before the listing.
	inUse map[segment.UUID]bool
}

func (c *Collector) newListing(p *partition) (listing, error) {
	l := listing{partition: p, inUse: map[segment.UUID]bool{}}
	if !c.Cluster.Has(p.id()) {
		return l, nil
	}
	copies, err := c.Metadata.Copies(p.id())
	for _, m := range copies {
		if m.State == segment.CopyFinished {
			l.inUse[m.ID.UUID] = true
		}
	}
	return l, err
}

// A batch has up to roundSize segments of one partition that may be garbage, and in the last also its open uploads.
type batch struct {
	*partition
	listed []rsm.Listed
	// isLast says that the partition's listing has ended.
	isLast bool
}

// listBatches yields no batch for a partition whose topic exists, and whose segments are all in use.
func (c *Collector) listBatches(ctx context.Context, l listing) iter.Seq2[batch, error] {
	return func(yield func(batch, error) bool) {
		uploadsWithNoObject := maps.Clone(l.uploads)
		b := batch{partition: l.partition}
		for listed, err := range c.Bucket.Walk(ctx, l.id(), 0) {
			if err != nil {
				yield(batch{}, err)
				return
			}
			delete(uploadsWithNoObject, listed.ID.UUID)
			if l.inUse[listed.ID.UUID] {
				continue
			}
			if len(b.listed) == roundSize {
				if !yield(b, nil) {
					return
				}
				b.listed = nil
			}
			b.listed = append(b.listed, listed)
		}
		b.listed = slices.AppendSeq(b.listed, maps.Values(uploadsWithNoObject))
		b.isLast = true
		// Even an empty batch has the metadata reloaded, on which the verdict on the topic rests.
		if len(b.listed) > 0 || !c.Cluster.Has(l.id()) {
			yield(b, nil)
		}
	}
}

// collectPartitions lists the partitions side by side, and collects their batches in rounds.
func (c *Collector) collectPartitions(ctx context.Context, partitions []*partition) error {
	listings := func(yield func(listing, error) bool) {
		for _, p := range partitions {
			if !yield(c.newListing(p)) {
				return
			}
		}
	}
	var pending round
	collectPending := func() error {
		full := pending
		pending = round{}
		return c.collectRound(ctx, full)
	}
	gather := func(_ listing, batches iter.Seq2[batch, error]) error {
		for b, err := range batches {
			if err != nil {
				return err
			}
			if !pending.hasRoomFor(b) {
				if err := collectPending(); err != nil {
					return err
				}
			}
			pending.add(b)
		}
		return nil
	}
	err := ordered.Pipe(ctx, listings, rsm.ParallelListings, 0, c.listBatches, gather)
	// A partition that cannot be listed does not hold back those before it. After a round that has failed, nothing is pending.
	lastErr := collectPending()
	return cmp.Or(err, lastErr)
}
