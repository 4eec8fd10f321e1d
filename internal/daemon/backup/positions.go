package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/internal/retry"
)

// readPositions reads the groups' offsets. A group that cannot be read keeps those of the previous point, as older positions are safe.
func (t *taker) readPositions(ctx context.Context, d *draft) {
	known := map[clusterstate.Group]bool{}
	for _, topic := range t.previous.Topics {
		for _, p := range topic.Positions {
			if !topic.IsDeleted() {
				known[p.Group] = true
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	now, err := t.Broker.Backup.Positions(ctx, slices.Collect(maps.Keys(known)))
	if err != nil {
		d.warn("some groups' offsets are older or missing: %v", err)
	}
	for name, topic := range d.topics {
		topic.Positions = now.ByTopic[name]
		if before := d.before[topic.ID]; before != nil {
			unread := slices.DeleteFunc(slices.Clone(before.Positions), func(p clusterstate.Position) bool { return now.Read[p.Group] })
			topic.Positions = append(topic.Positions, unread...)
		}
		slices.SortFunc(topic.Positions, func(a, b clusterstate.Position) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Index, b.Index))
		})
	}
}

// awaitCommits returns once each transaction that is being committed has all of its transaction markers.
// A group's offset can show before the markers of the same transaction have reached its other partitions.
func (t *taker) awaitCommits(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(requestTimeout, t.Interval/2))
	defer cancel()
	waiting, err := t.Broker.Backup.Committing(ctx)
	for err == nil && len(waiting) > 0 {
		if !retry.Sleep(ctx, t.Interval/fetchesPerInterval/10) {
			return fmt.Errorf("the commit of the transactional id %q has not reached all of its partitions", waiting[0])
		}
		var still []string
		still, err = t.Broker.Backup.Committing(ctx)
		waiting = slices.DeleteFunc(waiting, func(id string) bool { return !slices.Contains(still, id) })
	}
	if err != nil {
		return fmt.Errorf("the transactions cannot be listed: %w", err)
	}
	return nil
}

// keepOldPositions takes back all that was read before the wait for the commits. The previous point's values are safe with any later cut.
func (t *taker) keepOldPositions(d *draft) {
	for _, topic := range d.topics {
		topic.Positions = nil
		if before := d.before[topic.ID]; before != nil {
			topic.Positions = before.Positions
		}
	}
	for _, id := range d.asked {
		p := d.partition(id)
		previous, isKnown := d.previously(id)
		if isKnown {
			p.Start = previous.Start
		}
		p.Stable = previous.Stable
		p.End = previous.End
	}
}

// readAccess reads the ACLs, the quotas and the SCRAM users. Each stays as it was if it cannot be read.
func (t *taker) readAccess(ctx context.Context, d *draft) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	d.Access = t.previous.Access
	client := t.Broker.Backup
	acls, err := client.ACLs(ctx)
	if errors.Is(err, kerr.SecurityDisabled) {
		err = nil
	}
	replace(d, "ACLs", &d.ACLs, acls, err)
	quotas, err := client.Quotas(ctx)
	replace(d, "quotas", &d.Quotas, quotas, err)
	users, err := client.ScramUsers(ctx)
	replace(d, "SCRAM users", &d.ScramUsers, users, err)
	// A failure to ask says nothing of the rights, and the next point asks again.
	if lacked, _ := client.LackedRights(ctx, t.Broker.ID); lacked != nil {
		d.warn("what tierd cannot see is left out, and its principal lacks %s", strings.Join(lacked, ", and "))
	}
}

func replace[T any](d *draft, what string, old *[]T, now []T, err error) {
	if err != nil {
		d.warn("the %s are older or missing: %v", what, err)
		return
	}
	*old = now
}
