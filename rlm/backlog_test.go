package rlm

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/segment"
)

func TestAPlanOfALongLogServesForSeveralRounds(t *testing.T) {
	inRig(t, func(r *rig) {
		// Each copy fills a round. Each new plan shows by its trim, which follows the copies.
		plans := map[int64]bool{}
		r.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasSuffix(call, "manifest") && strings.HasPrefix(call, "Put") {
				time.Sleep(roundLength + time.Millisecond)
				r.locked(func() { plans[r.starts[0]] = true })
			}
			return do()
		})
		const segments = 4 * segmentsPerCopy
		r.lead(0, segments, eager)
		time.Sleep(3 * time.Minute)
		r.expect(segments, segments)
		if len(plans) < 2 || len(plans) > segmentsPerCopy+1 {
			r.Errorf("%d copies took %d plans", segments, len(plans))
		}
	})
}

func TestTheNumberOfPlansDoesNotGrowWithTheBacklog(t *testing.T) {
	for _, segments := range []int{400, 4000} {
		plans := 0
		for left := segments; left > 0; plans++ {
			stored := &segment.History{Segments: make([]segment.Metadata, segments-left)}
			b := backlog{state: state{local: make([]localSegment, left), history: stored}, copies: make([]int, left)}
			for b.made == 0 || b.outlastsRound() { // A round makes one copy.
				b.copies = b.copies[1:]
				b.made++
			}
			left = len(b.copies)
		}
		if plans != segmentsPerCopy {
			t.Errorf("%d segments take %d plans", segments, plans)
		}
	}
}
