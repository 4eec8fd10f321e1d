package gc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// minSilence is how long a cluster must have been silent to count as gone, whatever age the user asks for.
const minSilence = time.Hour

// An origin is what the bucket says of the cluster that wrote a topic.
type origin struct {
	clusterID string
	// lives are those that the topic's descriptors name.
	lives []segment.UUID
	// hasUploads and lastUpload take a listing, so they are whole only for a topic that the user has named.
	hasUploads bool
	lastUpload time.Time
}

// originOf returns what the topic's descriptors say.
func originOf(topic catalog.Topic) *origin {
	from := &origin{}
	for _, p := range topic.Partitions {
		if p.Descriptor == nil {
			continue
		}
		from.clusterID = cmp.Or(from.clusterID, p.Descriptor.ClusterID)
		if p.Descriptor.Life != (segment.UUID{}) && !slices.Contains(from.lives, p.Descriptor.Life) {
			from.lives = append(from.lives, p.Descriptor.Life)
		}
	}
	return from
}

// addUpload takes in the time of a segment of the topic.
func (o *origin) addUpload(modified time.Time) {
	o.hasUploads = true
	if modified.After(o.lastUpload) {
		o.lastUpload = modified
	}
}

// findLastUploads lists the partitions, and adds their uploads to their origins.
func (c *Collector) findLastUploads(ctx context.Context, partitions []*partition) error {
	type uploadsOf struct {
		partition *partition
		seen      origin
	}
	list := func(ctx context.Context, p *partition) (uploadsOf, error) {
		found := uploadsOf{partition: p}
		for listed, err := range c.Bucket.Walk(ctx, p.id(), 0) {
			if err != nil {
				return found, err
			}
			found.seen.addUpload(listed.Modified)
		}
		return found, nil
	}
	for found, err := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), rsm.ParallelListings, list) {
		if err != nil {
			return err
		}
		if found.seen.hasUploads {
			found.partition.from.addUpload(found.seen.lastUpload)
		}
	}
	return nil
}

// includes reports whether a life may have written the topic. A cluster that has lost its metadata
// topic goes on under its cluster id with a new life, while its descriptors still name the life before.
func (o origin) includes(life *rlmm.Life) bool {
	sameCluster := o.clusterID != "" && life.ClusterID == o.clusterID
	return sameCluster || slices.Contains(o.lives, life.ID)
}

// requiredSilence is how long a life must have written no heartbeat to count as gone.
func (c *Collector) requiredSilence() time.Duration {
	return max(c.OlderThan, minSilence)
}

func (c *Collector) isAlive(life *rlmm.Life) bool {
	return time.Since(life.Heartbeat) < c.requiredSilence()
}

// namedTopicVerdict decides on a topic that the user has named, and that this cluster does not have.
// Another cluster may have it, so the topic stays unless this life wrote it, or its writer is shown to be gone.
func (c *Collector) namedTopicVerdict(from origin) verdict {
	if slices.Contains(from.lives, c.life) {
		return namedByUser
	}
	newestFirst := func(a, b *rlmm.Life) int { return b.Heartbeat.Compare(a.Heartbeat) }
	for _, life := range slices.SortedFunc(maps.Values(c.protections.Lives), newestFirst) {
		if life.ID != c.life && from.includes(life) && c.isAlive(life) {
			return stays(fmt.Sprintf("its cluster, %.60s, was running at %s; delete the topic there, or wait until that has been silent for %s",
				life.ClusterID, human.Time(life.Heartbeat), human.Seconds(int64(c.requiredSilence().Seconds()))))
		}
	}
	for _, life := range from.lives {
		if !slices.Contains(c.DeadLives, life) {
			return stays(fmt.Sprintf("another life's, which is silent; if that cluster is gone for good, add --life %s", life))
		}
	}
	if from.lives == nil && !c.NoLife {
		return stays("written with no heartbeat, so a running cluster may use it; if none does, add --life none")
	}
	if from.hasUploads && c.isYoung(from.lastUpload) {
		return stays("it has an upload that is younger than --older-than, so a running cluster may use it")
	}
	return namedByUser
}

// removeDeadLives removes the heartbeats and other objects of the lives that the user says are gone.
// This cluster's own life always stays. Another stays while it is alive, or while any descriptor names it.
func (c *Collector) removeDeadLives(ctx context.Context) error {
	if !c.Apply || len(c.DeadLives) == 0 {
		return nil
	}
	topics, err := catalog.Topics(ctx, c.Bucket, "")
	if err != nil {
		return err
	}
	needed := map[segment.UUID]bool{}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if p.Descriptor != nil {
				needed[p.Descriptor.Life] = true
			}
		}
	}
	if err := c.readLives(ctx); err != nil {
		return err
	}
	needed[c.life] = true
	for _, id := range c.DeadLives {
		life := c.protections.Lives[id]
		if life == nil || needed[id] || c.isAlive(life) {
			continue
		}
		if err := life.Remove(ctx, c.Bucket); err != nil {
			return err
		}
	}
	return nil
}
