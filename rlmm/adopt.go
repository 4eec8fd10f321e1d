package rlmm

import (
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/segment"
)

// An Adoption is what is already stored of a partition that is not served yet.
type Adoption struct {
	// Segments that are not finished are recorded as garbage.
	Segments []segment.Metadata
	// Outranked are the others of their families. Those that are finished are superseded.
	Outranked []segment.Metadata
	// Unexplained are those of the garbage whose deletes retention does not explain.
	Unexplained map[segment.UUID]bool
	// Whole says that Segments is meant to be all that has a manifest. The bucket is then listed again just before the claim.
	Whole bool
	// LogStart and EpochStarts are only for offload mode. LogStart takes the place of any that is recorded.
	LogStart    int64
	EpochStarts []segment.EpochStart
}

// Adopt records the segments of a partition, and then its claim. The partition is served only from the claim on,
// so a call that is cut off shows nothing, and can be repeated. If the partition is already served, Adopt does nothing.
func (c *Client) Adopt(ctx context.Context, p segment.Partition, a Adoption) error {
	if err := c.adopt(ctx, p, a); err != nil {
		return fmt.Errorf("record the segments of %s: %w", p, err)
	}
	return nil
}

func (c *Client) adopt(ctx context.Context, p segment.Partition, a Adoption) error {
	for _, md := range a.Segments {
		if md.ID.Partition != p {
			return fmt.Errorf("%s does not belong there", md.ID)
		}
		if err := md.Validate(); err != nil {
			return fmt.Errorf("%s: %w", md.ID, err)
		}
	}
	if err := c.ConfirmStore(ctx); err != nil {
		return err
	}
	claim, err := c.prepareClaim(ctx, p)
	if err != nil || claim == nil {
		return err
	}
	s := claim.shard
	var events []event
	err = s.view(func() error {
		known := s.partitionOrEmpty(p)
		events = c.adoptedSegmentRecords(known, a)
		if c.opts.Offload {
			events = append(events, c.adoptedOffsetRecords(p, known, a)...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.writeInBatches(ctx, events); err != nil {
		return err
	}
	if a.Whole {
		if err := c.checkBucket(ctx, s, p); err != nil {
			return err
		}
	}
	return s.write(ctx, claim.record)
}

// adoptedSegmentRecords returns the records of a's segments that known lacks. No step is written twice:
// compaction would keep only the second, and the order of a finish and an abandonment decides which stands.
func (c *Client) adoptedSegmentRecords(known *partition, a Adoption) (events []event) {
	for _, md := range slices.Concat(a.Segments, a.Outranked) {
		var recorded entry
		if e := known.entries[md.ID.UUID]; e != nil {
			recorded = *e
		}
		if recorded.abandoned {
			continue
		}
		if a.Unexplained[md.ID.UUID] && !recorded.has(deleteKind) {
			events = append(events, c.newEvent(unexplainedKind, md.ID))
		}
		for _, step := range adoptedSteps(md.State) {
			if !recorded.has(step) {
				events = append(events, event{kind: step, meta: md})
			}
		}
	}
	return events
}

// adoptedSteps returns the records that an adopted segment in the given state has, in order.
func adoptedSteps(state segment.State) []kind {
	switch state {
	case segment.CopyStarted:
		return []kind{startKind, abandonKind}
	case segment.CopyFinished:
		return []kind{startKind, finishKind}
	}
	return []kind{startKind, finishKind, deleteKind}
}

func (c *Client) adoptedOffsetRecords(id segment.Partition, known *partition, a Adoption) (events []event) {
	if known.logStart().offset != a.LogStart {
		for _, record := range known.offsetRecords {
			if record.kind == logStartKind {
				events = append(events, record.asTombstone())
			}
		}
		if a.LogStart > 0 {
			events = append(events, c.newOffsetRecord(logStartKind, id, 0, a.LogStart))
		}
	}
	return append(events, c.newEpochRecords(id, a.EpochStarts)...)
}

// EndImport records that the predecessor is never to be followed again.
func (c *Client) EndImport(ctx context.Context) error {
	first, err := c.syncedFirstShard(ctx)
	if err != nil || c.imported() {
		return err
	}
	return first.write(ctx, c.newEvent(importKind, segment.ID{}))
}
