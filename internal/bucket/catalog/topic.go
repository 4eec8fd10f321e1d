package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Topic is what the bucket holds under one topic id. Several topics may have had the same name.
type Topic struct {
	Name string
	ID   segment.UUID
	// Partitions are those that have anything in the bucket, sorted by number.
	Partitions []Partition
}

// A Partition is what the bucket says of a partition as a whole.
type Partition struct {
	segment.Partition
	// Descriptor is nil if the partition has no descriptor, or a damaged one. DescriptorError then names the damage.
	Descriptor      *rsm.Descriptor
	DescriptorError error
	// Stray says that the folder only looks like a partition's, as one that is named by a date does.
	Stray bool
}

// LogStart returns the log start offset in the descriptor, or 0 if there is no descriptor.
func (p Partition) LogStart() int64 {
	if p.Descriptor == nil {
		return 0
	}
	return p.Descriptor.LogStart
}

// History returns what the descriptor says of the log. It has no segments.
func (p Partition) History() segment.History {
	if p.Descriptor == nil {
		return segment.History{LogStart: -1}
	}
	h := segment.History{LogStart: p.Descriptor.LogStart, EpochStarts: slices.Clone(p.Descriptor.EpochStarts)}
	if p.Descriptor.StartEpoch != nil {
		h.Earliest = &segment.Epoch{Epoch: *p.Descriptor.StartEpoch, Start: p.Descriptor.LogStart}
	}
	for _, gap := range p.Descriptor.Gaps {
		h.Gaps = append(h.Gaps, segment.Range{First: gap[0], Last: gap[1]})
	}
	return h
}

// Partition returns the partition with a number. If the bucket has nothing of it, only its identity is set.
func (t Topic) Partition(index int32) Partition {
	compare := func(p Partition, index int32) int { return int(p.Index - index) }
	if i, ok := slices.BinarySearchFunc(t.Partitions, index, compare); ok {
		return t.Partitions[i]
	}
	return Partition{Partition: segment.Partition{TopicID: t.ID, Topic: t.Name, Index: index}}
}

// Deleted returns when the topic was deleted, or the zero time if no descriptor says that it was.
func (t Topic) Deleted() time.Time {
	for _, p := range t.Partitions {
		if p.Descriptor != nil && !p.Descriptor.Deleted.IsZero() {
			return p.Descriptor.Deleted
		}
	}
	return time.Time{}
}

// LastWritten returns when the topic's newest segment was stored.
func (t Topic) LastWritten(ctx context.Context, bucket *rsm.Bucket) (last time.Time, err error) {
	lastOf := func(ctx context.Context, p Partition) (newest time.Time, _ error) {
		for listed, err := range bucket.Walk(ctx, p.Partition, 0) {
			if err != nil {
				return newest, err
			}
			if listed.Modified.After(newest) {
				newest = listed.Modified
			}
		}
		return newest, nil
	}
	for newest, err := range ordered.Map(ctx, ordered.Of(slices.Values(t.Partitions)), rsm.ParallelListings, lastOf) {
		if err != nil {
			return last, err
		}
		if newest.After(last) {
			last = newest
		}
	}
	return last, nil
}

// Count returns how many partitions the topic has, as far as the bucket tells.
func (t Topic) Count() (count int32) {
	for _, p := range t.Partitions {
		if !p.Stray {
			count = max(count, p.Index+1)
		}
	}
	return max(count, t.describedCount())
}

// describedCount returns the greatest number of partitions that a descriptor gives.
func (t Topic) describedCount() (count int32) {
	for _, p := range t.Partitions {
		if p.Descriptor != nil {
			count = max(count, p.Descriptor.Partitions)
		}
	}
	return count
}

// markStrays doubts each partition whose number is too high both for the descriptors and for the number of folders.
// Such a partition is a stray unless a manifest in its folder names it.
func markStrays(ctx context.Context, bucket *rsm.Bucket, topics []Topic) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(ParallelReads)
	for _, t := range topics {
		plausibleCount := max(t.describedCount(), int32(len(t.Partitions)))
		for i, p := range t.Partitions {
			if p.Index < plausibleCount {
				continue
			}
			g.Go(func() error {
				named, err := hasOwnManifest(ctx, bucket, p.Partition)
				t.Partitions[i].Stray = !named
				return err
			})
		}
	}
	return g.Wait()
}

// hasOwnManifest reports whether a readable manifest in the folder of p was written for p.
func hasOwnManifest(ctx context.Context, bucket *rsm.Bucket, p segment.Partition) (bool, error) {
	for listed, err := range listedFrom(ctx, bucket, p, 0) {
		if err != nil {
			return false, err
		}
		manifest, err := bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
		if errors.Is(err, segment.ErrCorrupt) || errors.Is(err, rsm.ErrNoObject) {
			continue
		}
		if err != nil {
			return false, err
		}
		if manifest.WrittenFor(p) {
			return true, nil
		}
	}
	return false, nil
}
