package backup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
)

// cleanUnseen gives a key two values, of which the cleaner takes the first before the backup has fetched it.
func (w *world) cleanUnseen(t *topic) {
	key := fmt.Sprint("key ", t.end)
	t.put(key, "first")
	t.put(key, "second")
	t.clean()
}

// passesOf returns the passes over a topic that have ended, the oldest first.
func (w *world) passesOf(t *topic) (passes []int64) {
	for _, s := range w.stored(t) {
		if s.Has(journal.EndsPass) {
			passes = append(passes, s.Pass)
		}
	}
	slices.Sort(passes)
	return passes
}

func TestAKeyStaysDeletedThoughTheBackupNeverSawItsTombstone(t *testing.T) {
	// Each of these keeps the backup from looking, and returns what ends that. Broker 2 leads the topic.
	outages := map[string]func(*world, *daemon, *topic) func(){
		"fetches fail": func(w *world, _ *daemon, _ *topic) func() {
			w.cluster.fail("Fetch", errInjected)
			return func() { w.cluster.fail("Fetch", nil) }
		},
		"uploads fail": func(w *world, _ *daemon, _ *topic) func() {
			w.store.refuse("Put", "tierd-backup/")
			return func() { w.store.SetHook(nil) }
		},
		"the daemon restarts": func(w *world, d *daemon, _ *topic) func() {
			d.stopBackup()
			return func() { w.startBackup(d) }
		},
		"the leader changes": func(_ *world, d *daemon, users *topic) func() {
			d.stopBackup()
			return func() { users.elect(1) }
		},
	}
	for name, begin := range outages {
		for _, length := range []time.Duration{2 * interval, 3 * segmentAge} {
			t.Run(fmt.Sprint(name, " for ", length), func(t *testing.T) {
				inWorld(t, func(w *world) {
					users := w.cluster.create("users", "compact")
					users.elect(2)
					w.start(1)
					d := w.start(2)
					users.put("ann", "1")
					users.put("bob", "1")
					w.wait(3 * segmentAge)
					before := table{"ann": "1", "bob": "1"}
					w.expect(w.restore(users, newest), before)

					end := begin(w, d, users)
					users.put("ann", "")
					users.put("bob", "2")
					users.put("cy", "1")
					w.wait(length)
					users.clean()
					end()

					// At no moment may a restore mix the two states.
					after := table{"bob": "2", "cy": "1"}
					for range 2 * segmentAge / interval {
						w.wait(interval)
						got := w.restore(users, newest)
						if got["ann"] != "" {
							w.expect(got, before)
						}
					}
					w.expect(w.restore(users, newest), after)
					w.wait(pastGrace)
					w.expect(w.restore(users, newest), after)
				})
			})
		}
	}
}

// The pass reads a key's value, and is so slow that the key is deleted and its tombstone removed before it gets there.
func TestASlowPassDoesNotBringADeletedKeyBack(t *testing.T) {
	inWorld(t, func(w *world) {
		users := w.cluster.create("users", "compact")
		users.put("ann", "1")
		w.cleanUnseen(users)
		users.produce(20)
		w.cluster.change(func() { w.cluster.trickle = 5 * time.Second })
		w.start(1)
		w.wait(40 * time.Second)
		users.put("ann", "")
		users.put("bob", "1")
		w.wait(time.Minute)
		users.clean()
		if passes := w.passesOf(users); passes != nil {
			w.Fatalf("the passes %v have ended before the cleaning", passes)
		}
		w.wait(pastGrace)
		w.expect(w.restore(users, newest), users.table())
	})
}

// The newer pass lacks the value that the key had at the earlier point.
func TestAnEarlierPointIsRestoredFromThePassOfItsTime(t *testing.T) {
	inWorld(t, func(w *world) {
		users := w.cluster.create("users", "compact")
		users.put("ann", "1")
		w.cleanUnseen(users)
		w.start(1)
		w.wait(pastGrace)
		want := users.table()
		earlier := time.Now()
		users.put("ann", "2")
		w.cleanUnseen(users)
		w.wait(grace)
		w.expect(w.restore(users, earlier), want)
		w.expect(w.restore(users, newest), users.table())
		passes := w.passesOf(users)
		w.wait(pastGrace)
		if left := w.passesOf(users); len(passes) != 2 || !slices.Equal(left, passes[1:]) {
			w.Errorf("of the passes %v, %v are left after the grace", passes, left)
		}
		w.expect(w.restore(users, newest), users.table())
	})
}

func TestALogThatTheBackupHasSeenWholeNeedsNoPass(t *testing.T) {
	inWorld(t, func(w *world) {
		users := w.cluster.create("users", "compact")
		w.start(1)
		users.put("ann", "1")
		users.put("ann", "")
		users.put("bob", "1")
		w.wait(3 * segmentAge)
		users.clean()
		w.wait(pastGrace)
		w.expect(w.restore(users, newest), table{"bob": "1"})
		if passes := w.passesOf(users); passes != nil {
			w.Errorf("the log was read again in the passes %v", passes)
		}
	})
}

// The backup sees every value before the cleaner takes it, so only the size of the copy calls for a new pass.
func TestTheCopyOfAKeyThatIsOverwrittenLevelsOff(t *testing.T) {
	inWorld(t, func(w *world) {
		users := w.cluster.create("users", "compact")
		w.start(1)
		// A small backup segment would be read again for the next, and that would show the cleaning.
		const rounds, valueSize = 30, smallSegment
		var peak int64
		for round := range rounds {
			users.put("ann", fmt.Sprint(round, strings.Repeat("x", valueSize)))
			w.wait(2 * segmentAge)
			users.clean()
			var size int64
			for _, s := range w.stored(users) {
				size += s.Size
			}
			peak = max(peak, size)
		}
		if peak > rounds*valueSize/2 {
			w.Errorf("the backup has held %d of the %d bytes that were written", peak, rounds*valueSize)
		}
		if w.restore(users, newest)["ann"] != users.table()["ann"] {
			w.Error("a restore does not give the key's last value")
		}
	})
}
