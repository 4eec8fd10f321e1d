package rlm

import (
	"slices"
	"time"

	"github.com/tierd/tierd/segment"
)

// A state is what a leader knows of a partition. The history must have been
// read after the rest, or another leader's trim would look like a loss.
type state struct {
	now         time.Time
	policy      policy
	leaderEpoch int32
	// brokerStart is the broker's log start offset, and stable is its last stable offset.
	brokerStart, stable int64
	// epochs are the leader epochs of the broker's log, from brokerStart on.
	epochs []segment.Epoch
	// local are the segments on the broker's disk. The last one is open.
	local   []localSegment
	history *segment.History
	// previousLocal is what local was in the previous round, or nil in the first.
	previousLocal []localSegment
	// expectedStart is the highest log start that this daemon has seen on the broker, or has
	// asked it for. It is nil until a round of this leadership has recorded its plan.
	expectedStart *int64
	// firstUnread is the first offset that a share group has yet to read, or nil if none reads the partition.
	firstUnread *int64
}

// noOffset in a plan means that there is nothing to do.
const noOffset = -1

// A plan is what to do about a state. The metadata is written first, then comes the trim, and then the copies.
type plan struct {
	// holes are on neither the broker nor the bucket, and are not yet recorded as gaps.
	holes []segment.Range
	// dropped is the broker's log start, to be recorded because something other than tierd has moved it. Otherwise it is 0.
	dropped int64
	// epochs are the starts of leader epochs to record, as a trim takes them from the broker.
	epochs []segment.EpochStart
	// logStart is the log start to record, or noOffset.
	logStart int64
	// expired are the stored segments to delete.
	expired []segment.UUID
	// trim is the broker's new log start, or noOffset.
	trim int64
	// copies are the segments to copy, as indexes into the state's local.
	copies []int
}

func (p plan) isEmpty() bool {
	recordsNothing := len(p.holes) == 0 && p.dropped == 0 && len(p.epochs) == 0 && p.logStart == noOffset && len(p.expired) == 0
	return recordsNothing && p.trim == noOffset && len(p.copies) == 0
}

// decide has no side effects, so every rule on what is deleted and trimmed can be tested as a table.
func decide(s state) plan {
	p := plan{logStart: noOffset, trim: noOffset}
	if s.hasLaterLeader() {
		return p
	}
	history := *s.history
	history.LogStart = s.currentLogStart()
	// A copy beyond a hole does not count, and neither does one that an election has undone.
	storedTo := history.StoredTo(s.brokerStart, s.tip(s.stable))
	stored, holes := splitSpans(history.Log(s.tip(storedTo)))

	retainedFrom := s.policy.whole.LogStart(stored, s.localOnlyBytes(storedTo), s.now)
	logStart := max(history.LogStart, retainedFrom)
	beforeBroker := segment.Range{First: logStart, Last: s.brokerStart - 1}
	nothingRetainedIsStored := len(holes) == 1 && holes[0] == beforeBroker
	if nothingRetainedIsStored && s.expiredBeforeCopy(logStart) {
		logStart = s.brokerStart
	} else {
		p.holes = holes
	}

	if logStart != s.history.LogStart {
		p.logStart = logStart
	}
	isUnrecorded := s.brokerStart > max(logStart, history.Dropped)
	if isUnrecorded && s.startMovedByOthers() && !s.brokerRetentionExplainsStart() {
		p.dropped = s.brokerStart
	}
	p.epochs = s.unrecordedEpochs(logStart)
	p.expired = s.expiredSegments(stored, logStart)
	// What has expired leaves the broker too, even if local retention or a share group would keep it.
	trim := max(s.trimPoint(storedTo), logStart)
	trim = min(trim, s.stable)
	if trim > s.brokerStart {
		p.trim = trim
	}
	p.copies = s.segmentsToCopy(max(storedTo, logStart))
	return p
}

func (s state) tip(end int64) segment.Tip { return segment.Tip{End: end, Epochs: s.epochs} }

// splitSpans returns the spans of a log that are stored, and the holes that are not recorded as gaps.
func splitSpans(log []segment.Span) (stored []segment.Span, holes []segment.Range) {
	for _, span := range log {
		if span.Segment != nil {
			stored = append(stored, span)
		} else if !span.Lost {
			holes = append(holes, span.Range)
		}
	}
	return stored, holes
}

// hasLaterLeader reports whether a leader of a later epoch has recorded a log start or a segment.
func (s state) hasLaterLeader() bool {
	return s.history.LogStartEpoch > s.leaderEpoch || slices.ContainsFunc(s.history.Segments, func(m segment.Metadata) bool {
		return m.Epochs[len(m.Epochs)-1].Epoch > s.leaderEpoch
	})
}

// currentLogStart returns the first offset that has not been deleted.
func (s state) currentLogStart() int64 {
	h := s.history
	if h.LogStart < 0 && len(h.Segments) > 0 {
		return min(h.Segments[0].StartOffset, s.brokerStart)
	}
	if h.LogStart < 0 {
		return s.brokerStart // Tiering begins here.
	}
	// A delete cannot reach records that a later leader wrote after an unclean election.
	for _, e := range s.epochs {
		if e.Epoch > h.LogStartEpoch {
			return min(h.LogStart, e.Start)
		}
	}
	return h.LogStart
}

// localOnlyBytes estimates the bytes on the broker's disk from the offset storedTo on.
func (s state) localOnlyBytes(storedTo int64) (total int64) {
	for i, local := range s.local {
		isOpen := i == len(s.local)-1
		if isOpen || local.base >= storedTo {
			total += local.size
			continue
		}
		whole := segment.Range{First: local.base, Last: s.local[i+1].base - 1}
		if whole.Last >= storedTo {
			total += segment.Range{First: storedTo, Last: whole.Last}.ShareOf(whole, local.size)
		}
	}
	return total
}

// expiredBeforeCopy reports whether the records from offset on, which the broker
// has dropped, were never due to be copied: the topic is no longer tiered, or
// was so quiet that its open segment outlived the retention. They are then no loss.
func (s state) expiredBeforeCopy(offset int64) bool {
	if !s.policy.tiered {
		return true
	}
	if len(s.previousLocal) == 0 {
		return false
	}
	wasOpen := s.previousLocal[len(s.previousLocal)-1]
	return wasOpen.base <= offset && s.policy.whole.TooOld(wasOpen.maxTimestamp, s.now)
}

// startMovedByOthers reports whether the broker's log start is surely not where a daemon has trimmed it to.
func (s state) startMovedByOthers() bool {
	if s.expectedStart != nil {
		return s.brokerStart > *s.expectedStart
	}
	// Only this broker's daemon can have trimmed up to a record of this leader epoch, and it trims only where a segment begins.
	return !s.startsWithSegment() && segment.EpochAt(s.epochs, s.brokerStart-1) == s.leaderEpoch
}

func (s state) startsWithSegment() bool {
	return slices.ContainsFunc(s.local, func(local localSegment) bool { return local.base == s.brokerStart })
}

// brokerRetentionExplainsStart reports whether the broker may have moved its log start by itself, by time or by size.
func (s state) brokerRetentionExplainsStart() bool {
	droppedTooEarly := func(local localSegment) bool {
		return local.base < s.brokerStart && !s.policy.whole.TooOld(local.maxTimestamp, s.now)
	}
	byTime := len(s.previousLocal) > 0 && !slices.ContainsFunc(s.previousLocal, droppedTooEarly)
	var remaining int64
	for _, local := range s.local {
		if local.base >= s.brokerStart {
			remaining += local.size
		}
	}
	bySize := s.policy.whole.Reached(remaining)
	return s.startsWithSegment() && (byTime || bySize)
}

// unrecordedEpochs returns the broker's epochs that start after logStart, and that the history lacks.
func (s state) unrecordedEpochs(logStart int64) (starts []segment.EpochStart) {
	for _, e := range segment.StartsOf(s.epochs) {
		if e.Start > logStart && !slices.Contains(s.history.EpochStarts, e) {
			starts = append(starts, e)
		}
	}
	return starts
}

// expiredSegments returns the segments that lie before logStart. It adds those that are too old and
// that the log does not use, because others hold the same offsets, or an election has undone them.
func (s state) expiredSegments(stored []segment.Span, logStart int64) (ids []segment.UUID) {
	inUse := map[*segment.Metadata]bool{}
	for _, span := range stored {
		inUse[span.Segment] = span.Last >= logStart
	}
	for i := range s.history.Segments {
		m := &s.history.Segments[i]
		unusedAndOld := !inUse[m] && s.policy.whole.TooOld(m.MaxTimestamp, s.now)
		if m.EndOffset < logStart || unusedAndOld {
			ids = append(ids, m.ID.UUID)
		}
	}
	return ids
}

// trimPoint returns the end of the last local segment that local retention
// lets go, that is wholly in the bucket, and that every share group has read.
func (s state) trimPoint(storedTo int64) int64 {
	var remaining int64
	for _, local := range s.local {
		remaining += local.size
	}
	point := s.brokerStart
	for i := range len(s.local) - 1 {
		local := s.local[i]
		end := s.local[i+1].base
		remaining -= local.size
		// One record that is dated in the future must not keep its segment, and all after it, on the disk.
		tooOld := s.policy.local.TooOld(min(local.maxTimestamp, local.written), s.now)
		isDue := tooOld || s.policy.local.Reached(remaining)
		isStored := end <= storedTo
		isRead := s.firstUnread == nil || end <= *s.firstUnread
		mayGo := s.policy.tiered && isDue && isStored && isRead
		if end > s.brokerStart && !mayGo {
			break
		}
		point = max(point, end)
	}
	return point
}

// segmentsToCopy returns the indexes of the closed local segments that hold an offset
// at or after from, and none at or after the last stable offset.
func (s state) segmentsToCopy(from int64) (indexes []int) {
	if !s.policy.tiered {
		return nil
	}
	for i := range len(s.local) - 1 {
		end := s.local[i+1].base
		if end > from && end <= s.stable {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
