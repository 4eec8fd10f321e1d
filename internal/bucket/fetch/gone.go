package fetch

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/segment"
)

// PruneByBucket is Prune for a daemon that has no metadata of tierd's. A segment
// is gone if its manifest is not listed, or if its partition descriptor says that the
// topic is deleted or that the log starts after it.
//
// It lists the topics once, and for each partition that has something here it
// reads the descriptor and lists the keys around those segments. It makes no request
// if nothing is kept. A partition that fails does not hold up the others.
func (r *Reader) PruneByBucket(ctx context.Context) error {
	return r.PruneByBucketExcept(ctx, func(segment.Partition) bool { return false })
}

// PruneByBucketExcept is PruneByBucket with no request for the partitions that skip names. They have no topic name.
func (r *Reader) PruneByBucketExcept(ctx context.Context, skip func(segment.Partition) bool) error {
	// The cache is read before the bucket is listed, so that no new segment seems to be missing.
	partitions := map[segment.Partition][]segment.Metadata{}
	for _, m := range r.kept() {
		if !skip(m.ID.Partition) {
			partitions[m.ID.Partition] = append(partitions[m.ID.Partition], m)
		}
	}
	if len(partitions) == 0 {
		return nil
	}
	names, err := r.bucket.TopicNames(ctx)
	if err != nil {
		return fmt.Errorf("look for deleted records in the cache: %w", err)
	}
	var gone []segment.Metadata
	var failure error
	for p, kept := range partitions {
		p.Topic = names[p.TopicID]
		found, err := r.goneFrom(ctx, p, kept)
		gone = append(gone, found...)
		failure = cmp.Or(failure, err)
	}
	r.drop(gone)
	if failure != nil {
		return fmt.Errorf("look for deleted records in the cache: %w", failure)
	}
	return nil
}

// goneFrom returns the segments of kept that are known to be gone, even when it also returns an error.
// If p has no topic name, the bucket has no folder for its topic.
func (r *Reader) goneFrom(ctx context.Context, p segment.Partition, kept []segment.Metadata) (gone []segment.Metadata, err error) {
	if p.Topic == "" {
		return kept, nil
	}
	descriptor, descriptorErr := r.bucket.ReadDescriptor(ctx, p)
	var retained []segment.Metadata
	for _, m := range kept {
		deleted := descriptor != nil && (!descriptor.Deleted.IsZero() || m.EndOffset < descriptor.LogStart)
		if deleted {
			gone = append(gone, m)
		} else {
			retained = append(retained, m)
		}
	}
	listed, err := r.listedAround(ctx, p, retained)
	if err != nil {
		// Not every store can start a listing at a key, or lists in order.
		listed, err = r.listedIn(ctx, p)
	}
	if err != nil {
		return gone, err
	}
	for _, m := range retained {
		if !listed[m.ID.UUID] {
			gone = append(gone, m)
		}
	}
	return gone, descriptorErr
}

// segmentsPerPage is a little less than one page of a listing holds: 1,000 keys, at three a segment.
const segmentsPerPage = 300

// listedAround tells which of the wanted segments have a manifest, and may name others too. A partition may
// have far more segments than the cache has, so it skips the pages that lie between the wanted ones.
func (r *Reader) listedAround(ctx context.Context, p segment.Partition, wanted []segment.Metadata) (map[segment.UUID]bool, error) {
	var starts []int64
	for _, m := range wanted {
		starts = append(starts, m.StartOffset)
	}
	slices.Sort(starts)
	listed := map[segment.UUID]bool{}
	for len(starts) > 0 {
		var err error
		starts, err = r.listPage(ctx, p, starts, listed)
		if err != nil {
			return nil, err
		}
	}
	return listed, nil
}

// listPage adds about one page to listed, from the first of starts on, and returns the starts that it has not reached.
func (r *Reader) listPage(ctx context.Context, p segment.Partition, starts []int64, listed map[segment.UUID]bool) ([]int64, error) {
	count := 0
	for l, err := range r.bucket.Walk(ctx, p, starts[0]) {
		if err != nil {
			return nil, err
		}
		listed[l.ID.UUID] = l.Stands()
		count++
		passed, _ := slices.BinarySearch(starts, l.StartOffset)
		starts = starts[passed:]
		if len(starts) == 0 {
			break
		}
		// Several copies may start at one offset, and a page ends only after all of them.
		if count >= segmentsPerPage && starts[0] > l.StartOffset {
			return starts, nil
		}
	}
	return nil, nil
}

// listedIn returns all segments of p that have a manifest.
func (r *Reader) listedIn(ctx context.Context, p segment.Partition) (map[segment.UUID]bool, error) {
	listed := map[segment.UUID]bool{}
	for id, err := range r.bucket.Segments(ctx, p) {
		if err != nil {
			return nil, err
		}
		listed[id] = true
	}
	return listed, nil
}
