package journal

import (
	"time"

	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/segment"
)

// A Point is a restore point: all that a restore needs to know of a cluster at one moment, but for its records.
type Point struct {
	Version int `json:"version"`
	// Name is that of its object.
	Name PointName `json:"-"`

	ClusterID string `json:"clusterId"`
	// IntervalMs and SegmentMs are the settings of its writer.
	IntervalMs int64 `json:"intervalMs"`
	SegmentMs  int64 `json:"segmentMs"`

	// Topics are sorted by name.
	Topics []Topic `json:"topics"`
	clusterstate.Access
	// Warnings say what could not be read, and so is as in the point before, or is left out.
	Warnings []string `json:"warnings,omitempty"`
	// Lacking has some of the partitions that keep the points after the newest complete one from being complete.
	Lacking []Lack `json:"lacking,omitempty"`
}

// Interval returns backup.interval.ms, as the point's writer had it.
func (p *Point) Interval() time.Duration { return time.Duration(p.IntervalMs) * time.Millisecond }

// A Topic is one as a restore point has it.
type Topic struct {
	Name     string       `json:"name"`
	ID       segment.UUID `json:"id"`
	Replicas int16        `json:"replicas"`
	// Settings are those that the topic sets itself, and its retention and cleanup.policy even if it inherits them.
	Settings  map[string]string `json:"settings"`
	Tiered    bool              `json:"tiered,omitempty"`
	Compacted bool              `json:"compacted,omitempty"`
	// Deleted is set once the topic's deletion is proved. It then stays in the points for the grace, as it last was.
	Deleted time.Time `json:"deleted,omitzero"`
	// Partitions are at their numbers.
	Partitions []Partition             `json:"partitions"`
	Positions  []clusterstate.Position `json:"positions,omitempty"`
}

// IsDeleted reports whether the point only remembers the topic.
func (t *Topic) IsDeleted() bool { return !t.Deleted.IsZero() }

// Partition returns the topic's partition with the given number.
func (t *Topic) Partition(index int) segment.Partition {
	return segment.Partition{TopicID: t.ID, Topic: t.Name, Index: int32(index)}
}

// A Partition has offsets of one log. Stable, Cut and Reach were read in that order, each for all partitions before the next.
type Partition struct {
	Start int64 `json:"start"`
	// Local is the first offset on the leader's disk. Those before it are tiering's to keep, and hold up no point.
	Local int64 `json:"local"`
	// Stable is the last stable offset. No transaction that began before it is open at any later offset here.
	Stable int64 `json:"stable"`
	// End is where the log is restored to, but for the transactions that are kept. It is the Cut, except
	// that a topic with positions ends earlier, and one with schemas at the Reach.
	End int64 `json:"end"`
	// Cut decides the transactions: one is kept if any partition has its commit marker before that partition's Cut.
	Cut int64 `json:"cut"`
	// Reach lies after all records of the transactions that are kept.
	Reach int64 `json:"reach"`

	LeaderEpoch int32 `json:"leaderEpoch"`
	// LastEpoch is the leader epoch of the record before Reach, or [UnknownEpoch] if the leader has no record.
	LastEpoch int32 `json:"lastEpoch"`
	// Unknown says that no leader answered. The offsets are then those of the point before, and the log may go on after them.
	Unknown bool `json:"unknown,omitempty"`
}

// Want returns the log of a partition of t, from an offset up to its Reach.
func (t *Topic) Want(p Partition, from int64) Want {
	last := segment.Epoch{Epoch: p.LastEpoch, Start: p.Reach - 1}
	if p.LastEpoch == UnknownEpoch {
		last = segment.Epoch{Epoch: p.LeaderEpoch, Start: p.Reach}
	}
	return Want{Start: from, Tip: segment.Tip{End: p.Reach, Epochs: []segment.Epoch{last}}, Compacted: t.Compacted, Cut: min(p.End, p.Cut)}
}

// NeedsRecords reports whether a point is complete only with some of the partition's records.
func (p Partition) NeedsRecords() bool { return !p.Unknown && p.Local < p.Reach }

// A Lack is the first offsets of a partition that a point needs, and the bucket does not hold.
type Lack struct {
	Topic string `json:"topic"`
	Key
	segment.Range
}
