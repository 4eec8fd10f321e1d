package rlm

import (
	"context"
	"errors"
	"time"

	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/rlmm"
)

const (
	// roundLength is the time after which a round begins no further copy, so that other partitions get theirs.
	roundLength = time.Second
	// segmentsPerCopy is how many segments a plan may look at for each copy that it leads to.
	segmentsPerCopy = 16
)

// A backlog is the copies of a plan that are still to be made.
//
// A plan takes work for each segment of the partition. So in a long log it serves for several rounds, or the
// work for each copy would grow with the log. Only copies rest on an old plan, and never a trim or a delete.
// The manager's next check ends it in any case.
type backlog struct {
	folder logdir.Folder
	state  state
	// copies are indexes into the state's local.
	copies []int
	made   int
	// planErr is the failure of the plan's other work, which stands until the next plan.
	planErr error
}

// outlastsRound reports whether the next round is to go on with b, and make no new plan.
func (b *backlog) outlastsRound() bool {
	if len(b.copies) == 0 {
		return false
	}
	segments := len(b.state.local) + len(b.state.history.Segments)
	return b.made < segments/segmentsPerCopy
}

// copyBacklog makes the copies of one round. A failure ends the backlog.
func (w *worker) copyBacklog(ctx context.Context, led ledPartition, roundStart time.Time) error {
	b := &w.backlog
	for len(b.copies) > 0 {
		if err := w.copy(ctx, led, b.folder, b.state, b.copies[0]); err != nil {
			*b = backlog{}
			if errors.Is(err, rlmm.ErrPaused) {
				return nil
			}
			return err
		}
		b.copies = b.copies[1:]
		b.made++
		if time.Since(roundStart) > roundLength {
			return nil
		}
	}
	b.state = state{} // An idle partition keeps no history.
	return nil
}
