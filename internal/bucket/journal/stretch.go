// Package journal has the stored format of a cluster's backup, and the rule for which of its records are a partition's log.
//
// A backup has three kinds of object, and none is ever overwritten. A journal object holds what was new in all the
// partitions that one broker leads. A backup segment holds one stretch of one partition. A restore point says
// where each log started and ended. It is complete once the bucket holds all those records: offsets and leader
// epochs decide that, and clocks never do. docs/formats.md describes the bytes and the names.
package journal

import (
	"fmt"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// UnknownEpoch is Kafka's value for a leader epoch that is not known.
const UnknownEpoch = -1

// A Key names a partition.
type Key struct {
	TopicID segment.UUID `json:"topicId"`
	Index   int32        `json:"partition"`
}

// KeyOf returns the key of p.
func KeyOf(p segment.Partition) Key { return Key{TopicID: p.TopicID, Index: p.Index} }

// Flags say what the batches of a stretch are like.
type Flags uint8

// The flags. Their values are part of the stored format.
const (
	// Thinned says that some of the offsets have no record, as after compaction.
	Thinned Flags = 1 << iota
	// Transactional says that some batch belongs to a transaction.
	Transactional
	// Aborts says that some transaction marker aborts its transaction.
	Aborts
	// EndsPass says that the stretch is the last of its pass.
	EndsPass
)

// A Stretch is all that a leader's log had from one offset to another, within one leader epoch.
type Stretch struct {
	segment.Range
	Epoch int32 `json:"epoch"`
	// Previous is the leader epoch of the record before the stretch, or [UnknownEpoch].
	Previous int32 `json:"previousEpoch"`
	// Pass is 0, or names the one reading of a compacted log that the stretch is a part of. Later passes have higher numbers.
	Pass  int64 `json:"pass,omitempty"`
	Flags Flags `json:"flags,omitempty"`
	// Size is that of the batches.
	Size int64 `json:"size"`
	// MinTimestamp and MaxTimestamp are -1 if no batch has a time.
	MinTimestamp int64 `json:"minTimestampMs"`
	MaxTimestamp int64 `json:"maxTimestampMs"`

	// object is nil until the stretch is stored. extent is where it lies in a journal object.
	object *Object
	extent rsm.Extent
}

// Has reports whether s has one of some flags.
func (s Stretch) Has(flags Flags) bool { return s.Flags&flags != 0 }

// Object returns the object that a stored stretch lies in.
func (s Stretch) Object() *Object { return s.object }

// IsWhole reports whether s has every record that was ever written at its offsets. Only such stretches
// may follow each other in a compacted log: another may lack the tombstone of a key that an earlier one has.
func (s Stretch) IsWhole() bool { return s.Pass == 0 && !s.Has(Thinned) }

// isFollowedBy reports whether the two can be one stretch.
func (s Stretch) isFollowedBy(next Stretch) bool {
	return next.First == s.Last+1 && next.Epoch == s.Epoch && next.Pass == s.Pass
}

// extend adds the stretch that follows s, or overlaps its end.
func (s *Stretch) extend(next Stretch) {
	s.Last = max(s.Last, next.Last)
	s.Flags |= next.Flags
	s.Size += next.Size
	s.MaxTimestamp = max(s.MaxTimestamp, next.MaxTimestamp)
	if s.MinTimestamp < 0 || (next.MinTimestamp >= 0 && next.MinTimestamp < s.MinTimestamp) {
		s.MinTimestamp = next.MinTimestamp
	}
}

// A Cursor is a place in a log.
type Cursor struct {
	// Offset is that of the next record.
	Offset int64
	// Epoch is the leader epoch of the record before it, or [UnknownEpoch].
	Epoch int32
}

// A Piece is a stretch that has been fetched, with its batches.
type Piece struct {
	Stretch
	Batches []byte
}

// End returns the place after p.
func (p Piece) End() Cursor { return Cursor{Offset: p.Last + 1, Epoch: p.Epoch} }

// Split returns the whole batches of a fetch from a cursor, as one piece for each leader epoch.
// It checks their CRCs, so that a rotten file gets no fresh checksum. Its errors match [segment.ErrCorrupt].
func Split(from Cursor, fetched []byte) (pieces []Piece, _ error) {
	for len(fetched) >= minBatchSize(fetched) {
		b, err := segment.ParseBatch(fetched)
		if err == nil && b.Size > int64(len(fetched)) {
			break
		}
		if err == nil {
			err = checkBatch(b, fetched[:b.Size], from)
		}
		if err != nil {
			return nil, fmt.Errorf("after offset %d: %w; check this broker's disk, and move leadership to a replica with a sound copy",
				from.Offset, err)
		}
		next := Piece{Stretch: stretchOf(b, fetched[:b.Size], from), Batches: fetched[:b.Size]}
		if last := len(pieces) - 1; last >= 0 && pieces[last].isFollowedBy(next.Stretch) {
			pieces[last].extend(next.Stretch)
			pieces[last].Batches = pieces[last].Batches[:pieces[last].Size]
		} else {
			pieces = append(pieces, next)
		}
		from = next.End()
		fetched = fetched[b.Size:]
	}
	return pieces, nil
}

// minBatchSize returns how many bytes the batch at the start of data has at least, as far as data tells.
func minBatchSize(data []byte) int {
	const messageHeaderSize = 26
	if len(data) > segment.MagicAt && data[segment.MagicAt] < 2 {
		return messageHeaderSize
	}
	return segment.BatchHeaderSize
}

func checkBatch(b segment.Batch, data []byte, from Cursor) error {
	if b.LastOffset < from.Offset {
		return fmt.Errorf("%w: a batch ends at the earlier offset %d", segment.ErrCorrupt, b.LastOffset)
	}
	_, err := segment.NewChecker(segment.Metadata{StartOffset: b.FirstOffset, EndOffset: b.LastOffset}, 0).Write(data)
	return err
}

// stretchOf returns the stretch of one batch, with any empty offsets between the cursor and that batch.
func stretchOf(b segment.Batch, data []byte, from Cursor) Stretch {
	s := Stretch{
		Range: segment.Range{First: min(from.Offset, b.FirstOffset), Last: b.LastOffset},
		Epoch: max(b.LeaderEpoch, 0), Previous: from.Epoch,
		Size: b.Size, MinTimestamp: b.FirstTimestamp, MaxTimestamp: b.MaxTimestamp,
	}
	if b.FirstOffset < from.Offset { // The log starts inside this batch.
		s.Previous = UnknownEpoch
	}
	if batch.RecordCount(data) < s.Last-s.First+1 {
		s.Flags |= Thinned
	}
	if b.Transactional {
		s.Flags |= Transactional
	}
	if b.Control && batch.Aborts(data) {
		s.Flags |= Aborts
	}
	return s
}
