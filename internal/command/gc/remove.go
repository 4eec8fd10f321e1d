package gc

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

const (
	// roundSize is how many listed segments are decided on with one reading of the metadata.
	// It bounds the work between that reading and the last delete that rests on it.
	roundSize = 1000
	// parallelRecords is how many open copies are looked into, or records are written, side by side.
	parallelRecords = 32
)

// A round has the batches that are decided on together, which may be of many partitions.
type round struct {
	batches []batch
	size    int
}

// size counts an empty batch as one segment, for the descriptors that may go with it.
func (b batch) size() int { return max(len(b.listed), 1) }

func (r *round) hasRoomFor(b batch) bool { return r.size+b.size() <= roundSize }

func (r *round) add(b batch) {
	r.batches = append(r.batches, b)
	r.size += b.size()
	// The topic may have been written to since its last upload was looked for.
	for _, listed := range b.listed {
		hasObjects := max(listed.Log, listed.Indexes, listed.Manifest) >= 0
		if hasObjects {
			b.from.addUpload(listed.Modified)
		}
	}
}

// collectRound counts the segments of r, and with Apply removes those that are garbage. If a topic
// is garbage and none of a partition's segments stays, the partition's descriptors go last.
func (c *Collector) collectRound(ctx context.Context, r round) error {
	if len(r.batches) == 0 {
		return nil
	}
	if err := c.reload(ctx); err != nil {
		return err
	}
	// All verdicts come before the first confirmation, which reads the metadata further.
	decided := make([][]candidate, len(r.batches))
	for i, b := range r.batches {
		candidates, err := c.decide(b)
		if err != nil {
			return err
		}
		decided[i] = candidates
	}
	if err := c.confirmAll(ctx, decided); err != nil {
		return err
	}
	var garbage []candidate
	for i, b := range r.batches {
		for _, s := range decided[i] {
			c.count(s, s.verdict)
			if s.verdict.garbage {
				garbage = append(garbage, s)
			} else {
				b.keepsSegments = true
			}
		}
	}
	if !c.Apply {
		return nil
	}
	if err := c.remove(ctx, garbage); err != nil {
		return err
	}
	return c.removeDescriptors(ctx, r)
}

// decide returns the segments of b with their verdicts. It makes no request.
func (c *Collector) decide(b batch) ([]candidate, error) {
	copies, err := c.recordedCopies(b.id())
	if err != nil {
		return nil, err
	}
	unexplainedUntil, err := c.Metadata.Unexplained(b.id())
	if err != nil {
		return nil, err
	}
	unsettled, err := c.Metadata.Unsettled(b.id())
	if err != nil {
		return nil, err
	}
	protection, isProtected := c.protection(b.TopicID)
	candidates := make([]candidate, len(b.listed))
	for i, listed := range b.listed {
		s := candidate{Listed: listed, isUnsettled: slices.Contains(unsettled, listed.ID.UUID)}
		if record, ok := copies[listed.ID.UUID]; ok {
			s.record = &record
		}
		if upload, ok := b.uploads[listed.ID.UUID]; ok {
			s.upload = &upload
		}
		if until, ok := unexplainedUntil[listed.ID.UUID]; ok {
			s.unexplainedUntil = &until
		}
		s.verdict = c.segmentVerdict(b.Partition, *b.from, s)
		mayGo := s.verdict.garbage || s.verdict == inGrace || s.verdict == inUnexplainedGrace
		if isProtected && (mayGo || (protection == held && s.verdict != inUse)) {
			s.verdict = protection
		}
		candidates[i] = s
	}
	return candidates, nil
}

// confirmAll replaces each verdict that says garbage with that of [Collector.confirmGarbage].
func (c *Collector) confirmAll(ctx context.Context, decided [][]candidate) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelRecords)
	for _, candidates := range decided {
		for i, s := range candidates {
			if !s.verdict.garbage {
				continue
			}
			g.Go(func() (err error) {
				candidates[i].verdict, err = c.confirmGarbage(ctx, s, s.verdict)
				return err
			})
		}
	}
	return g.Wait()
}

// confirmGarbage returns v, which says garbage, unless the segment may still be uploading or is the only copy.
// With Apply, it records that an open copy is abandoned, so that the copy cannot finish once its objects are gone.
func (c *Collector) confirmGarbage(ctx context.Context, s candidate, v verdict) (verdict, error) {
	mayBeUploading := !s.hasManifest() && s.upload != nil && c.isYoung(s.upload.Modified)
	if mayBeUploading && v != namedByUser {
		return tooYoung, nil
	}
	if v != failedCopy || !s.isRecordedAs(segment.CopyStarted) {
		return v, nil
	}
	abandon := c.Metadata.MayAbandon
	if c.Apply {
		abandon = c.Metadata.Abandon
	}
	abandoned, err := abandon(ctx, s.ID)
	if err != nil {
		return verdict{}, err
	}
	if !abandoned {
		return maybeOnlyCopy, nil
	}
	return v, nil
}

// remove records that the user meant the unexplained deletes, aborts the uploads, and only then deletes the objects.
func (c *Collector) remove(ctx context.Context, garbage []candidate) error {
	if len(garbage) == 0 {
		return nil
	}
	var all, unfinished []segment.Metadata
	toExplain := map[segment.Partition][]segment.UUID{}
	for _, s := range garbage {
		location := segment.Metadata{ID: s.ID, StartOffset: s.StartOffset}
		all = append(all, location)
		// Not every store lists its open uploads, so any segment with no manifest may have one.
		if !s.hasManifest() || s.upload != nil {
			unfinished = append(unfinished, location)
		}
		if s.unexplainedUntil != nil {
			toExplain[s.ID.Partition] = append(toExplain[s.ID.Partition], s.ID.UUID)
		}
	}
	if err := c.explain(ctx, toExplain); err != nil {
		return err
	}
	if err := c.Bucket.AbortUploads(ctx, unfinished...); err != nil {
		return err
	}
	return c.Bucket.Delete(ctx, all...)
}

func (c *Collector) explain(ctx context.Context, deletes map[segment.Partition][]segment.UUID) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelRecords)
	for p, segments := range deletes {
		g.Go(func() error { return c.Metadata.Explain(ctx, p, segments...) })
	}
	return g.Wait()
}

// removeDescriptors removes those of the partitions that r has emptied, if their topics are garbage.
func (c *Collector) removeDescriptors(ctx context.Context, r round) error {
	var emptied []segment.Partition
	for _, b := range r.batches {
		if !b.isLast || b.keepsSegments {
			continue
		}
		_, isProtected := c.protection(b.TopicID)
		if c.topicVerdict(b.Partition, *b.from).garbage && !isProtected {
			emptied = append(emptied, b.id())
		}
	}
	if len(emptied) == 0 {
		return nil
	}
	return c.Bucket.DeleteDescriptors(ctx, emptied...)
}
