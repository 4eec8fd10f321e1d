package records

import (
	"bytes"
	"context"
	"iter"
	"slices"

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
	s := salvage{Remains: r, log: logWindow{pull: pull, end: r.End()}, next: r.StartOffset}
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
}

// skip moves past a batch that cannot be used: by its own length if another follows there, and otherwise by a search.
func (s *salvage) skip() {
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
	isInSegment := err == nil && s.next <= b.FirstOffset && b.LastOffset <= s.EndOffset && b.Size <= s.log.end-s.log.position
	if !isInSegment || (isDoubted && b.Size > maxDoubtedBatch) {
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
	return b.LastOffset == s.EndOffset || (err == nil && following.FirstOffset == b.LastOffset+1)
}

// isAtRestoresCut reports whether the next batch lies beyond where a restore has cut the log, which only the lost manifest recorded.
func (s *salvage) isAtRestoresCut() bool {
	b, err := segment.ParseBatch(s.log.peek(segment.BatchHeaderSize))
	return s.IsRestored() && s.Manifest == nil && err == nil && b.FirstOffset > s.EndOffset
}

// A logWindow holds the bytes of a log from a position on, as far as they have been asked for.
type logWindow struct {
	pull func() (rsm.LogPart, error, bool)
	// end is how many bytes of the log belong to the segment.
	end      int64
	position int64
	// unread lies at the end of buffer.
	buffer, unread []byte
	// parts are those that reach into unread.
	parts     []trustedPart
	sawDamage bool
	err       error
}

type trustedPart struct {
	end   int64
	trust rsm.Trust
}

// peek returns the next n bytes, or fewer if the log ends first, or cannot be read. They are valid until the next call.
func (w *logWindow) peek(n int) []byte {
	n = int(min(int64(n), w.end-w.position))
	for len(w.unread) < n && w.err == nil {
		part, err, ok := w.pull()
		w.err = err
		if !ok {
			break
		}
		if len(w.unread) < len(w.buffer) {
			w.buffer = w.buffer[:copy(w.buffer, w.unread)]
		}
		w.buffer = append(w.buffer, part.Data...)
		w.unread = w.buffer
		w.parts = append(w.parts, trustedPart{end: w.position + int64(len(w.unread)), trust: part.Trust})
		w.sawDamage = w.sawDamage || part.Trust == rsm.Damaged
	}
	return w.unread[:min(n, len(w.unread))]
}

func (w *logWindow) discard(n int) {
	w.unread = w.unread[n:]
	w.position += int64(n)
	w.parts = slices.DeleteFunc(w.parts, func(p trustedPart) bool { return p.end <= w.position })
}

// trust returns the least that the next n bytes have.
func (w *logWindow) trust(n int64) (least rsm.Trust) {
	for _, p := range w.parts {
		least = max(least, p.trust)
		if p.end >= w.position+n {
			break
		}
	}
	return least
}

// skipToMagic moves on by a byte at least, to where a batch of the current format could begin.
func (w *logWindow) skipToMagic() {
	const magic, lookAhead = 2, 64 << 10
	ahead := w.peek(lookAhead)
	skipped := len(ahead)
	if rest := ahead[min(len(ahead), segment.MagicAt+1):]; len(rest) > 0 {
		skipped = len(rest)
		if i := bytes.IndexByte(rest, magic); i >= 0 {
			skipped = i + 1
		}
	}
	w.discard(skipped)
}
