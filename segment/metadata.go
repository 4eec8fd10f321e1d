package segment

import (
	"errors"
	"fmt"
	"math"
)

// A State is a step that a copy has reached. The numbers are Kafka's.
type State uint8

// The states, in the order that a copy goes through them.
const (
	CopyStarted State = iota
	CopyFinished
	DeleteStarted
	DeleteFinished
)

// Metadata describes a copy, as Kafka's RemoteLogSegmentMetadata does.
type Metadata struct {
	ID ID
	// StartOffset and EndOffset are the first and the last offset of the segment, both included.
	StartOffset int64
	EndOffset   int64
	// MaxTimestamp is the greatest timestamp of the records, in Unix milliseconds.
	MaxTimestamp int64
	// EventTime is when State last changed, in Unix milliseconds.
	EventTime int64
	// Size is that of the log file, in bytes.
	Size int64
	// BrokerID is the broker that last changed State.
	BrokerID int32
	State    State
	// TxnIndexEmpty lets a reader skip the transaction index, so false is always safe.
	TxnIndexEmpty bool
	// Epochs are the segment's leader epochs in rising order. There is at least one.
	Epochs []Epoch
	// Custom is the storage manager's own metadata, or nil if there is none.
	Custom []byte
}

// IsFiller reports whether m only stands for offsets that hold no records. A restore stores such segments.
func (m Metadata) IsFiller() bool { return m.Size == BatchHeaderSize && m.MaxTimestamp < 0 }

// IsRestored reports whether a restore has written m, or the first segment of its family, and not a broker.
func (m Metadata) IsRestored() bool { return m.BrokerID < 0 }

// Validate reports metadata that no broker would write.
func (m Metadata) Validate() error {
	switch {
	case m.StartOffset < 0 || m.EndOffset < m.StartOffset:
		return fmt.Errorf("offsets %d to %d are not a range", m.StartOffset, m.EndOffset)
	case m.Size < 0 || m.Size > math.MaxInt32:
		return fmt.Errorf("size %d is outside Kafka's range for a segment", m.Size)
	case m.State > DeleteFinished:
		return fmt.Errorf("state %d is unknown", m.State)
	case len(m.Epochs) == 0:
		return errors.New("it has no leader epoch")
	}
	for i := 1; i < len(m.Epochs); i++ {
		if m.Epochs[i].Epoch <= m.Epochs[i-1].Epoch {
			return fmt.Errorf("leader epoch %d follows %d", m.Epochs[i].Epoch, m.Epochs[i-1].Epoch)
		}
	}
	return nil
}

// An Index is one of the five small files that go with a segment's log.
type Index uint8

// The indexes, in the order that they are stored.
const (
	OffsetIndex Index = iota
	TimeIndex
	ProducerSnapshot
	LeaderEpochs
	TransactionIndex
)

func (i Index) String() string {
	return [...]string{"offset index", "time index", "producer snapshot", "leader epoch checkpoint", "transaction index"}[i]
}
