package rlmm

import "github.com/tierd/tierd/segment"

// An entry is all that the records say of one copy.
type entry struct {
	uuid         segment.UUID
	start, end   int64 // These are its first and last offsets.
	maxTimestamp int64
	epochs       []segment.Epoch

	// These three come from the furthest of its start, finish and delete records.
	eventTime int64
	custom    []byte
	broker    int32

	size int32
	// starter is the broker that began the copy.
	starter int32
	// steps has the stepBit of each step of which the topic holds a record.
	steps         uint8
	txnIndexEmpty bool
	// abandoned is set by an abandon record that comes before any finish
	// record, or as family.go says. The log's order decides, so a finish that anyone has seen stands.
	abandoned bool
	// superseded says that a later generation of its family has been finished. See family.go.
	superseded bool
	// unexplained is set while there is a record of unexplainedKind.
	unexplained bool
	// finishMayBeLost is set if the copy was open when its partition was claimed anew.
	// The loss that called for that claim may have taken its finish record.
	finishMayBeLost bool
}

func stepBit(step kind) uint8 { return 1 << step }

func (e *entry) has(step kind) bool { return e.steps&stepBit(step) != 0 }

// hasStepAfter goes by the order of start, finish and delete. An abandon record does not count.
func (e *entry) hasStepAfter(step kind) bool {
	for later := step + 1; later <= deleteKind; later++ {
		if e.has(later) {
			return true
		}
	}
	return false
}

// open reports whether the broker that began the copy may still be writing.
func (e *entry) open() bool { return e.has(startKind) && !e.has(finishKind) && !e.abandoned }

// underWay reports whether the copy is open, and not deleted.
func (e *entry) underWay() bool { return e.has(startKind) && e.state() == segment.CopyStarted }

// finished reports whether the copy was ever finished.
func (e *entry) finished() bool { return e.has(finishKind) && !e.abandoned }

// stored reports whether the copy is finished, and not deleted.
func (e *entry) stored() bool { return e.has(startKind) && e.state() == segment.CopyFinished }

// inUnexplainedGrace reports whether the copy's objects stay only because its delete was not explained.
func (e *entry) inUnexplainedGrace() bool {
	return e.unexplained && e.has(startKind) && e.state() == segment.DeleteStarted
}

// hasVoidAbandon reports whether the copy has an abandon record that does not count, as a finish record came before it.
func (e *entry) hasVoidAbandon() bool { return e.has(abandonKind) && !e.abandoned }

func (e *entry) state() segment.State {
	switch {
	case e.abandoned:
		return segment.DeleteFinished
	case e.has(deleteKind) || e.superseded:
		return segment.DeleteStarted
	case e.has(finishKind):
		return segment.CopyFinished
	}
	return segment.CopyStarted
}

func (e *entry) lastEpoch() segment.Epoch { return e.epochs[len(e.epochs)-1] }

// epochRange returns the offsets of epoch in e, which must have that epoch.
func (e *entry) epochRange(epoch int32) (first, last int64) {
	for i, earlier := range e.epochs[:len(e.epochs)-1] {
		if earlier.Epoch == epoch {
			return earlier.Start, e.epochs[i+1].Start - 1
		}
	}
	return e.lastEpoch().Start, e.end
}
