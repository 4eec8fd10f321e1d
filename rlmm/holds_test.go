package rlmm_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// holdHider is a store whose listings lack the hold objects.
type holdHider struct{ rsm.Store }

func (s holdHider) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for o, err := range s.Store.List(ctx, prefix, after) {
			if !strings.Contains(o.Key, "-holds/") && !yield(o, err) {
				return
			}
		}
	}
}

func (w *world) hidingHolds() *world {
	hiding := *w
	var err error
	hiding.bucket, err = rsm.New(holdHider{w.store}, rsm.Options{})
	must(w, err)
	return &hiding
}

func TestAHoldKeepsEveryObject(t *testing.T) {
	// Each makes garbage of s, and returns the segments that stand afterwards.
	threats := map[string]func(d *daemon, s fake.Segment) []fake.Segment{
		"retention":       func(d *daemon, s fake.Segment) []fake.Segment { must(d.w, d.delete(s)); return nil },
		"a deleted topic": func(d *daemon, _ fake.Segment) []fake.Segment { d.w.log.SetGone(orders.TopicID, true); return nil },
		"a replacement":   func(d *daemon, s fake.Segment) []fake.Segment { return []fake.Segment{d.w.replace(s)} },
	}
	// Each takes one of the hold's two records away, and returns the world as the sweeper sees it.
	faults := map[string]func(w *world) *world{
		"no fault":                    func(w *world) *world { return w },
		"a store that hides the hold": (*world).hidingHolds,
		"a lost tail":                 func(w *world) *world { w.log.CutTail(1); return w },
		"lost metadata": func(w *world) *world {
			w.log.Recreate()
			binder := w.start(3)
			w.importFromBucket()
			binder.kill()
			return w
		},
	}
	for threatName, threat := range threats {
		for faultName, fault := range faults {
			t.Run(threatName+" and "+faultName, func(t *testing.T) {
				inWorld(t, func(w *world) {
					d := w.start(1)
					s := d.copy(0, 1)
					d.kill()
					must(w, w.command().Hold(w.ctx(), orders.TopicID))
					d = fault(w).start(1)
					standing := threat(d, s)
					time.Sleep(5 * time.Minute)
					d = d.restartAfter(365 * 24 * time.Hour)
					w.expectOnly(append(standing, s)...)
					if holds, err := d.Holds(w.ctx()); err != nil || !holds.Has(orders.TopicID) {
						w.Errorf("the holds are %v: %v", holds, err)
					}
					if deleted, failed, err := d.Garbage(); deleted+failed > 0 || err != nil {
						w.Errorf("%d bytes count as overdue: %v", deleted+failed, err)
					}
					must(w, w.command().LiftHold(w.ctx(), orders.TopicID))
					time.Sleep(time.Minute)
					w.expectOnly(standing...)
				})
			})
		}
	}
}

func TestAHoldIsForOneTopicAndForEveryCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		d, other := w.start(1), *w
		free, held := d.copy(0, 1), d.copy(2, 3)
		other.log = fake.NewClusterLog("other", 1)
		other.start(1)
		must(w, other.command().Hold(w.ctx(), segment.UUID{9}))
		must(w, d.delete(free))
		time.Sleep(time.Minute)
		must(w, other.command().Hold(w.ctx(), orders.TopicID))
		must(w, other.command().LiftHold(w.ctx(), segment.UUID{9}))
		must(w, d.delete(held))
		time.Sleep(time.Minute)
		w.expectOnly(held)
	})
}

func TestAHoldThatTheStoreHasNotTakenHoldsAndSaysSo(t *testing.T) {
	for name, view := range map[string]func(*world) *world{
		"it refuses the object": func(w *world) *world { return w.through(nil, failing("Put", errInjected)) },
		"it does not list it":   (*world).hidingHolds,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.hidingHolds().start(1)
				s := d.copy(0, 1)
				placed := time.Now()
				if err := view(w).command().Hold(w.ctx(), orders.TopicID); err == nil || !strings.Contains(err.Error(), "run this again") {
					w.Errorf("the hold gave %v", err)
				}
				must(w, d.delete(s))
				time.Sleep(time.Minute)
				w.expectOnly(s)
				must(w, w.command().Hold(w.ctx(), orders.TopicID))
				if holds, err := rlmm.ReadHolds(w.ctx(), w.bucket); err != nil || len(holds) != 1 || !holds[orders.TopicID].Equal(placed) {
					w.Errorf("the bucket shows %v, want a hold since %v: %v", holds, placed, err)
				}
			})
		})
	}
}

func TestALiftThatFailsLeavesTheHold(t *testing.T) {
	for name, view := range map[string]func(*world) *world{
		"in the store":    func(w *world) *world { return w.through(nil, failing("Delete", errInjected)) },
		"in the metadata": func(w *world) *world { return w.through(failing("Append", errInjected), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1)
				s := d.copy(0, 1)
				must(w, errors.Join(w.command().Hold(w.ctx(), orders.TopicID), d.delete(s)))
				if err := view(w).command().LiftHold(w.ctx(), orders.TopicID); !errors.Is(err, errInjected) {
					w.Errorf("the lift gave %v", err)
				}
				time.Sleep(time.Minute)
				w.expectOnly(s)
			})
		})
	}
}
