package rlm

import (
	"context"

	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// Most partitions have nothing to do in most rounds. So the manager asks for the offsets of all at once, and a worker
// first looks whether they leave it idle. They may be old by then, so nothing is ever done because of them.

// brokerOffsets are a partition's log start and last stable offset on the broker.
type brokerOffsets struct{ start, stable int64 }

// An assignment asks a worker for a round.
type assignment struct {
	led ledPartition
	// offsets are nil if the broker has not told them, and answered is a moment after it has.
	offsets  *brokerOffsets
	answered rlmm.Moment
}

// assignments asks for the offsets of all partitions, and returns an assignment for each.
func (m *manager) assignments(ctx context.Context, partitions []ledPartition) []assignment {
	ids := make([]segment.Partition, len(partitions))
	for i, led := range partitions {
		ids[i] = led.Partition
	}
	offsets := m.broker.allOffsets(ctx, ids)
	answered := rlmm.Now()
	all := make([]assignment, len(partitions))
	for i, led := range partitions {
		all[i] = assignment{led: led, offsets: offsets[i], answered: answered}
	}
	return all
}

// skipIfIdle reports whether a round would do nothing, and then stands in for it. If unsure, it leaves all to the round.
func (w *worker) skipIfIdle(ctx context.Context, a assignment) bool {
	isWatching := !w.holeSince.IsZero() || !w.droppedSince.IsZero()
	startIsKnown := a.offsets != nil && w.expectedStart != nil && a.offsets.start == *w.expectedStart
	if isWatching || !startIsKnown {
		return false
	}
	s, err := w.assignedState(ctx, a)
	if err != nil || len(s.local) == 0 || len(s.previousLocal) == 0 {
		return false
	}
	// The files are newer than the offsets, and these two show a change that the offsets do not have yet.
	hasDropped := s.local[0].base != s.previousLocal[0].base
	hasRolled := s.local[len(s.local)-1].base > s.stable
	if hasDropped || hasRolled || w.mustRecheckClaim(s) || !decide(s).isEmpty() {
		return false
	}
	w.previousLocal = s.local
	return true
}

// assignedState is readState with the assignment's offsets. It changes nothing in the worker.
func (w *worker) assignedState(ctx context.Context, a assignment) (s state, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	folder, err := logdir.Find(w.LogDirs, a.led.Partition)
	if err != nil {
		return s, err
	}
	s = w.newState(a.led)
	s.brokerStart = a.offsets.start
	s.stable = a.offsets.stable
	s.epochs, err = folder.Epochs()
	if err != nil {
		return s, err
	}
	if err := s.checkLeaderEpoch(); err != nil {
		return s, err
	}
	s.local, err = listLocal(folder, w.previousLocal)
	if err != nil {
		return s, err
	}
	s.history, err = w.Metadata.HistorySince(ctx, a.led.Partition, a.answered)
	return s, err
}
