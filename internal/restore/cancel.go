package restore

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierd/tierd/internal/site"
	"github.com/tierd/tierd/segment"
)

// Cancel ends a restore to the name topic that did not finish, if apply is set,
// and says what that takes. It removes nothing that is not also in the source.
func Cancel(ctx context.Context, s *site.Site, topic string, apply bool) (steps string, err error) {
	o, err := heldOrder(ctx, s, topic)
	if err != nil {
		return "", err
	} else if o == nil {
		return "", fmt.Errorf("no restore to the name %s is under way", topic)
	}
	made, exists := s.Cluster.Topics[topic]
	if steps = "remove the seeds and the copies so far, and free the name " + topic; exists {
		_, ends, err := localOffsets(ctx, s, topic)
		if err != nil {
			return "", err
		}
		for i, end := range ends {
			if made.ID != o.Target || int(i) >= len(o.Seeds) || end.Offset > o.Seeds[i].Next {
				return "", fmt.Errorf("the topic %s may hold records that are not in the source; finish the restore, or delete the topic first", topic)
			}
		}
		steps = "delete the unfinished topic, " + steps
	}
	if !apply {
		return steps, nil
	}
	if exists {
		if _, err := kadm.NewClient(s.Client).DeleteTopic(ctx, topic); err != nil {
			return steps, fmt.Errorf("delete %s: %w", topic, err)
		}
	}
	for i := 0; i < len(o.Seeds) && o.Target != (segment.UUID{}); i++ {
		if err := removeCopies(ctx, s.Bucket, segment.Partition{TopicID: o.Target, Topic: topic, Index: int32(i)}, nil); err != nil {
			return steps, err
		}
	}
	h := &hold{site: s, topic: topic, order: *o}
	if err := h.command(ctx, stepClear); err != nil {
		return steps, err
	}
	return steps, h.lift(ctx)
}
