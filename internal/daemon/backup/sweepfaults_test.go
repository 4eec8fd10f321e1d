package backup

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
)

// An overdue is a backup of which nothing has been deleted yet. It has garbage of every kind, and old objects
// that only the oldest points within the grace need: records that were deleted since, and a pass that has a successor.
type overdue struct {
	*world
	daemon *daemon
	before map[string][]byte
	// want has the topics' tables at some times within the grace.
	want map[time.Time]map[*topic]table
}

func newOverdue(w *world) *overdue {
	w.store.refuse("Delete", "tierd-backup/")
	orders := w.cluster.create("orders", "delete")
	users := w.cluster.create("users", "compact")
	o := &overdue{world: w, daemon: w.start(1), want: map[time.Time]map[*topic]table{}}
	// change has the records before it deleted from orders, and has users stored in a new pass.
	change := func() {
		orders.deleteBefore(orders.end)
		orders.produce(2)
		w.cleanUnseen(users)
		w.wait(2 * segmentAge)
	}
	note := func() { o.want[time.Now()] = map[*topic]table{orders: orders.table(), users: users.table()} }
	change()
	change()
	w.wait(grace)
	note()
	change()
	orders.produce(1)
	w.wait(settle)
	orders.produce(1)
	w.wait(settle)
	note()
	o.daemon.stopBackup()
	w.store.SetHook(nil)
	o.before = w.objects("")
	return o
}

// checkAndReset fails unless all that the grace promises can be restored, and then puts back what has been deleted.
func (o *overdue) checkAndReset() {
	o.Helper()
	for until, tables := range o.want {
		for t, want := range tables {
			o.expect(o.restore(t, until), want)
		}
	}
	for key, data := range o.before {
		o.store.Set(key, data)
	}
}

func (o *overdue) keys() []string { return slices.Sorted(maps.Keys(o.before)) }

func TestASoundSweepDeletesEveryKindOfGarbage(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		users := w.cluster.topics["users"]
		passes := w.passesOf(users)
		must(w, w.sweep(o.daemon))
		gone := strings.Join(w.goneOf(o.before), " ")
		for _, kind := range []string{"/points/", "/journal/", "/segments/" + w.cluster.topics["orders"].id.TopicID.String()} {
			if !strings.Contains(gone, kind) {
				w.Errorf("nothing in %s is deleted", kind)
			}
		}
		if left := w.passesOf(users); len(passes) != 3 || !slices.Equal(left, passes[1:]) {
			w.Errorf("of the passes %v, %v are left", passes, left)
		}
		o.checkAndReset()
	})
}

func TestASweepWhoseRequestFailsTakesNothingThatIsNeeded(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		for failing := int64(1); ; failing++ {
			var calls atomic.Int64
			w.store.SetHook(func(_ context.Context, _ string, do func() error) error {
				if calls.Add(1) == failing {
					return errInjected
				}
				return do()
			})
			err := w.sweep(o.daemon)
			w.store.SetHook(nil)
			if calls.Load() < failing {
				must(w, err)
				return
			}
			if !errors.Is(err, errInjected) {
				w.Fatalf("request %d has failed, and the sweep returns %v", failing, err)
			}
			o.checkAndReset()
		}
	})
}

func TestASweepWhoseListingsMissObjectsTakesNothingThatIsNeeded(t *testing.T) {
	inFolderOf := func(key, other string) bool { return strings.Split(key, "/")[2] == strings.Split(other, "/")[2] }
	for name, misses := range map[string]func(key, chosen string) bool{
		"one object":            func(key, chosen string) bool { return key == chosen },
		"the start of a folder": func(key, chosen string) bool { return inFolderOf(key, chosen) && key <= chosen },
		"the end of a folder":   func(key, chosen string) bool { return inFolderOf(key, chosen) && key >= chosen },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				o := newOverdue(w)
				for _, chosen := range o.keys() {
					w.store.miss(func(key string) bool { return o.before[key] != nil && misses(key, chosen) })
					_ = w.sweep(o.daemon) // It fails if it misses a point that another names.
					o.checkAndReset()
				}
			})
		})
	}
}

// The survey misses an object, which the sweep's own listings then show.
func TestASweepTakesNothingNeededThatItsSurveyHasMissed(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		for _, chosen := range o.keys() {
			w.store.miss(func(key string) bool { return key == chosen })
			w.store.SetHook(func(_ context.Context, call string, do func() error) error {
				if strings.Contains(call, "/points/") {
					w.store.miss(nil)
				}
				return do()
			})
			must(w, w.sweep(o.daemon))
			o.checkAndReset()
		}
	})
}

// damage changes a bit of an object's footer.
func (w *world) damage(key string) {
	data := bytes.Clone(w.store.Objects()[key])
	data[len(data)-5] ^= 1
	w.store.Set(key, data)
}

func TestNothingGoesWhileAPointThatDecidesCannotBeRead(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		must(w, w.sweep(o.daemon))
		kept := w.points()
		o.checkAndReset()
		for _, name := range []journal.PointName{kept[0], kept[len(kept)-1]} {
			key := w.backup().Key(name.String())
			w.damage(key)
			err := w.sweep(o.daemon)
			if gone := w.goneOf(o.before); err == nil || !strings.Contains(err.Error(), key) || len(gone) > 0 {
				w.Errorf("with %s damaged, the sweep returns %v, and deletes %q", key, err, gone)
			}
			w.store.Set(key, o.before[key])
		}
	})
}

func TestAJournalObjectThatCannotBeReadStays(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		inJournal := w.objects("journal/")
		must(w, w.sweep(o.daemon))
		garbage := w.goneOf(inJournal)
		o.checkAndReset()
		w.damage(garbage[0])
		must(w, w.sweep(o.daemon))
		if gone := w.goneOf(inJournal); !slices.Equal(gone, garbage[1:]) {
			w.Errorf("the sweep deletes %q, want %q", gone, garbage[1:])
		}
	})
}

// The daemon freezes between its listings and its delete, and meanwhile the cluster begins another life.
func TestASweepThatOutlastsItsLifeDeletesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		o := newOverdue(w)
		var hasFrozen atomic.Bool
		w.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.Contains(call, "/points/") && !hasFrozen.Swap(true) {
				w.log.Recreate()
				time.Sleep(time.Minute)
			}
			return do()
		})
		err := w.sweep(o.daemon)
		if gone := w.goneOf(o.before); err == nil || len(gone) > 0 {
			w.Errorf("the sweep returns %v, and deletes %q", err, gone)
		}
	})
}
