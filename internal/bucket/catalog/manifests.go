package catalog

import (
	"context"
	"errors"
	"iter"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// lookBack is how many segments that start before an offset are read to find the one that holds it.
const lookBack = 64

// listedFrom yields the segments of p that have a manifest. Of those that start before offset, it yields only the last [lookBack].
func listedFrom(ctx context.Context, bucket *rsm.Bucket, p segment.Partition, offset int64) iter.Seq2[rsm.Listed, error] {
	return func(yield func(rsm.Listed, error) bool) {
		var earlier []rsm.Listed
		yieldEarlier := func() (more bool) {
			for _, listed := range earlier {
				if !yield(listed, nil) {
					return false
				}
			}
			earlier = nil
			return true
		}
		for listed, err := range bucket.Walk(ctx, p, 0) {
			if err == nil && listed.Manifest < 0 {
				continue
			}
			if err == nil && listed.StartOffset < offset {
				if len(earlier) == lookBack {
					earlier = earlier[1:]
				}
				earlier = append(earlier, listed)
				continue
			}
			if !yieldEarlier() {
				return
			}
			if !yield(listed, err) {
				return
			}
		}
		yieldEarlier()
	}
}

// A Described is a manifest, with the storage class of its log.
type Described struct {
	rsm.Manifest
	Class string
}

// Manifests yields the manifests of the standing segments of p, by start offset. One that is deleted between the listing and its read is left out.
func Manifests(ctx context.Context, bucket *rsm.Bucket, p segment.Partition) iter.Seq2[*Described, error] {
	read := func(ctx context.Context, listed rsm.Listed) (*Described, error) {
		if listed.Outranked {
			return nil, nil
		}
		manifest, err := bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
		if errors.Is(err, rsm.ErrNoObject) {
			return nil, nil
		}
		return &Described{Manifest: manifest, Class: listed.Class}, err
	}
	return func(yield func(*Described, error) bool) {
		for manifest, err := range ordered.Map(ctx, listedFrom(ctx, bucket, p, 0), ParallelReads, read) {
			if manifest == nil && err == nil {
				continue
			}
			if !yield(manifest, err) {
				return
			}
		}
	}
}
