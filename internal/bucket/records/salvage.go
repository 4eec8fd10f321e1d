package records

import (
	"context"
	"iter"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// maxDoubtedBatch is the most memory that is taken on the word of a header that may be damaged.
const maxDoubtedBatch = 128 << 20

// A Sink takes a log in order.
type Sink interface {
	// Add is given a whole batch, whose CRC has held. It may change it, and must not keep it.
	Add(b segment.Batch, data []byte) error
	// Lose is given offsets whose records, if they had any, cannot be read.
	Lose(offsets segment.Range) error
}

// Salvage passes all sound batches of a segment to sink, as they are served, and the offsets between them that are lost.
// It reports whether any bytes of the log are damaged or missing.
func Salvage(ctx context.Context, r *rsm.Remains, sink Sink) (isDamaged bool, _ error) {
	pull, stop := iter.Pull2(r.Log(ctx))
	defer stop()
	s := salvage{Remains: r, log: logWindow{pull: pull, end: r.End()}, next: r.StartOffset, misplaced: map[int64]bool{}}
	// hasSkipped says that bytes have been skipped since the last batch.
	var hasSkipped bool
	for s.next <= r.EndOffset && len(s.log.peek(1)) > 0 {
		b, data := s.batch()
		if data == nil && !hasSkipped && s.isAtRestoresCut() {
			return s.log.sawDamage, s.log.err
		}
		if data == nil {
			hasSkipped = true
			isDamaged = true
			s.skip()
			continue
		}
		if hasSkipped && b.FirstOffset > s.next {
			if err := sink.Lose(segment.Range{First: s.next, Last: b.FirstOffset - 1}); err != nil {
				return false, err
			}
		}
		if err := sink.Add(b, data); err != nil {
			return false, err
		}
		hasSkipped = false
		s.isSearching = false
		s.next = b.LastOffset + 1
		s.log.discard(len(data))
	}
	if s.log.err != nil {
		return false, s.log.err
	}
	if lacksItsEnd := s.next <= r.EndOffset && (hasSkipped || s.log.position < r.End()); lacksItsEnd {
		return true, sink.Lose(segment.Range{First: s.next, Last: r.EndOffset})
	}
	return isDamaged || s.log.sawDamage, nil
}

type salvage struct {
	*rsm.Remains
	log logWindow
	// next is the least offset that the next batch may have.
	next int64
	// isSearching says that the window may be inside a batch, where a record's value may look like one.
	isSearching bool
	// misplaced has the positions of the batches whose offsets may be wrong, in the damaged parts up to examinedEnd.
	misplaced   map[int64]bool
	examinedEnd int64
}

// skip moves past a batch that cannot be used: by its own length if another follows there, and otherwise by a search.
func (s *salvage) skip() {
	s.examinedEnd = max(s.examinedEnd, s.log.damagedEnd(1)) // The damage of this part has shown.
	b, err := segment.ParseBatch(s.log.peek(segment.BatchHeaderSize))
	if s.isSearching || err != nil || b.Size > maxDoubtedBatch || !s.hasBoundaryAt(int(b.Size)) {
		s.isSearching = true
		s.log.skipToMagic()
		return
	}
	s.log.discard(int(b.Size))
}

// hasBoundaryAt reports whether the log ends so many bytes ahead, or has the header of a later batch there.
func (s *salvage) hasBoundaryAt(distance int) bool {
	ahead := s.log.peek(distance + segment.BatchHeaderSize)
	if len(ahead) <= distance {
		return len(ahead) == distance
	}
	following, err := segment.ParseBatch(ahead[distance:])
	return err == nil && s.next <= following.FirstOffset && following.LastOffset <= s.EndOffset
}

// batch returns the sound batch at the window's position, or no data. The CRC
// covers neither a batch's offset nor its leader epoch, so those are checked against what lies around it.
func (s *salvage) batch() (segment.Batch, []byte) {
	b, err := segment.ParseBatch(s.log.peek(segment.BatchHeaderSize))
	trust := s.log.trust(segment.MagicAt)
	isDoubted := trust == rsm.Damaged || s.isSearching
	if err != nil || (isDoubted && b.Size > maxDoubtedBatch) {
		return b, nil
	}
	isInSegment := s.next <= b.FirstOffset && b.LastOffset <= s.EndOffset && b.Size <= s.log.end-s.log.position
	if !isInSegment || s.mayBeMisplaced(b, trust) {
		return b, nil
	}
	ahead := s.log.peek(int(b.Size) + segment.BatchHeaderSize)
	if int64(len(ahead)) < b.Size {
		return b, nil
	}
	data := ahead[:b.Size]
	if _, err := segment.NewChecker(s.Metadata, 0).Write(data); err != nil || !s.isPlaced(b, ahead[b.Size:], trust) {
		return b, nil
	}
	if isDoubted || s.IsRestored() {
		b.LeaderEpoch = segment.EpochAt(s.Epochs, b.FirstOffset)
		segment.SetLeaderEpoch(data, b.LeaderEpoch)
	}
	return b, data
}

// mayBeMisplaced reports whether the offset of b, which is at the window's position, may be what has made its block fail.
func (s *salvage) mayBeMisplaced(b segment.Batch, trust rsm.Trust) bool {
	if end := s.log.damagedEnd(int(b.Size)); end > s.examinedEnd {
		s.examinedEnd = end
		s.markMisplaced(end)
	}
	return trust == rsm.Damaged && s.misplaced[s.log.position]
}

// isPlaced reports whether the offsets of b can be believed, given the bytes after it.
func (s *salvage) isPlaced(b segment.Batch, after []byte, trust rsm.Trust) bool {
	if b.FirstOffset == s.next || (trust == rsm.Checked && !s.isSearching) {
		return true
	}
	following, err := segment.ParseBatch(after)
	isLast := len(after) == 0
	switch {
	case trust == rsm.Checked:
		return isLast || (err == nil && following.FirstOffset > b.LastOffset)
	case trust == rsm.Unchecked && !s.isSearching:
		return err != nil || following.FirstOffset > b.LastOffset
	}
	endsSegment := b.LastOffset == s.EndOffset && (err != nil || following.FirstOffset > s.EndOffset)
	return endsSegment || (err == nil && following.FirstOffset == b.LastOffset+1)
}

// isAtRestoresCut reports whether the next batch lies beyond where a restore has cut the log, which only the lost manifest recorded.
func (s *salvage) isAtRestoresCut() bool {
	b, err := segment.ParseBatch(s.log.peek(segment.BatchHeaderSize))
	return s.IsRestored() && s.Manifest == nil && err == nil && b.FirstOffset > s.EndOffset
}
