package migrate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// parallelPlans is how many partitions are planned side by side. It is small, as each reads many manifests at once.
const parallelPlans = 8

// A finding is what an import records of a partition, unless the partition could not be compared with its leader.
type finding struct {
	Partition
	unchecked error
}

// planFromBucket adds the wanted partitions that the bucket has.
func (p *Plan) planFromBucket(ctx context.Context) error {
	topics, err := catalog.Topics(ctx, p.env.Bucket, "")
	if err != nil {
		return err
	}
	var wanted []catalog.Partition
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			if p.isWanted(partition.Partition) {
				wanted = append(wanted, partition)
			}
		}
	}
	for found, err := range ordered.Map(ctx, ordered.Of(slices.Values(wanted)), parallelPlans, p.readFromBucket) {
		switch {
		case err != nil:
			return err
		case found.unchecked != nil:
			p.Unchecked = append(p.Unchecked, found.unchecked.Error())
		default:
			p.Partitions = append(p.Partitions, found.Partition)
		}
	}
	return nil
}

func (p *Plan) readFromBucket(ctx context.Context, partition catalog.Partition) (finding, error) {
	otherModeWroteIt := partition.Descriptor != nil && !p.env.Mode.Wrote(*partition.Descriptor)
	if otherModeWroteIt || p.summaries[partition.Partition].Refusal != nil {
		return finding{}, fmt.Errorf("%s was tiered in the other mode; go back to that, or move it over with `tierd restore`", partition)
	}
	storedOnly, err := p.env.Mode.StoredOnly(ctx, p.env.Admin, p.env.Bucket, partition.Partition)
	if err != nil { // One partition with no leader must not hold up the others.
		return finding{unchecked: err}, nil
	}
	stored, err := catalog.Load(ctx, p.env.Bucket, partition, nil)
	if err != nil {
		return finding{}, err
	}
	if len(stored.Unreadable) > 0 {
		return finding{}, fmt.Errorf("%w; or delete it, to give its records up", stored.Unreadable[0].Damage)
	}
	history := stored.WithDamaged().History
	history.Segments, err = markDamaged(stored, history.Segments, storedOnly)
	if err != nil {
		return finding{}, err
	}
	history.LogStart, err = p.logStart(ctx, partition)
	if err != nil {
		return finding{}, err
	}
	retention, err := p.retention(ctx, partition.Topic)
	if err != nil {
		return finding{}, err
	}
	unexplained := markExpired(history, retention)
	outranked, err := outrankedIn(stored, partition.Partition, unexplained)
	if err != nil {
		return finding{}, err
	}
	adoption := rlmm.Adoption{
		Segments:    history.Segments,
		Outranked:   outranked,
		Unexplained: unexplained,
		Whole:       true,
		LogStart:    history.LogStart,
		EpochStarts: history.EpochStarts,
	}
	return finding{Partition: newPartition(partition.Partition, adoption, history.Missing(storedOnly))}, nil
}

// outrankedIn returns the segments of which another of their family stands, each with the offsets and the size of that one.
// An earlier generation is finished, and so superseded. Any other never finished. What a loss has left is added to unexplained.
func outrankedIn(stored *catalog.Stored, id segment.Partition, unexplained map[segment.UUID]bool) (segments []segment.Metadata, _ error) {
	for _, listed := range stored.Outranked {
		standing := stored.StandingFor(listed)
		if standing == nil {
			return nil, fmt.Errorf("%s has replaced its segment at offset %d, and the replacement has lost its manifest; restore that object, "+
				"or delete all objects of one of the two", id, listed.StartOffset)
		}
		m := standing.Metadata
		m.ID = listed.ID
		if listed.ID.UUID.Generation() >= standing.ID.UUID.Generation() {
			m.State = segment.CopyStarted
		}
		unexplained[m.ID.UUID] = standing.ID.UUID.Has(segment.Lossy) && !listed.ID.UUID.Has(segment.Lossy)
		segments = append(segments, m)
	}
	return segments, nil
}

// markDamaged returns the segments with those damaged ones marked as deleted that sound ones cover. Other damaged ones stay
// finished, as a reader must get an error there, and not skip. It fails on one with offsets that the leader still has:
// that may be a failed copy, and if it were recorded as finished, the leader would drop its own.
func markDamaged(stored *catalog.Stored, segments []segment.Metadata, storedOnly segment.Range) ([]segment.Metadata, error) {
	segments = slices.Clone(segments)
	for i, m := range segments {
		damage := stored.Entries[m.ID.UUID].Damage
		if damage == nil {
			continue
		}
		if stored.History.Covers(m) {
			segments[i].State = segment.DeleteStarted
			segments[i].EventTime = time.Now().UnixMilli()
		} else if m.EndOffset > storedOnly.Last {
			return nil, fmt.Errorf("%w; the leader still has these records, "+
				"so if the object is gone for good, delete this segment's manifest and restart the leader", damage)
		}
	}
	return segments, nil
}

// logStart returns the first offset that has not been deleted.
func (p *Plan) logStart(ctx context.Context, partition catalog.Partition) (int64, error) {
	start := partition.LogStart()
	// A descriptor of an earlier life shows that this one has recorded its log start without knowing these segments.
	isOfEarlierLife := partition.Descriptor != nil && partition.Descriptor.Life != p.env.Metadata.Life()
	if !isOfEarlierLife {
		start = max(start, p.summaries[partition.Partition].LogStart)
	}
	return p.env.Mode.LogStart(ctx, p.env.Admin, partition.Partition, start)
}

// retention returns a topic's limits. Where it inherits one, that is the longest that a few brokers give it.
func (p *Plan) retention(ctx context.Context, topic string) (segment.Retention, error) {
	settings, err := p.env.Admin.TopicSettings(ctx, admin.AnyBroker, topic)
	if err != nil {
		return segment.Retention{}, err
	}
	limits, err := settings[topic].Retention()
	if err != nil {
		return segment.Retention{}, err
	}
	others := admin.OthersRetention(ctx, p.env.Admin, p.env.Cluster, admin.AnyBroker, settings)
	return limits.Longer(others[topic]), nil
}

// markExpired marks the segments before the log start as deleted, in place, as Kafka would count them toward retention.bytes.
// Their grace begins anew. The result is true for those whose deletes the limits do not clearly explain.
func markExpired(h segment.History, limits segment.Retention) (unexplained map[segment.UUID]bool) {
	var keptBytes int64
	for _, m := range h.Segments {
		if m.State == segment.CopyFinished && m.EndOffset >= h.LogStart {
			keptBytes += m.Size
		}
	}
	explainedBySize := limits.Bytes >= 0 && keptBytes >= limits.Bytes
	// Retention by time stops at the first segment that is not old enough, so it explains none after that.
	explainedByAge := limits.Ms >= 0
	now := time.Now().UnixMilli()
	unexplained = map[segment.UUID]bool{}
	for i, m := range h.Segments {
		if m.State != segment.CopyFinished || m.EndOffset >= h.LogStart {
			continue
		}
		h.Segments[i].State = segment.DeleteStarted
		h.Segments[i].EventTime = now
		explainedByAge = explainedByAge && m.MaxTimestamp <= now-limits.Ms
		unexplained[m.ID.UUID] = !explainedBySize && !explainedByAge
	}
	return unexplained
}
