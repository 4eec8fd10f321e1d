package restore

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
)

// The metadata has lost the claim of another attempt, and the records of what the broker has tiered under that claim.
func TestAnAttemptHidesNothingThatABrokerHasTiered(t *testing.T) {
	const never, beforeItLooks, afterItLooks = "never", "before it looks", "after it looks"
	for _, tiers := range []string{never, beforeItLooks, afterItLooks} {
		t.Run(tiers, func(t *testing.T) {
			w := newWorld(t, []int64{0, 3, 0, 0})
			metadata := rlmm.NewClient(fake.NewLog(1), rlmm.Options{})
			must(t, metadata.Load(t.Context()))
			c := w.copier(w.plan(t, 0, unbounded, unbounded))
			segments, err := c.copyAll(t.Context())
			must(t, err)

			tiered := fake.NewSegment(t, 4, 6)
			tiered.ID.Partition = target
			switch tiers {
			case beforeItLooks:
				must(t, tiered.Upload(t.Context(), w.bucket))
			case afterItLooks:
				w.store.SetHook(func(_ context.Context, call string, do func() error) error {
					if !strings.HasPrefix(call, "List") {
						t.Errorf("it began with %s", call)
					}
					w.store.SetHook(nil)
					return errors.Join(do(), tiered.Upload(t.Context(), w.bucket))
				})
			}

			recordErr := c.record(t.Context(), metadata, segments)
			_, served, err := metadata.ServedCopies(t.Context(), target)
			must(t, err)
			if served != (tiers == never) || served == errors.Is(recordErr, errTieredMeanwhile) {
				t.Errorf("served is %v, and the error is %v", served, recordErr)
			}
		})
	}
}
