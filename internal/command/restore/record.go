package restore

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

var errTieredMeanwhile = errors.New("which the metadata has lost, as it has the end of this restore; " +
	"run this with --cancel --apply, and then `tierd import --from-bucket`")

// record writes the partition's segments to the metadata, and then its claim.
//
// Another attempt may have finished, and a lost tail of the metadata may have taken its claim. A claim with only the
// restored segments would then hide all that the broker has tiered since. This process may freeze between
// its look at the bucket and its claim, so it looks again afterwards.
func (c *copier) record(ctx context.Context, metadata *rlmm.Client, segments []segment.Metadata) error {
	if err := c.checkNewSegments(ctx, metadata); err != nil {
		return err
	}
	if err := metadata.Adopt(ctx, c.to, rlmm.Adoption{Segments: segments, LogStart: c.plan.Start}); err != nil {
		return err
	}
	err := c.checkNewSegments(ctx, metadata)
	if errors.Is(err, errTieredMeanwhile) {
		return errors.Join(err, metadata.WithdrawClaim(ctx, c.to))
	}
	return err
}

// checkNewSegments fails if the bucket has a segment after the restored ones that the metadata does not serve.
func (c *copier) checkNewSegments(ctx context.Context, metadata *rlmm.Client) error {
	var tiered []segment.ID
	for listed, err := range c.bucket.Walk(ctx, c.to, c.plan.localStart()) {
		if err != nil {
			return err
		}
		if listed.Manifest >= 0 {
			tiered = append(tiered, listed.ID)
		}
	}
	if len(tiered) == 0 {
		return nil
	}
	recorded, _, err := metadata.ServedCopies(ctx, c.to)
	if err != nil {
		return err
	}
	isRecorded := idsOf(recorded)
	for _, id := range tiered {
		if !isRecorded[id] {
			return fmt.Errorf("its broker has tiered the segment %s, %w", id.UUID, errTieredMeanwhile)
		}
	}
	return nil
}
