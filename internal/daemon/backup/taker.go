package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// leaderPatience is how long a leader that does not answer holds up the points. A dead broker's partitions have new leaders
// by then. Had the point gone on without them, a restore would cut their transactions and the groups' outputs elsewhere.
const leaderPatience = 30 * time.Second

var errSilentLeader = errors.New("its leader does not answer")

// A taker takes one restore point after another. A failure never gives an empty answer: what cannot be read stays as it was.
type taker struct {
	*service
	// previous is the last point of this life, or an empty one.
	previous *journal.Point
	// silentSince is since when a leader has held up the points, or zero.
	silentSince time.Time
	// goneSince says, by topic id, since when every broker has denied a topic of the previous point.
	goneSince map[segment.UUID]time.Time
}

// A draft is a point that is being taken.
type draft struct {
	*journal.Point
	cluster  admin.Cluster
	settings map[string]admin.Settings
	// before has the topics of the previous point, by id.
	before map[segment.UUID]*journal.Topic
	// asked has the partitions whose leaders have answered so far, and silent why the others have not.
	asked  []segment.Partition
	silent map[segment.Partition]error
	// topics points into Topics, by name.
	topics map[string]*journal.Topic
}

func (d *draft) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

func (d *draft) partition(id segment.Partition) *journal.Partition {
	return &d.topics[id.Topic].Partitions[id.Index]
}

// previously returns a partition as the previous point has it, and whether it does.
func (d *draft) previously(id segment.Partition) (journal.Partition, bool) {
	t := d.before[id.TopicID]
	if t == nil || int(id.Index) >= len(t.Partitions) {
		return journal.Partition{}, false
	}
	return t.Partitions[id.Index], true
}

// take returns a point with no name. Each step ends before the next begins, so the positions are older than the outputs' ends.
func (t *taker) take(ctx context.Context) (*journal.Point, time.Time, error) {
	d, err := t.listTopics(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	t.readAccess(ctx, d)
	if err := t.readStarts(ctx, d); err != nil {
		return nil, time.Time{}, err
	}
	t.readPositions(ctx, d)
	if err := t.awaitCommits(ctx); err != nil {
		d.warn("the groups' offsets are older, as %v", err)
		t.keepOldPositions(d)
	}
	cutAt := time.Now()
	if err := t.readEnds(ctx, d); err != nil {
		return nil, time.Time{}, err
	}
	if err := t.markUnknown(d); err != nil {
		return nil, time.Time{}, err
	}
	t.carryMissing(ctx, d)
	return d.Point, cutAt, nil
}

func (t *taker) describe(ctx context.Context) (admin.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return t.Broker.Admin.Describe(ctx)
}

// listTopics begins a point with the topics and their settings.
func (t *taker) listTopics(ctx context.Context) (*draft, error) {
	cluster, err := t.describe(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	// A restore locks a name before it creates the topic, so the locks are read after the topics.
	locks, err := t.Metadata.RestoreLocks(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(cluster.Topics)), func(name string) bool { return !isBackedUp(name, locks) })
	d := &draft{
		Point:   &journal.Point{ClusterID: cluster.ID, IntervalMs: t.Interval.Milliseconds(), SegmentMs: t.SegmentAge.Milliseconds()},
		cluster: cluster, before: map[segment.UUID]*journal.Topic{}, silent: map[segment.Partition]error{}, topics: map[string]*journal.Topic{},
	}
	for i, topic := range t.previous.Topics {
		d.before[topic.ID] = &t.previous.Topics[i]
	}
	d.settings, err = t.Broker.Admin.TopicSettings(ctx, t.Broker.ID, names...)
	if err != nil {
		return nil, err
	}
	var unread []string
	for _, name := range names {
		if d.settings[name].Err != nil {
			unread = append(unread, name)
			continue
		}
		d.Topics = append(d.Topics, t.topicOf(cluster.Topics[name], d.settings[name]))
	}
	if unread != nil {
		d.warn("%s cannot be backed up, as their settings cannot be read: %v", some(unread), d.settings[unread[0]].Err)
	}
	for i, topic := range d.Topics {
		d.topics[topic.Name] = &d.Topics[i]
		for index, p := range cluster.Topics[topic.Name].Partitions {
			if p.Leader >= 0 {
				d.asked = append(d.asked, topic.Partition(index))
			}
		}
	}
	return d, nil
}

func (t *taker) topicOf(topic admin.Topic, settings admin.Settings) journal.Topic {
	own := settings.Own()
	// These are kept even if the topic inherits them, as another cluster may have other defaults.
	for _, key := range []string{"retention.ms", "retention.bytes", "cleanup.policy"} {
		own[key] = settings.Get(key)
	}
	replicas := math.MaxInt16
	for _, p := range topic.Partitions {
		replicas = min(replicas, len(p.Replicas)) // A partition that is being moved has more for a while.
	}
	return journal.Topic{
		Name: topic.Name, ID: topic.ID, Replicas: int16(replicas), Settings: own,
		Tiered: t.Broker.Mode.Tiers(settings), Compacted: settings.Compacted(),
		Partitions: make([]journal.Partition, len(topic.Partitions)),
	}
}

// markUnknown gives the partitions that have no answers those of the previous point. It fails while a leader may yet answer.
func (t *taker) markUnknown(d *draft) error {
	for id, err := range d.silent {
		previous, wasListed := d.previously(id)
		isBeingCreated := !wasListed && !t.previous.Name.IsZero()
		if previous.Unknown || isBeingCreated {
			continue
		}
		t.silentSince = cmp.Or(t.silentSince, time.Now())
		if time.Since(t.silentSince) < leaderPatience {
			return fmt.Errorf("%s: %w: %w", id, errSilentLeader, err)
		}
	}
	t.silentSince = time.Time{}
	answered := map[segment.Partition]bool{}
	for _, id := range d.asked {
		answered[id] = true
	}
	var unknown []string
	for _, topic := range d.Topics {
		for index, described := range d.cluster.Topics[topic.Name].Partitions {
			id := topic.Partition(index)
			if answered[id] {
				continue
			}
			p, _ := d.previously(id)
			p.Unknown = true
			p.LeaderEpoch = described.LeaderEpoch
			*d.partition(id) = p
			unknown = append(unknown, id.String())
		}
	}
	if unknown != nil {
		d.warn("no leader has answered for %s, whose records are restored as far as they go", some(unknown))
	}
	return nil
}

// mayBeHeld says yes if it cannot tell.
func (t *taker) mayBeHeld(ctx context.Context, topic segment.UUID) bool {
	if t.Metadata.RecordedHolds().Has(topic) {
		return true
	}
	holds, err := t.Metadata.Holds(ctx)
	return err != nil || holds.Has(topic)
}

// carryMissing adds the previous point's topics that the cluster has not shown. A missing ACL hides a topic too, so one counts
// as deleted only if its name has a new id, or every broker has denied it for a while. It then stays for the grace, or its hold, to be undeleted.
func (t *taker) carryMissing(ctx context.Context, d *draft) {
	var missing []journal.Topic
	var unproved []segment.UUID
	for _, topic := range t.previous.Topics {
		if now := d.topics[topic.Name]; now != nil && now.ID == topic.ID {
			continue
		}
		missing = append(missing, topic)
		if !topic.IsDeleted() {
			unproved = append(unproved, topic.ID)
		}
	}
	t.askIfGone(ctx, unproved)
	var hidden []string
	for _, topic := range missing {
		successor, nameIsInUse := d.cluster.Topics[topic.Name]
		since, isGone := t.goneSince[topic.ID]
		isProved := (nameIsInUse && successor.ID != topic.ID) || (isGone && time.Since(since) >= rlmm.DeletionDelay)
		switch {
		case topic.IsDeleted():
		case isProved:
			topic.Deleted = cmp.Or(since, time.Now()).UTC().Truncate(time.Second)
		default:
			hidden = append(hidden, topic.Name)
		}
		if topic.IsDeleted() && time.Since(topic.Deleted) > t.Grace && !t.mayBeHeld(ctx, topic.ID) {
			continue
		}
		topic.Partitions = slices.Clone(topic.Partitions)
		for i := range topic.Partitions {
			topic.Partitions[i].Unknown = true
			topic.Partitions[i].LeaderEpoch = math.MaxInt32
		}
		d.Topics = append(d.Topics, topic)
	}
	slices.SortStableFunc(d.Topics, func(a, b journal.Topic) int { return cmp.Compare(a.Name, b.Name) })
	if hidden != nil {
		d.warn("the cluster no longer shows %s, which may have just been deleted, or lack an ACL", some(hidden))
	}
}

// askIfGone starts a topic's delay anew after any doubt.
func (t *taker) askIfGone(ctx context.Context, topics []segment.UUID) {
	before := t.goneSince
	t.goneSince = map[segment.UUID]time.Time{}
	if len(topics) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	gone, _ := t.Metadata.Gone(ctx, topics) // After a failure none is, and the point warns of them.
	for _, id := range gone {
		t.goneSince[id] = cmp.Or(before[id], time.Now())
	}
}
