package backup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// withOrders starts the lead daemon, and returns once it has backed up a topic with a few records.
func (w *world) withOrders() (*daemon, *topic) {
	orders := w.cluster.create("orders", "delete")
	d := w.start(1)
	orders.produce(5)
	w.wait(settle)
	return d, orders
}

func TestRecordsMoveFromTheJournalToOneBackupSegment(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		for range 4 {
			orders.produce(1)
			w.wait(segmentAge)
			w.expect(w.restore(orders, newest), orders.table())
		}
		w.wait(3 * segmentAge)
		if inJournal, segments := len(w.objects("journal/")), len(w.objects("segments/")); inJournal != 0 || segments != 1 {
			w.Errorf("the backup has %d journal objects and %d backup segments", inJournal, segments)
		}
		w.wait(pastGrace)
		w.expect(w.restore(orders, newest), orders.table())
	})
}

func TestTheJournalStaysWhileNoBackupSegmentCanBeWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.refuse("Put", "/segments/")
		_, orders := w.withOrders()
		w.wait(pastGrace)
		w.expect(w.restore(orders, newest), orders.table())
	})
}

func TestDeletedRecordsStayForTheGraceAndThenGo(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		w.wait(pastGrace) // The objects are old long before their records are deleted.
		want := orders.table()
		mistake := time.Now()
		orders.deleteBefore(5)
		w.wait(grace)
		w.expect(w.restore(orders, mistake), want)
		w.expect(w.restore(orders, newest), table{})
		w.wait(3 * segmentAge)
		if left := w.stored(orders); len(left) > 0 {
			w.Errorf("the backup still has %v", left)
		}
	})
}

// No record is fetched any more, so no later point is complete. Retention takes all that the complete one has.
func TestTheNewestCompletePointStaysHoweverOldItIs(t *testing.T) {
	for name, meanwhile := range map[string]func(*world, *daemon){
		"with one lead daemon": func(*world, *daemon) {},
		"after a restart": func(w *world, d *daemon) {
			d.stopBackup()
			w.startBackup(d)
		},
		"after a restart whose listing misses all points": func(w *world, d *daemon) {
			d.stopBackup()
			w.store.miss(func(key string) bool { return strings.Contains(key, "/points/") })
			w.startBackup(d)
			w.wait(interval)
			w.store.miss(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d, orders := w.withOrders()
				want := orders.table()
				w.cluster.fail("Fetch", errInjected)
				orders.produce(5)
				orders.deleteBefore(7)
				w.wait(settle)
				incomplete := w.backup().Key(w.points()[0].String())
				w.wait(settle)
				meanwhile(w, d)
				w.wait(2 * pastGrace)
				w.expect(w.restore(orders, newest), want)
				if w.store.Objects()[incomplete] != nil {
					w.Error("an old point that is not complete has stayed too")
				}
			})
		})
	}
}

func TestTheGraceDoesNotRunWhileNoPointIsTaken(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		w.wait(pastGrace)
		want := orders.table()
		mistake := time.Now()
		orders.deleteBefore(5)
		w.wait(2 * segmentAge)
		d.stopBackup()
		w.wait(pastGrace)
		must(w, w.sweep(d))
		w.expect(w.restore(orders, mistake), want)
	})
}

func TestATopicThatTheClusterStopsShowingKeepsItsRecords(t *testing.T) {
	for name, hide := range map[string]func(*world, *topic){
		"an ACL hides it":             func(_ *world, orders *topic) { orders.change(func() { orders.hidden = true }) },
		"its settings cannot be read": func(w *world, _ *topic) { w.cluster.fail("TopicSettings", errInjected) },
		"it has no leader":            func(_ *world, orders *topic) { orders.elect(noLeader) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d, orders := w.withOrders()
				hide(w, orders)
				w.wait(pastGrace)
				d.stopBackup()
				w.startBackup(d)
				w.wait(pastGrace)
				w.expect(w.restore(orders, newest), orders.table())
				point := w.newestPoint()
				if time.Since(point.Name.Complete.Time()) > 2*idleIntervals*interval || !strings.Contains(fmt.Sprint(point.Warnings), "orders") {
					w.Errorf("the newest complete point is of %s, and the warnings are %q", point.Name.Complete.Time(), point.Warnings)
				}
			})
		})
	}
}

// Each denial is shorter than the delay, though together they are much longer.
func TestATopicThatTheBrokersDenyOnlyAtTimesIsNotDeleted(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		orders.change(func() { orders.hidden = true })
		for range 5 {
			w.log.SetGone(orders.id.TopicID, true)
			w.wait(rlmm.DeletionDelay - interval)
			w.log.SetGone(orders.id.TopicID, false)
			w.wait(2 * interval)
		}
		w.expect(w.restore(orders, newest), orders.table())
	})
}

func TestADeletedTopicStaysForTheGraceAndThenGoes(t *testing.T) {
	for name, remove := range map[string]func(*world, *topic){
		"every broker denies it": (*world).deleteTopic,
		"its name has a new id":  func(w *world, _ *topic) { w.cluster.create("orders", "delete").produce(2) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				_, orders := w.withOrders()
				w.wait(pastGrace)
				mistake := time.Now()
				remove(w, orders)
				w.wait(grace)
				w.expect(w.undelete(orders), orders.table())
				w.expect(w.restore(orders, mistake), orders.table())
				w.wait(4 * segmentAge)
				if left, remembered := w.stored(orders), listed(w.newestPoint(), orders); len(left) > 0 || remembered != nil {
					w.Errorf("the backup still has %v, and the point %+v", left, remembered)
				}
			})
		})
	}
}

// beginRestore does to the metadata and the bucket what a restore from a topic does first. The result ends that restore.
func (w *world) beginRestore(d *daemon, source segment.UUID) (end func()) {
	must(w, d.Metadata.SetRestoreLock(w.Context(), "restored", []byte("{}")))
	must(w, d.Metadata.KeepSource(w.Context(), "restored", source))
	return func() {
		must(w, d.Metadata.SetRestoreLock(w.Context(), "restored", nil))
		must(w, d.Metadata.ReleaseSources(w.Context()))
	}
}

func TestNothingGoesWhileARestoreReadsTheBackup(t *testing.T) {
	for name, mistake := range map[string]func(*world, *topic){
		"of deleted records": func(_ *world, orders *topic) { orders.deleteBefore(5) },
		"of a deleted topic": (*world).deleteTopic,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d, orders := w.withOrders()
				mistake(w, orders)
				w.wait(grace - segmentAge)
				end := w.beginRestore(d, orders.id.TopicID)
				before := w.objects("")
				w.wait(2 * pastGrace)
				if gone := w.goneOf(before); len(gone) > 0 {
					w.Fatalf("these were deleted during the restore: %q", gone)
				}
				end()
				w.wait(2 * segmentAge)
				if left := w.stored(orders); len(left) > 0 {
					w.Errorf("after the restore, the backup still has %v", left)
				}
			})
		})
	}
}

func TestARestoreFromAnotherBackupHoldsNothingBack(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		w.beginRestore(d, segment.UUID{9})
		orders.deleteBefore(5)
		w.wait(pastGrace)
		if left := w.stored(orders); len(left) > 0 {
			w.Errorf("the backup still has %v", left)
		}
	})
}

func TestAnotherLifeIsNeverTouched(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		earlier := w.objects("")
		w.log.Recreate()
		w.wait(2 * segmentAge)
		w.expect(w.restore(orders, newest), orders.table())
		orders.deleteBefore(5)
		w.wait(pastGrace)
		if left := w.stored(orders); len(left) > 0 {
			w.Errorf("the present life still has %v", left)
		}
		if gone := w.goneOf(earlier); len(gone) > 0 {
			w.Errorf("the earlier life has lost %q", gone)
		}
	})
}

// The filler writes nothing that the metadata has as finished. So unless the finished segment is sound, the journal has the only copy.
func TestTheJournalGivesWayOnlyToASoundFinishedSegment(t *testing.T) {
	for name, c := range map[string]struct {
		// lost is the suffix of the segment's object that the bucket lacks.
		lost               string
		epoch              int32
		unrecorded, stands bool
		policy             string
	}{
		"recorded and stored":     {stands: true},
		"with no log":             {lost: ".log"},
		"with no indexes":         {lost: ".indexes"},
		"with no manifest":        {lost: ".rsm-manifest"},
		"not recorded":            {unrecorded: true},
		"of another leader epoch": {epoch: 1},
		"of a compacted topic":    {policy: "compact"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.store.refuse("Put", "/segments/")
				d, orders := w.withOrders()
				if c.policy != "" {
					orders.change(func() { orders.settings["cleanup.policy"] = c.policy })
					w.wait(settle)
				}
				s := fake.NewTimedSegment(w, 0, c.epoch, 1, 2, 3, 4, 5)
				s.ID.Partition = orders.id
				must(w, s.Upload(w.Context(), w.bucket))
				s.State = segment.CopyFinished
				if !c.unrecorded {
					must(w, d.Metadata.Adopt(w.Context(), orders.id, rlmm.Adoption{Segments: []segment.Metadata{s.Metadata}}))
				}
				if c.lost != "" {
					w.store.Set(w.bucket.Name(s.Metadata)+c.lost, nil)
				}
				w.wait(pastGrace)
				d.stopBackup()
				must(w, w.sweep(d))
				if left := w.stored(orders); (len(left) == 0) != c.stands {
					w.Errorf("the journal has %v", left)
				}
			})
		})
	}
}

// A backup segment that has only some of a journal object's partitions does not take its place.
func TestAJournalObjectStaysForAnyOfItsPartitions(t *testing.T) {
	inWorld(t, func(w *world) {
		payments := w.cluster.create("payments", "delete")
		payments.produce(3)
		_, orders := w.withOrders()
		if count := len(w.objects("journal/")); count != 1 {
			w.Fatalf("the two topics are in %d journal objects", count)
		}
		payments.elect(noLeader)
		w.wait(pastGrace)
		segments, err := journal.ListSegments(w.Context(), w.backup(), journal.KeyOf(orders.id))
		if len(segments) == 0 {
			w.Fatalf("orders has no backup segment: %v", err)
		}
		w.expect(w.restore(payments, newest), payments.table())
	})
}

func TestTheBackupLevelsOffUnderSteadyLoad(t *testing.T) {
	inWorld(t, func(w *world) {
		orders := w.cluster.create("orders", "delete")
		w.start(1)
		const perInterval, retained = 3, 60
		// peak returns the most bytes and objects that the backup has over some time.
		peak := func() (bytes, objects int) {
			for range 2 * pastGrace / interval {
				orders.produce(perInterval)
				orders.deleteBefore(orders.end - retained)
				w.wait(interval)
				all := w.objects("")
				size := 0
				for _, data := range all {
					size += len(data)
				}
				bytes = max(bytes, size)
				objects = max(objects, len(all))
			}
			return bytes, objects
		}
		var sizes, counts []int
		for range 3 {
			bytes, objects := peak()
			sizes = append(sizes, bytes)
			counts = append(counts, objects)
		}
		if slices.Max(sizes) > sizes[0]*11/10 || slices.Max(counts) > counts[0]*11/10 {
			w.Errorf("the backup grows: it peaks at %v bytes, and %v objects", sizes, counts)
		}
		w.wait(settle)
		w.expect(w.restore(orders, newest), orders.table())
	})
}
