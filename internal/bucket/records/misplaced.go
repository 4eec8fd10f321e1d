package records

import (
	"slices"

	"github.com/tierd/tierd/segment"
)

// A batch's CRC does not cover its offset. So where a block fails its checksum though all its batches are sound, an
// offset is wrong, and that batch may still fit between its neighbours if compaction or an erasure has left room there.

// A placedBatch is a batch with its position in the log.
type placedBatch struct {
	segment.Batch
	position int64
}

// markMisplaced notes the batches, from the window's up to end, whose offset may be what is damaged.
// It notes none if the damage shows in something else.
func (s *salvage) markMisplaced(end int64) {
	if s.isSearching {
		return
	}
	batches, areSound := s.batchesUpTo(end)
	if !areSound {
		return
	}
	var overlaps []int // Each is the index of a batch that does not come after the one before it.
	for i := 1; i < len(batches); i++ {
		if batches[i].FirstOffset <= batches[i-1].LastOffset {
			overlaps = append(overlaps, i)
		}
	}
	for i := 1; i < len(batches)-1; i++ {
		b := batches[i]
		room := segment.Range{First: batches[i-1].LastOffset + 1, Last: batches[i+1].FirstOffset - 1}
		fillsRoom := b.FirstOffset == room.First && b.LastOffset == room.Last
		fitsElsewhere := !fillsRoom && b.LastOffset-b.FirstOffset <= room.Last-room.First
		explainsOverlaps := !slices.ContainsFunc(overlaps, func(at int) bool { return at != i && at != i+1 })
		if fitsElsewhere && explainsOverlaps {
			s.misplaced[b.position] = true
		}
	}
}

// batchesUpTo returns the batches that begin between the window's position and end, or false if one of them is not sound.
// It puts one more before and after them, which only says where their neighbours end and begin.
func (s *salvage) batchesUpTo(end int64) (batches []placedBatch, areSound bool) {
	batches = []placedBatch{{Batch: segment.Batch{LastOffset: s.next - 1}}}
	for at := 0; ; {
		position := s.log.position + int64(at)
		if position == s.log.end {
			return append(batches, placedBatch{Batch: segment.Batch{FirstOffset: s.EndOffset + 1}}), true
		}
		b, err := segment.ParseBatch(s.log.peek(at + segment.BatchHeaderSize)[at:])
		if position >= end {
			return append(batches, placedBatch{Batch: b}), err == nil
		}
		if err != nil || b.Size > maxDoubtedBatch || !s.isSound(b, s.log.peek(at + int(b.Size))[at:]) {
			return nil, false
		}
		batches = append(batches, placedBatch{Batch: b, position: position})
		at += int(b.Size)
	}
}

// isSound checks all of a batch but its offset.
func (s *salvage) isSound(b segment.Batch, data []byte) bool {
	_, err := segment.NewChecker(segment.Metadata{StartOffset: b.FirstOffset, EndOffset: b.LastOffset}, 0).Write(data)
	// The batches of a restored segment have the leader epochs of its source.
	hasKnownEpoch := s.IsRestored() || slices.ContainsFunc(s.Epochs, func(e segment.Epoch) bool { return e.Epoch == b.LeaderEpoch })
	return err == nil && int64(len(data)) == b.Size && hasKnownEpoch
}
