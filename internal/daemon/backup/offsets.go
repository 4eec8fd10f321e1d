package backup

import (
	"context"
	"slices"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/segment"
)

// parallelQuestions is how many leaders are asked for their epochs side by side.
const parallelQuestions = 16

// ask passes one place of each of some partitions to use. A partition whose leader fails is not asked again for this point.
func (t *taker) ask(ctx context.Context, d *draft, place admin.Place, partitions []segment.Partition, use func(segment.Partition, admin.Offset)) {
	for i, answer := range t.offsets(ctx, admin.AnyBroker, place, partitions) {
		if answer.Err != nil {
			d.silent[partitions[i]] = answer.Err
		} else {
			use(partitions[i], answer)
		}
	}
	d.dropSilent()
}

func (d *draft) dropSilent() {
	d.asked = slices.DeleteFunc(d.asked, func(id segment.Partition) bool { return d.silent[id] != nil })
}

// readStarts reads the log starts and the stable offsets, and then the ends of the topics that hold positions.
func (t *taker) readStarts(ctx context.Context, d *draft) error {
	recorded, err := t.Metadata.Summaries()
	if err != nil {
		return err
	}
	t.ask(ctx, d, admin.LogStart, d.asked, func(id segment.Partition, answer admin.Offset) {
		p := d.partition(id)
		start, isKnown := t.Broker.Mode.FirstKept(d.settings[id.Topic], answer.Offset, recorded[id])
		if !isKnown { // A start that is too early only brings back too much.
			previous, _ := d.previously(id)
			start = previous.Start
		}
		p.Start = start
		p.Local = max(answer.Offset, start)
		if start < answer.Offset { // A topic that is no longer offloaded keeps its stored records.
			d.topics[id.Topic].Tiered = true
		}
	})
	if place := t.Broker.Mode.LocalStart(); place != admin.LogStart {
		t.ask(ctx, d, place, d.asked, func(id segment.Partition, answer admin.Offset) {
			d.partition(id).Local = max(d.partition(id).Local, answer.Offset)
		})
	}
	t.ask(ctx, d, admin.LastStable, d.asked, func(id segment.Partition, answer admin.Offset) { d.partition(id).Stable = answer.Offset })
	withPositions := slices.DeleteFunc(slices.Clone(d.asked), func(id segment.Partition) bool { return !matchesAny(t.PositionTopics, id.Topic) })
	t.ask(ctx, d, admin.LogEnd, withPositions, func(id segment.Partition, answer admin.Offset) { d.partition(id).End = answer.Offset })
	return nil
}

// readEnds reads the cut of all partitions, and then their reach.
func (t *taker) readEnds(ctx context.Context, d *draft) error {
	t.ask(ctx, d, admin.LogEnd, d.asked, func(id segment.Partition, answer admin.Offset) { d.partition(id).Cut = answer.Offset })
	t.ask(ctx, d, admin.LogEnd, d.asked, func(id segment.Partition, answer admin.Offset) {
		p := d.partition(id)
		p.Reach = answer.Offset
		p.LeaderEpoch = answer.Epoch
		switch {
		case matchesAny(t.SchemaTopics, id.Topic): // So no restored record lacks its schema.
			p.End = p.Reach
		case !matchesAny(t.PositionTopics, id.Topic):
			p.End = p.Cut
		}
		putInOrder(p)
	})
	// Offsets are asked for by the topics' names, so they count only if those still have the same ids.
	cluster, err := t.describe(ctx)
	if err != nil {
		return err
	}
	t.readLastEpochs(ctx, d, cluster)
	d.dropSilent()
	return nil
}

// putInOrder allows for a log that an unclean election or retention has changed between two answers.
func putInOrder(p *journal.Partition) {
	p.Start = min(p.Start, p.Reach)
	within := func(offset, end int64) int64 { return min(max(offset, p.Start), end) }
	p.Local = within(p.Local, p.Reach)
	p.Cut = within(p.Cut, p.Reach)
	p.End = within(p.End, p.Reach)
	p.Stable = within(p.Stable, min(p.End, p.Cut))
}

func (t *taker) readLastEpochs(ctx context.Context, d *draft, cluster admin.Cluster) {
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	type answer struct {
		id  segment.Partition
		err error
	}
	read := func(ctx context.Context, id segment.Partition) (answer, error) {
		if !cluster.Has(id) {
			return answer{id, errOtherEpoch}, nil
		}
		previous, _ := d.previously(id)
		return answer{id, t.readLastEpoch(ctx, id, d.partition(id), previous, cluster.Topics[id.Topic].Partitions[id.Index].Leader)}, nil
	}
	for a := range ordered.Map(ctx, ordered.Of(slices.Values(d.asked)), parallelQuestions, read) {
		if a.err != nil {
			d.silent[a.id] = a.err
		}
	}
}

// readLastEpoch finds the leader epoch of the record before the reach. That tells the log from any that an unclean election has undone.
func (t *taker) readLastEpoch(ctx context.Context, id segment.Partition, p *journal.Partition, previous journal.Partition, leader int32) error {
	hasSameLeader := !previous.Unknown && previous.Reach > 0 && previous.LeaderEpoch == p.LeaderEpoch
	switch {
	case hasSameLeader && p.Reach == previous.Reach:
		p.LastEpoch = previous.LastEpoch
	case p.LeaderEpoch == 0, hasSameLeader && p.Reach > previous.Reach:
		p.LastEpoch = p.LeaderEpoch
	case p.Reach == p.Start:
		p.LastEpoch = journal.UnknownEpoch
	default:
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		before, began, err := t.Broker.Admin.EndOfEpoch(ctx, admin.Leader{Broker: leader, Epoch: p.LeaderEpoch}, id, p.LeaderEpoch-1)
		if err != nil {
			return err
		}
		p.LastEpoch = p.LeaderEpoch
		if began >= p.Reach {
			p.LastEpoch = before
		}
		// A leader whose disk has no record may have forgotten the earlier epochs, and then only repeats the question.
		if began >= p.Reach && p.Local == p.Reach && before == p.LeaderEpoch-1 {
			p.LastEpoch = journal.UnknownEpoch
		}
	}
	return nil
}
