package restore

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/segment"
)

// noBroker is the broker id of the segments that a restore writes.
const noBroker = -1

// A plannedSegment becomes one segment of the new topic.
type plannedSegment struct {
	segment.Range
	// source is the stored segment that it is copied from, or nil for a new filler.
	source *catalog.Entry
	// sourceIsCopy says that source is an earlier attempt's copy, whose original is gone.
	sourceIsCopy bool
	// endPosition is how many bytes of the source's log it keeps at most.
	endPosition  int64
	maxTimestamp int64

	// scannedOpen has the transactions that are open at its end. It is nil unless its batches were read.
	scannedOpen *[]segment.OpenTransaction
	// breaksOff says that a gap or the end of the restored log follows. The transactions in aborts are open there.
	breaksOff bool
	aborts    []segment.OpenTransaction
}

func (s plannedSegment) holdsRecords() bool { return s.source != nil && !s.source.IsFiller() }

// A copyKey is the first half of a copy's id. It is the same in every attempt, so a later one finds the copies of an earlier.
// The second half is random, so that an attempt that wakes late overwrites nothing.
type copyKey [8]byte

func keyOf(id segment.ID) copyKey { return copyKey(id.UUID[:8]) }

func (s plannedSegment) key(to segment.Partition) copyKey {
	if s.sourceIsCopy {
		return keyOf(s.source.ID)
	}
	var source segment.UUID
	if s.source != nil {
		source = s.source.ID.UUID
	}
	sum := sha256.Sum256(fmt.Append(nil, to.TopicID, to.Index, source, s.Range))
	return copyKey(sum[:8])
}

// newCopy returns the metadata of a copy of s, with a new id, and in the new partition's first leader epoch.
func (s plannedSegment) newCopy(to segment.Partition) segment.Metadata {
	m := segment.Metadata{
		ID:           segment.ID{Partition: to},
		StartOffset:  s.First,
		EndOffset:    s.Last,
		MaxTimestamp: s.maxTimestamp,
		EventTime:    time.Now().UnixMilli(),
		BrokerID:     noBroker,
		State:        segment.CopyFinished,
		Size:         segment.BatchHeaderSize, // A filler is one empty batch.
		Epochs:       []segment.Epoch{{Start: s.First}},
	}
	if s.source != nil {
		m.Size = s.source.Size
	}
	key := s.key(to)
	copy(m.ID.UUID[:], key[:])
	_, _ = rand.Read(m.ID.UUID[len(key):]) // It never fails.
	return m
}
