package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/internal/seed"
)

// An ordinary topic is not tiered. Its records are on the brokers' disks, where the daemons write them before it is created.

const tieringKey = "remote.storage.enable"

// asksFor reports whether the request gives the new topic's remote.storage.enable that value. It reads the setting as Kafka does.
func (r Request) asksFor(tiering bool) bool {
	return strings.EqualFold(strings.TrimSpace(r.Settings[tieringKey]), strconv.FormatBool(tiering))
}

// createOrdinary has the records downloaded, creates the topic on them, and makes sure that it holds them.
func (p *Plan) createOrdinary(ctx context.Context, lock *restoreLock, progress Progress) error {
	if _, exists := p.env.Cluster.Topics[p.To]; !exists {
		if err := p.download(ctx, lock, progress); err != nil {
			return err
		}
		progress("creating the topic", 0, 0)
		if err := lock.send(ctx, seed.Create); err != nil {
			return err
		}
		if err := p.createTopic(ctx, lock); err != nil {
			return err
		}
	}
	topic := p.env.Cluster.Topics[p.To]
	if lock.command.Target != topic.ID {
		if err := p.checkCreatedByRestore(ctx); err != nil {
			return err
		}
	}
	isConfirmed := lock.command.Step == seed.Remove && lock.command.Target == topic.ID
	if !isConfirmed {
		if err := lock.send(ctx, seed.Confirm); err != nil {
			return err
		}
		if err := retry.Do(ctx, stepTimeout, retryPause, func() error { return p.checkEnds(ctx, lock) }); err != nil {
			return err
		}
		lock.command.Target = topic.ID
	}
	return lock.send(ctx, seed.Remove)
}

// checkCreatedByRestore fails if the topic lacks the settings that a restore creates it with. A topic that
// a client has created adopts the downloads as well, but its retention may have dropped some of them.
func (p *Plan) checkCreatedByRestore(ctx context.Context) error {
	described, err := p.env.Admin.TopicSettings(ctx, admin.AnyBroker, p.To)
	if err := cmp.Or(err, described[p.To].Err); err != nil {
		return fmt.Errorf("ask for the settings of %s: %w", p.To, err)
	}
	own := described[p.To].Own()
	wanted := maps.Clone(unlimitedRetention)
	wanted[tieringKey] = "false"
	for key, value := range wanted {
		if own[key] != value {
			return fmt.Errorf("a client has created the topic %s, which may lack records; "+
				"stop that client and delete the topic to begin anew, or keep it and end the restore with --cancel", p.To)
		}
	}
	return nil
}

// checkEnds fails unless each leader serves its log up to where the seed ends.
func (p *Plan) checkEnds(ctx context.Context, lock *restoreLock) error {
	_, ends, err := localOffsets(ctx, p.env, p.env.Cluster.Topics[p.To], len(lock.command.Seeds))
	if err != nil {
		return err
	}
	for i, s := range lock.command.Seeds {
		if ends[i].Offset < s.Next {
			return fmt.Errorf("%s-%d ends at offset %d, not %d; look in its broker's log for why, and delete the topic",
				p.To, i, ends[i].Offset, s.Next)
		}
	}
	return nil
}
