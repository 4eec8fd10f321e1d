package rlmm_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
)

// pause returns once the daemons of these brokers have answered.
func (w *world) pause(brokers ...int32) {
	w.Helper()
	command := w.command()
	must(w, command.Pause(w.ctx()))
	answers, err := command.CallDaemons(w.Context(), rlmm.Call{Brokers: brokers})
	if err != nil || len(answers) < len(brokers) {
		w.Fatalf("the answers are %v: %v", answers, err)
	}
}

func (w *world) topicKeys() []string { return slices.Sorted(maps.Keys(w.store.TopicObjects())) }

func TestNothingStartsFinishesOrIsSweptUnderAPause(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(2)
		expired, replaced, kept, begun := d.copy(0, 0), d.copy(1, 1), d.copy(2, 2), d.segment(3, 3)
		next := w.replace(replaced)
		must(w, errors.Join(d.delete(expired), d.upload(begun)))
		loadedBefore := w.command()
		overtaken := w.command().Replace(w.Context(), w.replacement(kept, w.successor(kept), func() { w.pause(2) }))
		before, since := w.topicKeys(), w.command().PausedSince()
		_, beforeDelete := loadedBefore.BeforeDelete(w.ctx())
		sweeper := w.start(1)
		for what, err := range map[string]error{
			"a copy's start":         d.upload(d.segment(4, 4)),
			"a copy's finish":        d.finish(begun),
			"a replacement's start":  w.command().Replace(w.ctx(), w.replacement(kept, w.successor(kept))),
			"a replacement's finish": overtaken,
			"a delete of objects":    beforeDelete,
			"the lift of a hold":     w.command().LiftHold(w.ctx(), orders.TopicID),
			"a restore":              w.command().KeepSource(w.ctx(), "copy", orders.TopicID),
		} {
			if !errors.Is(err, rlmm.ErrPaused) {
				w.Errorf("%s gave %v", what, err)
			}
		}
		sweeper.restartAfter(time.Minute)
		must(w, w.command().Pause(w.ctx()))
		if after := w.topicKeys(); !slices.Equal(before, after) || !w.command().PausedSince().Equal(since) {
			w.Errorf("the objects %v have become %v, and the pause is of %v", before, after, w.command().PausedSince())
		}
		if found, _, err := d.Find(w.ctx(), orders, 0, 1); err != nil || found.ID != next.ID {
			w.Errorf("a reader finds %s: %v", found.ID, err)
		}

		if hasMoved, err := w.command().Resume(w.ctx()); hasMoved || err != nil {
			w.Errorf("the end of the pause gave %t, %v", hasMoved, err)
		}
		time.Sleep(5 * time.Second)
		again := d.copy(3, 4)
		time.Sleep(time.Minute)
		w.expectOnly(next, kept, again)
	})
}

func TestATopicThatIsDeletedUnderAPauseWaitsForItsEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start(1).copy(0, 1)
		w.pause(1)
		w.log.SetGone(orders.TopicID, true)
		time.Sleep(5 * time.Minute)
		w.expectOnly(s)
		_, err := w.command().Resume(w.ctx())
		must(w, err)
		time.Sleep(5 * time.Minute)
		w.expectSegments(0)
	})
}

// slow makes the calls with that prefix and that suffix take ten seconds.
func slow(prefix, suffix string) fake.Hook {
	return func(_ context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, prefix) && strings.HasSuffix(call, suffix) {
			time.Sleep(10 * time.Second)
		}
		return do()
	}
}

func TestADaemonAnswersOnlyOnceItsSweepHasEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		w.store.SetHook(slow("Delete", ".rsm-manifest"))
		must(w, d.delete(d.copy(0, 1)))
		time.Sleep(3 * time.Second)
		w.expectSegments(1)
		w.pause(1)
		w.expectSegments(0)
	})
}

func TestACallShowsWhoRunsAndWhoSharesTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start(1).copy(0, 1)
		w.elsewhere(nothing).start(2)
		answers, err := w.command().CallDaemons(w.Context(), rlmm.Call{Brokers: []int32{1, 2, 3}, ComparesStores: true})
		if err != nil || len(answers) != 2 || !answers[1].SharesStore || answers[2].SharesStore {
			w.Errorf("the answers are %+v: %v", answers, err)
		}
		w.expectRecords(basics + 2)
	})
}

func TestTheCallOfAKilledCommandIsEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		if _, err := w.command().CallDaemons(w.ctx(), rlmm.Call{Brokers: []int32{1, 2}, ComparesStores: true}); err == nil {
			w.Error("the call has outlasted its command")
		}
		w.expectRecords(basics + 2 + 2)
		if locks, err := d.RestoreLocks(w.ctx()); len(locks) > 0 || err != nil {
			w.Errorf("the call counts as the restore locks %v: %v", locks, err)
		}
		d.restartAfter(10 * time.Minute)
		w.expectRecords(basics + 2)
		for key := range w.store.Objects() {
			if strings.Contains(key, "/call.") {
				w.Errorf("%s is left", key)
			}
		}
	})
}

// The segments are too many for the sample to be sure of meeting the one that is incomplete.
func TestAnIncompleteCopyIsRefused(t *testing.T) {
	for _, suffix := range []string{".log", ".indexes", ".rsm-manifest"} {
		t.Run(suffix, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1)
				all := fake.StoreFillers(w, w.bucket, orders, 0, 59)
				w.importFromBucket()
				w.pause(1)
				d.kill()
				lacking := w.bucket.Name(all[23]) + suffix
				moved := w.elsewhere(func(key string) bool { return key != lacking })
				d = moved.start(1)
				time.Sleep(10 * time.Second)
				_, err := moved.command().Resume(w.ctx())
				if !errors.Is(err, rlmm.ErrOtherStore) || !errors.Is(d.StoreRefusal(), rlmm.ErrOtherStore) || !w.command().IsPaused() {
					w.Errorf("the end of the pause gave %v, and the daemon says %v", err, d.StoreRefusal())
				}

				w.store.Set("other/"+lacking, w.store.Objects()[lacking])
				if hasMoved, err := moved.command().Resume(w.ctx()); !hasMoved || err != nil {
					w.Errorf("with the copy whole, it gave %t, %v", hasMoved, err)
				}
				time.Sleep(time.Minute)
				d.copy(60, 60)
				if err := w.start(2).tries(61, 61); !errors.Is(err, rlmm.ErrOtherStore) {
					w.Errorf("a broker that still has the old place: %v", err)
				}
			})
		})
	}
}

func TestAHoldMovesWithTheBucket(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		w.pause(1)
		moved := w.elsewhere(func(string) bool { return true })
		must(w, w.command().Hold(w.ctx(), orders.TopicID))
		_, err := moved.command().Resume(w.ctx())
		must(w, err)
		if holds, err := rlmm.ReadHolds(w.ctx(), moved.bucket); err != nil || !holds.Has(orders.TopicID) {
			w.Errorf("the copy shows the holds %v: %v", holds, err)
		}
	})
}

func TestADaemonAnswersOnlyOnceItsSettlingHasEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		w.store.SetHook(slow("Put", ".stands"))
		w.replace(d.copy(0, 1))
		time.Sleep(5 * time.Second)
		w.pause(1)
		before := w.topicKeys()
		time.Sleep(time.Minute)
		if after := w.topicKeys(); !slices.Equal(before, after) {
			w.Errorf("under the pause, %d objects have become %d", len(before), len(after))
		}
	})
}

func TestACopyThatLacksWhatAHoldKeepsIsRefused(t *testing.T) {
	for _, lacking := range []string{"/00000000000000000000-", ".stands"} {
		t.Run(lacking, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1)
				expired, old := d.copy(0, 1), d.copy(2, 3)
				must(w, errors.Join(w.command().Hold(w.ctx(), orders.TopicID), d.delete(expired)))
				w.replace(old)
				time.Sleep(time.Minute)
				w.pause(1)
				moved := w.elsewhere(func(key string) bool { return !strings.Contains(key, lacking) })
				if _, err := moved.command().Resume(w.ctx()); !errors.Is(err, rlmm.ErrOtherStore) {
					w.Errorf("the end of the pause gave %v; in the copy, the old segment stands: %t", err, moved.standsInBucket(old))
				}
			})
		})
	}
}
