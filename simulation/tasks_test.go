package simulation

import (
	"maps"
	"slices"
	"time"

	"github.com/tierd/tierd/segment"
)

// This is the model of Kafka's RemoteLogManager. It believes every answer, as the real one does.
// Its methods are called with the world's lock held, which each call of the shim releases.

const allEpochs = -1

// A copyTask is made anew with each leadership.
type copyTask struct {
	startFound, copiedFound bool
	copied                  int64
}

// A term is one pass of a task, which ends when the broker's role changes.
type term struct {
	*localLog
	shim  *shim
	epoch int32
}

func (t term) over() bool {
	return t.shim.ctx.Err() != nil || t.p.epoch != t.epoch || t.p.topic.gone || t.p.replicaOn(t.broker) != t.localLog
}

func (l *localLog) runTasks(shim *shim) {
	t := term{l, shim, l.p.epoch}
	if l.p.leader == nil || shim.ready(l.p.id) != nil || t.over() {
		return
	}
	if l.p.leader != l {
		if highest, ok := t.findHighest(); ok {
			l.highest = max(l.highest, highest)
		}
		return
	}
	t.copy()
	if !t.over() {
		t.expire()
	}
}

func (t term) findHighest() (highest int64, ok bool) {
	epochs, last := slices.Clone(t.epochs), t.last
	for _, e := range slices.Backward(epochs) {
		highest, err := t.shim.highestOffset(t.p.id, e.Epoch)
		// A follower that is truncated meanwhile would mix two logs, which is no fault of the plugin's.
		if err != nil || t.over() || (last != nil && t.last.ancestor(last.offset) != last) {
			return 0, false
		}
		if _, end := t.endOfEpoch(e.Epoch); highest >= 0 {
			return min(highest, end-1), true
		}
	}
	return -1, true
}

// findLogStart raises the log start for good to the first segment that is listed, or to the disk's.
func (t term) findLogStart() bool {
	start := int64(-1)
	for _, e := range slices.Clone(t.epochs) {
		listed, err := t.shim.list(t.p.id, e.Epoch)
		if err != nil || t.over() {
			return false
		}
		if len(listed) > 0 {
			start = listed[0].StartOffset
			break
		}
	}
	if start < 0 {
		start = t.localStart()
	}
	for r := t.last.ancestor(min(start, t.end()) - 1); r != nil && r.offset >= t.start; r = r.previous {
		if t.at(r.offset) != nil { // The listing is true, and begins with a segment that an election has undone. Kafka does not check that.
			r.lower(restorable)
		}
		t.p.denied(r, "was left out of a listing, and the log start has passed it")
	}
	t.raiseStart(min(start, t.end()))
	t.flush()
	return true
}

func (t term) copy() {
	if !t.copyTask.startFound {
		if !t.findLogStart() {
			return
		}
		t.copyTask.startFound = true
	}
	if !t.copyTask.copiedFound {
		highest, ok := t.findHighest()
		if !ok {
			return
		}
		t.copyTask.copied, t.copyTask.copiedFound = highest, true
		t.highest = max(t.highest, highest)
	}
	for _, s := range slices.Clone(t.segments[:len(t.segments)-1]) {
		if s.end() > max(t.copyTask.copied+1, t.start) && !t.copySegment(s) {
			return
		}
	}
}

func (t term) copySegment(s *localSegment) (finished bool) {
	m := segment.Metadata{
		ID: segment.ID{Partition: t.p.id, UUID: t.p.w().newID()}, StartOffset: s.base, EndOffset: s.end() - 1, Size: int64(len(s.bytes())),
		MaxTimestamp: s.maxTimestamp(), BrokerID: t.broker.id, EventTime: time.Now().UnixMilli(), TxnIndexEmpty: true, Epochs: t.epochsIn(s.base, s.end()),
	}
	checkpoint := segment.FormatCheckpoint(t.epochsIn(-1, s.end()))
	if len(m.Epochs) == 0 || t.shim.start(m) != nil || t.over() {
		return false
	}
	files := []string{t.file(s.base, ".log"), t.file(s.base, ".index"), t.file(s.base, ".timeindex"), t.file(s.end(), ".snapshot"), ""}
	if err := t.shim.copy(m, files, checkpoint); err != nil {
		t.delete(m)
		return false
	}
	if t.over() || t.shim.update(m, segment.CopyFinished) != nil || t.over() {
		return false
	}
	t.copyTask.copied, t.highest = m.EndOffset, max(t.highest, m.EndOffset)
	t.entrustBefore(s.end())
	return true
}

func (t term) delete(m segment.Metadata) bool {
	return !t.over() && t.shim.delete(m) == nil
}

func (t term) expire() {
	all, err := t.shim.list(t.p.id, allEpochs)
	if err != nil || len(all) == 0 || t.over() {
		return
	}
	epochs, logStart, limit := withRecords(t.epochs), t.start, t.p.topic.retention()
	var doomed []segment.Metadata
	newStart := logStart
scan:
	for _, e := range epochs {
		listed, err := t.shim.list(t.p.id, e.Epoch)
		if err != nil || t.over() {
			return
		}
		for _, m := range listed {
			switch {
			case slices.ContainsFunc(doomed, func(other segment.Metadata) bool { return other.ID == m.ID }):
			case m.EndOffset < logStart && lastEpoch(m) <= epochs[0].Epoch:
				doomed = append(doomed, m)
			case !t.isInLineage(m, epochs):
			case limit >= 0 && m.MaxTimestamp <= time.Now().UnixMilli()-limit:
				doomed, newStart = append(doomed, m), max(newStart, m.EndOffset+1)
			default:
				break scan
			}
		}
	}
	if newStart > logStart {
		t.lowerBefore(newStart, restorable)
		t.raiseStart(newStart)
		t.flush()
	}
	for _, m := range doomed {
		if !t.delete(m) {
			return
		}
	}
	t.deleteOlderEpochs(all)
}

// deleteOlderEpochs is what the broker logs as "leader-epoch-cache truncation".
func (t term) deleteOlderEpochs(all []segment.Metadata) {
	earliest, older := t.epochs[0].Epoch, map[int32]bool{}
	for _, m := range all {
		if lastEpoch(m) < earliest {
			older[lastEpoch(m)] = true
		}
	}
	for _, epoch := range slices.Sorted(maps.Keys(older)) {
		listed, err := t.shim.list(t.p.id, epoch)
		for _, m := range listed {
			if err != nil || (lastEpoch(m) < earliest && !t.delete(m)) {
				return
			}
		}
	}
}

func lastEpoch(m segment.Metadata) int32 { return m.Epochs[len(m.Epochs)-1].Epoch }

func withRecords(epochs []segment.Epoch) (kept []segment.Epoch) {
	for i, e := range epochs {
		if i+1 == len(epochs) || e.Start < epochs[i+1].Start {
			kept = append(kept, e)
		}
	}
	return kept
}

// isInLineage reports whether the leader's epochs place all of m in its log, as far as they reach back.
func (t term) isInLineage(m segment.Metadata, epochs []segment.Epoch) bool {
	if lastEpoch(m) < epochs[0].Epoch || m.EndOffset >= t.end() {
		return false
	}
	at := max(m.EndOffset, epochs[0].Start)
	return segment.EpochAt(epochs, at) == lastEpoch(m)
}
