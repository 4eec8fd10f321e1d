// Package keyuse finds out which key pairs the objects in a bucket need. That takes one request for each object, and it only reads.
package keyuse

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Use is what one key pair opens of one topic, or of one life's backup. It is a line of `tierd ls --keys --json`.
type Use struct {
	// KeyPair is empty for the objects that are not encrypted.
	KeyPair string       `json:"keyPair"`
	Topic   string       `json:"topic,omitempty"`
	TopicID segment.UUID `json:"topicId,omitzero"`
	Life    segment.UUID `json:"backupOfLife,omitzero"`
	// Count is that of a topic's segments, or of a backup's objects.
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
	// Newest is when the last of them was written.
	Newest time.Time `json:"newest,omitzero"`
	// Refusal is why the key ring does not open them, or empty.
	Refusal string `json:"refusal,omitempty"`
}

// Place names the topic or the backup.
func (u Use) Place() string {
	if u.Topic == "" {
		return "the backup of the life " + u.Life.String()
	}
	return u.Topic
}

// A Census adds up the uses that it is shown. Its zero value is empty.
type Census struct {
	// The key of a use is that use with no counts.
	uses map[Use]*Use
}

// Uses returns those so far, by key pair and place.
func (c *Census) Uses() (uses []Use) {
	for use := range maps.Values(c.uses) {
		uses = append(uses, *use)
	}
	slices.SortFunc(uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.KeyPair, b.KeyPair), cmp.Compare(a.Place(), b.Place()), slices.Compare(a.TopicID[:], b.TopicID[:]))
	})
	return uses
}

func (c *Census) addAll(all iter.Seq2[*Use, error]) error {
	for one, err := range all {
		if err != nil {
			return err
		}
		if one == nil {
			continue
		}
		key := Use{KeyPair: one.KeyPair, Topic: one.Topic, TopicID: one.TopicID, Life: one.Life, Refusal: one.Refusal}
		if c.uses == nil {
			c.uses = map[Use]*Use{}
		}
		if c.uses[key] == nil {
			c.uses[key] = new(key)
		}
		sum := c.uses[key]
		sum.Count++
		sum.Bytes += one.Bytes
		if one.Newest.After(sum.Newest) {
			sum.Newest = one.Newest
		}
	}
	return nil
}

// AddTopics counts the segments of topics, the expired and the replaced ones too. With onlyOldest, it counts the first of each
// partition, which is the likeliest to need a pair that was dropped. It skips damaged manifests, which are for `tierd verify`.
func (c *Census) AddTopics(ctx context.Context, bucket *rsm.Bucket, topics []catalog.Topic, onlyOldest bool) error {
	var partitions []segment.Partition
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			partitions = append(partitions, p.Partition)
		}
	}
	read := func(ctx context.Context, listed rsm.Listed) (*Use, error) { return readSegment(ctx, bucket, listed) }
	if !onlyOldest {
		return c.addAll(ordered.Map(ctx, withManifests(ctx, bucket, partitions...), catalog.ParallelReads, read))
	}
	readOldest := func(ctx context.Context, p segment.Partition) (*Use, error) {
		for listed, err := range withManifests(ctx, bucket, p) {
			if err != nil {
				return nil, err
			}
			return read(ctx, listed)
		}
		return nil, nil
	}
	return c.addAll(ordered.Map(ctx, ordered.Of(slices.Values(partitions)), rsm.ParallelListings, readOldest))
}

func withManifests(ctx context.Context, bucket *rsm.Bucket, partitions ...segment.Partition) iter.Seq2[rsm.Listed, error] {
	return func(yield func(rsm.Listed, error) bool) {
		for _, p := range partitions {
			for listed, err := range bucket.Walk(ctx, p, 0) {
				isWanted := err != nil || (listed.Manifest >= 0 && !listed.Archived)
				if isWanted && !yield(listed, err) {
					return
				}
			}
		}
	}
}

func readSegment(ctx context.Context, bucket *rsm.Bucket, listed rsm.Listed) (*Use, error) {
	manifest, err := bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
	if fetch.IsLoss(err) || (err == nil && manifest.IsFiller()) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	p := listed.ID.Partition
	use := &Use{KeyPair: manifest.KeyPair, Topic: p.Topic, TopicID: p.TopicID, Bytes: listed.Bytes(), Newest: listed.Modified}
	use.Refusal = refusalIn(bucket.CheckKeyOf(manifest))
	return use, nil
}

// refusalIn returns what an error says from [rsm.ErrNoKey] on, which is the same for all objects of a pair.
func refusalIn(err error) string {
	if err == nil {
		return ""
	}
	_, reason, _ := strings.Cut(err.Error(), rsm.ErrNoKey.Error()+": ")
	return reason
}

// AddBackups counts the objects of every life's backup.
func (c *Census) AddBackups(ctx context.Context, bucket *rsm.Bucket) error {
	lives, err := bucket.BackupLives(ctx)
	for _, life := range lives {
		backup := bucket.Backup(life)
		read := func(ctx context.Context, o rsm.Object) (*Use, error) {
			if o.Size == 0 || o.Archived {
				return nil, nil
			}
			framed, _, err := backup.Open(ctx, o)
			if fetch.IsLoss(err) {
				return nil, nil
			}
			if err != nil && !errors.Is(err, rsm.ErrNoKey) {
				return nil, err
			}
			return &Use{KeyPair: framed.KeyPair(), Life: life, Bytes: o.Size, Newest: o.Modified, Refusal: refusalIn(err)}, nil
		}
		if err := c.addAll(ordered.Map(ctx, backup.List(ctx, "", ""), catalog.ParallelReads, read)); err != nil {
			return err
		}
	}
	return err
}
