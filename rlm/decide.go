package rlm

import (
	"slices"
	"time"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A policy is a topic's settings. A negative limit is none.
type policy struct {
	tiered                      bool
	localMs, localBytes         int64
	retentionMs, retentionBytes int64
}

// A localSegment is one on the broker's disk. It ends where the next begins.
type localSegment struct {
	base, size   int64
	maxTimestamp int64 // or when it was last written, if its records have none
}

// A state is what a leader knows of a partition. The history must have been
// read after the rest, or another leader's trim would look like a loss.
type state struct {
	now           time.Time
	policy        policy
	leaderEpoch   int32
	start, stable int64           // the broker's log start, and last stable offset
	epochs        []segment.Epoch // of the broker's log, from start on
	local         []localSegment  // the last is open
	history       *rlmm.History
	wasOpen       *localSegment // the open segment at the last look, if there was one
}

// A plan is what to do about a state, in this order.
type plan struct {
	holes    []rlmm.Range   // neither on the broker nor in the bucket, and not yet recorded
	logStart int64          // to record, or -1
	expired  []segment.UUID // to delete
	trim     int64          // the broker's new log start, or -1
	copies   []int          // indexes of local
}

func decide(s state) plan {
	p := plan{logStart: -1, trim: -1}
	if s.deposed() {
		return p
	}
	h := *s.history
	h.LogStart = s.logStart()
	progress := s.progress()
	chain := h.Chain(progress, s.epochAt(max(progress-1, s.start)))
	start := max(h.LogStart, s.expire(chain, progress))
	if p.holes = holes(&h, chain, s.start); len(p.holes) == 1 && p.holes[0] == (rlmm.Range{First: start, Last: s.start - 1}) && s.expiredInPlace(start) {
		p.holes, start = nil, s.start
	}
	if start != s.history.LogStart {
		p.logStart = start
	}
	p.expired = s.garbage(chain, start)
	if trim := min(max(s.trimPoint(progress), start), s.stable); trim > s.start {
		p.trim = trim
	}
	for i := range len(s.local) - 1 {
		if end := s.local[i+1].base; s.policy.tiered && end > max(progress, start) && end <= s.stable {
			p.copies = append(p.copies, i)
		}
	}
	return p
}

// expiredInPlace reports whether the records from offset on, which the broker
// has dropped, were never due to be copied: the topic is no longer tiered, or
// was so quiet that its open segment outlived the retention.
func (s state) expiredInPlace(offset int64) bool {
	return !s.policy.tiered || s.wasOpen != nil && s.wasOpen.base <= offset && s.tooOld(s.wasOpen.maxTimestamp, s.policy.retentionMs)
}

// epochAt takes records from before Kafka had epochs to be of the first.
func (s state) epochAt(offset int64) int32 {
	return max(segment.EpochAt(s.epochs, offset), s.epochs[0].Epoch)
}

// deposed reports whether a later leader has been at work.
func (s state) deposed() bool {
	return s.history.LogStartEpoch > s.leaderEpoch || slices.ContainsFunc(s.history.Segments, func(m segment.Metadata) bool {
		return m.Epochs[len(m.Epochs)-1].Epoch > s.leaderEpoch
	})
}

// logStart returns the first offset that has not been deleted.
func (s state) logStart() int64 {
	h := s.history
	if h.LogStart < 0 && len(h.Segments) > 0 {
		return min(h.Segments[0].StartOffset, s.start)
	} else if h.LogStart < 0 {
		return s.start // tiering begins here
	}
	// A delete cannot reach records that a later leader wrote after an unclean election.
	for _, e := range s.epochs {
		if e.Epoch > h.LogStartEpoch {
			return min(h.LogStart, e.Start)
		}
	}
	return h.LogStart
}

// progress returns the first of the broker's offsets that is in no finished
// copy. A copy beyond a hole does not count, nor one of another history.
func (s state) progress() int64 {
	next := s.start
	for _, m := range s.history.Segments {
		if m.StartOffset > next {
			break
		}
		for i, e := range m.Epochs {
			end := m.EndOffset + 1
			if i+1 < len(m.Epochs) {
				end = m.Epochs[i+1].Start
			}
			switch {
			case next < e.Start || next >= end:
			case next < s.epochs[0].Start && e.Epoch < s.epochs[0].Epoch: // the broker has no epoch to compare
				next = min(end, s.epochs[0].Start)
			case s.epochAt(next) == e.Epoch:
				next = max(next, min(end, s.epochEnd(e.Epoch)))
			}
		}
	}
	return next
}

func (s state) epochEnd(epoch int32) int64 {
	for _, e := range s.epochs {
		if e.Epoch > epoch {
			return min(e.Start, s.stable)
		}
	}
	return s.stable
}

func holes(h *rlmm.History, chain []rlmm.Piece, localStart int64) (found []rlmm.Range) {
	next := h.LogStart
	for _, piece := range append(slices.Clip(chain), rlmm.Piece{Range: rlmm.Range{First: localStart}}) {
		if hole := (rlmm.Range{First: next, Last: min(piece.First, localStart) - 1}); !h.Lost(hole) {
			found = append(found, hole)
		}
		next = piece.Last + 1
	}
	return found
}

func (s state) tooOld(timestamp, limitMs int64) bool {
	return limitMs >= 0 && s.now.UnixMilli()-timestamp > limitMs
}

// share estimates the bytes of part of a segment, so that an overlap counts once.
func share(size, part, whole int64) int64 {
	return int64(float64(size) * (float64(part) / float64(whole)))
}

func sizeOf(p rlmm.Piece) int64 {
	return share(p.Segment.Size, p.Last-p.First+1, p.Segment.EndOffset-p.Segment.StartOffset+1)
}

// expire returns the log start that retention calls for, or -1. As in Kafka,
// size counts both tiers, and a segment goes only if the rest still reach the limit.
func (s state) expire(chain []rlmm.Piece, progress int64) int64 {
	var total int64
	for _, piece := range chain {
		total += sizeOf(piece)
	}
	for i, l := range s.local {
		if l.base >= progress || i == len(s.local)-1 {
			total += l.size
		} else if end := s.local[i+1].base; end > progress {
			total += share(l.size, end-progress, end-l.base)
		}
	}
	start := int64(-1)
	for _, piece := range chain {
		total -= sizeOf(piece)
		if limit := s.policy.retentionBytes; !s.tooOld(piece.Segment.MaxTimestamp, s.policy.retentionMs) && (limit < 0 || total < limit) {
			break
		}
		start = piece.Last + 1
	}
	return start
}

// garbage returns the segments that lie before start, and those past retention
// that the log has no use for: twins, and undone history.
func (s state) garbage(chain []rlmm.Piece, start int64) (ids []segment.UUID) {
	needed := map[*segment.Metadata]bool{}
	for _, piece := range chain {
		needed[piece.Segment] = piece.Last >= start
	}
	for i := range s.history.Segments {
		m := &s.history.Segments[i]
		if m.EndOffset < start || !needed[m] && s.tooOld(m.MaxTimestamp, s.policy.retentionMs) {
			ids = append(ids, m.ID.UUID)
		}
	}
	return ids
}

// trimPoint returns the end of the last local segment that local retention
// lets go, and that is wholly in the bucket.
func (s state) trimPoint(progress int64) int64 {
	var total int64
	for _, l := range s.local {
		total += l.size
	}
	point := s.start
	for i := range len(s.local) - 1 {
		l, end := s.local[i], s.local[i+1].base
		total -= l.size
		due := s.tooOld(l.maxTimestamp, s.policy.localMs) || s.policy.localBytes >= 0 && total >= s.policy.localBytes
		if end > s.start && (!s.policy.tiered || !due || end > progress) {
			break
		}
		point = max(point, end)
	}
	return point
}
