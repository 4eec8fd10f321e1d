package verify

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// parallelChecks is how many segments are checked side by side, over all partitions.
	parallelChecks = 64
	// segmentsAhead is how many checked segments of a partition may wait for the partitions before it.
	segmentsAhead = 128
	// groupSegments is how many finished segments the partitions that are read side by side may have together.
	groupSegments = 50_000
)

// groups cuts partitions into runs that may be read side by side, as the check
// of each holds a copy of its metadata. A partition that is too large is alone.
func groups(partitions []catalog.Partition, summaries map[segment.Partition]rlmm.Summary) iter.Seq[[]catalog.Partition] {
	return func(yield func([]catalog.Partition) bool) {
		var first, segments int
		for i, p := range partitions {
			own := summaries[p.Partition].Segments
			if i > first && segments+own > groupSegments {
				if !yield(partitions[first:i]) {
					return
				}
				first = i
				segments = 0
			}
			segments += own
		}
		yield(partitions[first:])
	}
}

// finishedSegments are those of one partition that the metadata says must be in the bucket, by id.
type finishedSegments map[segment.UUID]segment.Metadata

// has reports whether a listed segment is one of them, and has a manifest. The bucket may not show yet that it stands.
func (f finishedSegments) has(listed rsm.Listed) bool {
	_, isFinished := f[listed.ID.UUID]
	return isFinished && listed.Manifest >= 0
}

func (v *Verifier) finishedSegments(p segment.Partition) (finishedSegments, error) {
	finished := finishedSegments{}
	if v.Metadata == nil {
		return finished, nil
	}
	copies, err := v.Metadata.Copies(p)
	for _, m := range copies {
		if m.State == segment.CopyFinished {
			finished[m.ID.UUID] = m
		}
	}
	return finished, err
}

// A partitionCheck is the reading of one partition.
type partitionCheck struct {
	catalog.Partition
	// finished is from before the listing.
	finished finishedSegments

	// The fields below may be read once [Verifier.readPartition] has ended.

	// elsewhere and missing are the finished segments that the listing has not shown, with a manifest and with none. Both are sorted.
	elsewhere, missing []segment.Metadata
	// reloadsBefore counts the readings of the metadata that had begun when the last of them was looked for.
	reloadsBefore int64
}

func (p *partitionCheck) id() segment.Partition { return p.Partition.Partition }

func (v *Verifier) newChecks(partitions []catalog.Partition) iter.Seq2[*partitionCheck, error] {
	return func(yield func(*partitionCheck, error) bool) {
		for _, p := range partitions {
			finished, err := v.finishedSegments(p.Partition)
			if !yield(&partitionCheck{Partition: p, finished: finished}, err) {
				return
			}
		}
	}
}

// readPartition checks and yields each segment that a listing of p shows, and then looks for the finished ones that it has not shown.
func (v *Verifier) readPartition(ctx context.Context, p *partitionCheck) iter.Seq2[checkedSegment, error] {
	width := catalog.ParallelReads
	if v.Deep {
		width = parallelScans
	}
	check := func(ctx context.Context, listed rsm.Listed) (checkedSegment, error) {
		if err := v.checks.Acquire(ctx, 1); err != nil {
			return checkedSegment{}, err
		}
		defer v.checks.Release(1)
		return v.checkSegment(ctx, listed, p.finished)
	}
	return func(yield func(checkedSegment, error) bool) {
		// seen has the ids of the finished segments that the listing has shown, sound or not.
		seen := map[segment.UUID]bool{}
		for checked, err := range ordered.Map(ctx, v.Bucket.Walk(ctx, p.id(), 0), width, check) {
			if !yield(checked, err) || err != nil {
				return
			}
			_, isFinished := p.finished[checked.ID.UUID]
			if isFinished && (checked.manifest != nil || checked.problem != nil) {
				seen[checked.ID.UUID] = true
			}
		}
		maps.DeleteFunc(p.finished, func(id segment.UUID, _ segment.Metadata) bool { return seen[id] })
		if err := v.lookForUnlisted(ctx, p, slices.SortedFunc(maps.Values(p.finished), byStartOffsetAndID)); err != nil {
			yield(checkedSegment{}, err)
		}
	}
}

func byStartOffsetAndID(a, b segment.Metadata) int {
	return cmp.Or(byStartOffset(a, b), slices.Compare(a.ID.UUID[:], b.ID.UUID[:]))
}

// lookForUnlisted asks for each segment by name. It may lie under an earlier key.prefix, which its metadata has recorded.
func (v *Verifier) lookForUnlisted(ctx context.Context, p *partitionCheck, unlisted []segment.Metadata) error {
	type answer struct {
		segment.Metadata
		hasManifest bool
	}
	look := func(ctx context.Context, m segment.Metadata) (answer, error) {
		if err := v.checks.Acquire(ctx, 1); err != nil {
			return answer{}, err
		}
		defer v.checks.Release(1)
		_, hasManifest, err := v.Bucket.Has(ctx, m)
		return answer{m, hasManifest}, err
	}
	for a, err := range ordered.Map(ctx, ordered.Of(slices.Values(unlisted)), catalog.ParallelReads, look) {
		if err != nil {
			return err
		}
		if a.hasManifest {
			p.elsewhere = append(p.elsewhere, a.Metadata)
		} else {
			p.missing = append(p.missing, a.Metadata)
		}
	}
	p.reloadsBefore = v.reloads.Load()
	return nil
}
