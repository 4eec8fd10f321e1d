package backup

import (
	"math"
	"slices"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/segment"
)

// A need is what one restore point takes of a partition.
type need struct {
	offsets   segment.Range
	compacted bool
	// passEnd ends the pass that a compacted log begins with. If it is nil, any pass may be needed.
	passEnd *journal.Stretch
}

// needs are those of all kept points, for one partition.
type needs struct {
	id   segment.Partition
	list []need
}

// needOf returns what a point takes of a partition, and all that follows it.
func needOf(topic *journal.Topic, p journal.Partition, held []journal.Stretch) need {
	n := need{offsets: segment.Range{First: p.Start, Last: math.MaxInt64}, compacted: topic.Compacted}
	if !topic.Compacted {
		return n
	}
	spans := journal.Holdings{Stretches: held}.Log(topic.Want(p, p.Start))
	if passEnd := journal.PassEnd(spans); passEnd != nil && journal.Missing(spans) == 0 {
		n.passEnd = passEnd
		n.offsets.First = passEnd.Last + 1
	}
	return n
}

func (n needs) isCompacted() bool {
	return slices.ContainsFunc(n.list, func(one need) bool { return one.compacted })
}

// neededPart returns the offsets of a stretch outside passes that some point takes. If there are none, First is above Last.
func (n needs) neededPart(s journal.Stretch) segment.Range {
	part := segment.Range{First: math.MaxInt64, Last: -1}
	for _, one := range n.list {
		first := max(s.First, one.offsets.First)
		last := min(s.Last, one.offsets.Last)
		if first <= last && (s.IsWhole() || !one.compacted) {
			part = segment.Range{First: min(part.First, first), Last: max(part.Last, last)}
		}
	}
	return part
}

// needsPass reports whether some point takes a pass, or a later point may. Its end is nil if the pass is unfinished.
func (n needs) needsPass(pass int64, end *journal.Stretch) bool {
	return slices.ContainsFunc(n.list, func(one need) bool {
		switch {
		case !one.compacted:
			return false
		case one.passEnd == nil || one.passEnd.Pass == pass:
			return true
		case one.offsets.Last != math.MaxInt64: // The points after this one have needs of their own.
			return false
		case end == nil:
			return pass > one.passEnd.Pass
		}
		return journal.ComparePasses(*end, *one.passEnd) > 0
	})
}

// holds reports whether one stretch has some offsets of another, with the same records.
func (n needs) holds(holder, s journal.Stretch, offsets segment.Range) bool {
	mayStandIn := holder.IsWhole() || (holder.Pass == 0 && !n.isCompacted())
	return mayStandIn && holder.Epoch == s.Epoch && holder.First <= offsets.First && offsets.Last <= holder.Last
}
