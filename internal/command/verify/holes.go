package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

// descriptorLag is how far the log start in a partition descriptor may be behind.
const descriptorLag = 15 * time.Second

// holes are the ranges of offsets that no segment of a partition holds. They are reported only at the end, as retention may explain them.
type holes struct {
	partition segment.Partition
	ranges    []segment.Range
	seen      time.Time
}

func (v *Verifier) noteHoles(p segment.Partition, found *findings) {
	h := holes{partition: p, seen: time.Now()}
	for _, span := range found.history.Log(found.history.Tip()) {
		if span.Segment == nil && !found.isReported(span.First) {
			h.ranges = append(h.ranges, span.Range)
		}
	}
	if h.ranges != nil {
		v.holes = append(v.holes, h)
	}
}

// gaps are the holes of a partition that retention has not explained.
type gaps struct {
	partition segment.Partition
	problems  []Problem
}

// confirmHoles reports the holes that are still inside the log.
func (v *Verifier) confirmHoles(ctx context.Context) error {
	if len(v.holes) == 0 {
		return nil
	}
	v.progress.Waiting = true
	v.showProgress()
	for found, err := range ordered.Map(ctx, ordered.Of(slices.Values(v.holes)), parallelChecks, v.findGaps) {
		if err != nil {
			return err
		}
		for _, problem := range found.problems {
			v.report(found.partition, problem)
		}
	}
	return nil
}

// findGaps lets the partition's descriptor catch up with retention, and then compares the holes with it.
func (v *Verifier) findGaps(ctx context.Context, h holes) (gaps, error) {
	if !retry.Sleep(ctx, time.Until(h.seen.Add(descriptorLag))) {
		return gaps{}, ctx.Err()
	}
	descriptor, err := v.Bucket.ReadDescriptor(ctx, h.partition)
	if err != nil && !errors.Is(err, segment.ErrCorrupt) {
		return gaps{}, err
	}
	topicIsDeleted := descriptor != nil && !descriptor.Deleted.IsZero()
	if topicIsDeleted {
		return gaps{}, nil
	}
	p := catalog.Partition{Descriptor: descriptor}
	history := p.History()
	found := gaps{partition: h.partition}
	for _, hole := range h.ranges {
		if hole.Last < p.LogStart() {
			continue
		}
		detail := "no segment holds them"
		if history.Lost(hole) {
			detail = "the broker dropped them before they were copied"
		}
		found.problems = append(found.problems, Problem{Kind: kindGap, First: max(hole.First, p.LogStart()), Last: hole.Last, Detail: detail})
	}
	return found, nil
}
