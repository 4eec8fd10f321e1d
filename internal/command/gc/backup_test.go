package gc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A backupWorld has the backup of another cluster's life in its bucket, which was written just now.
type backupWorld struct {
	*world
	t *testing.T
	// other is the metadata topic of that life.
	other *fake.Log
}

var (
	listedTopic = segment.UUID{7, 1}
	// The backup has a segment of forgottenTopic, which its newest point no longer lists.
	forgottenTopic = segment.UUID{7, 2}
)

const objectsOfABackup = 3

func withBackup(t *testing.T, test func(w *backupWorld)) {
	synctest.Test(t, func(t *testing.T) {
		w := &backupWorld{world: newWorld(t, 0), t: t, other: fake.NewClusterLog("other", 1)}
		w.writeBackup(w.other.ID())
		test(w)
	})
}

func (w *backupWorld) writeBackup(life segment.UUID) {
	pieces, err := journal.Split(journal.Cursor{}, fake.ZerosBatch(w.t, "none", 1, 1))
	must(w.t, err)
	segments := &journal.SegmentWriter{Backup: w.bucket.Backup(life), Key: journal.Key{TopicID: forgottenTopic}}
	must(w.t, segments.Add(w.t.Context(), pieces[0]))
	must(w.t, segments.Flush(w.t.Context()))
	w.writeJournal(life, 1)
	w.writePoint(life, time.Now())
}

func (w *backupWorld) writeJournal(life segment.UUID, objects int) {
	for i := range objects {
		w.store.Set(w.bucket.Backup(life).Key(fmt.Sprintf("journal/%013d.1.%d", time.Now().UnixMilli(), i)), []byte("x"))
	}
}

// writePoint returns the key of a point that was taken at some time, by the clock of its writer.
func (w *backupWorld) writePoint(life segment.UUID, at time.Time) string {
	point := journal.Point{Name: journal.PointName{PointID: journal.PointID{}.Next(at)}, Topics: []journal.Topic{{Name: "orders", ID: listedTopic}}}
	must(w.t, journal.WritePoint(w.t.Context(), w.bucket.Backup(life), point))
	return w.bucket.Backup(life).Key(point.Name.String())
}

// runDaemon runs the metadata manager of a life for a while, which leaves its marker and its heartbeat.
func (w *backupWorld) runDaemon(log *fake.Log) {
	running, stop := context.WithTimeout(w.t.Context(), 2*time.Minute)
	defer stop()
	rlmm.New(log, rlmm.Options{BrokerID: 1, Bucket: w.bucket}).Run(running)
}

// beginRestore marks a topic as the source of a restore into this cluster.
func (w *backupWorld) beginRestore(source segment.UUID) {
	must(w.t, w.metadata.SetRestoreLock(w.t.Context(), "restored", []byte("{}")))
	must(w.t, w.metadata.KeepSource(w.t.Context(), "restored", source))
}

// count returns how many objects of a life's backup have names that begin with a prefix.
func (w *backupWorld) count(life segment.UUID, prefix string) (count int) {
	for key := range w.store.Objects() {
		if strings.HasPrefix(key, w.bucket.Backup(life).Key(prefix)) {
			count++
		}
	}
	return count
}

func (w *backupWorld) expectRefusal(c *Collector, life segment.UUID, reason string) {
	w.t.Helper()
	before := w.count(life, "")
	tally, err := c.CollectBackup(w.t.Context(), life)
	if left := w.count(life, ""); err != nil || tally.Garbage || !strings.Contains(tally.Reason, reason) || left != before {
		w.t.Errorf("gc leaves %d of %d objects, and returns %+v, %v; want the reason %q", left, before, tally, err, reason)
	}
}

func (w *backupWorld) expectRemoval(life segment.UUID) {
	w.t.Helper()
	tally, err := w.collector(true).CollectBackup(w.t.Context(), life)
	if left := w.count(life, ""); err != nil || !tally.Garbage || left > 0 {
		w.t.Errorf("gc leaves %d objects, and returns %+v, %v", left, tally, err)
	}
}

func TestOnlyTheNamedBackupGoesAndOnlyWithApply(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.writeBackup(w.log.ID())
		fake.FillTopics(w.t, w.bucket, 1)
		time.Sleep(minSilence)
		before := len(w.store.Objects())
		tally, err := w.collector(false).CollectBackup(w.t.Context(), w.other.ID())
		if left := len(w.store.Objects()); err != nil || !tally.Garbage || tally.Objects != objectsOfABackup || left != before {
			w.t.Errorf("without Apply, gc leaves %d of %d objects, and returns %+v, %v", left, before, tally, err)
		}
		w.expectRemoval(w.other.ID())
		if left := len(w.store.Objects()); left != before-objectsOfABackup {
			w.t.Errorf("gc leaves %d of %d objects", left, before)
		}
	})
}

func TestAnOrdinaryCollectionLeavesEveryBackup(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.runDaemon(w.other)
		time.Sleep(48 * time.Hour)
		c := w.collector(true)
		c.DeadLives = []segment.UUID{w.other.ID()}
		c.NoLife = true
		_, err := c.Collect(w.t.Context())
		if left := w.count(w.other.ID(), ""); err != nil || left != objectsOfABackup {
			w.t.Errorf("gc leaves %d objects, and returns %v", left, err)
		}
	})
}

func TestABackupThatIsStillWrittenToStays(t *testing.T) {
	for name, write := range map[string]func(*backupWorld){
		"a point":          func(w *backupWorld) { w.writePoint(w.other.ID(), time.Now()) },
		"only the journal": func(w *backupWorld) { w.writeJournal(w.other.ID(), 1) },
		"a point by a clock that lags": func(w *backupWorld) {
			w.writePoint(w.other.ID(), time.Now().Add(-24*time.Hour))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withBackup(t, func(w *backupWorld) {
				time.Sleep(48 * time.Hour)
				write(w)
				time.Sleep(minSilence - time.Second)
				w.expectRefusal(w.collector(true), w.other.ID(), "it was written to")
				time.Sleep(time.Second)
				patient := w.collector(true)
				patient.OlderThan = 2 * minSilence
				w.expectRefusal(patient, w.other.ID(), "it was written to")
				w.expectRemoval(w.other.ID())
			})
		})
	}
}

func TestAPointsOwnTimeCountsIfTheStoresClockLags(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.writePoint(w.other.ID(), time.Now().Add(minSilence))
		time.Sleep(minSilence)
		w.expectRefusal(w.collector(true), w.other.ID(), "it was written to")
	})
}

// The backups of both clusters have been off for a while.
func TestOnlyItsOwnClusterRemovesTheBackupOfARunningLife(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.writeBackup(w.log.ID())
		time.Sleep(minSilence)
		w.runDaemon(w.other)
		w.runDaemon(w.log)
		w.expectRefusal(w.collector(true), w.other.ID(), "its cluster was running")
		w.expectRemoval(w.log.ID())
		time.Sleep(minSilence)
		w.expectRemoval(w.other.ID())
	})
}

func TestABackupThatARestoreReadsStays(t *testing.T) {
	for name, source := range map[string]segment.UUID{"a topic of its newest point": listedTopic, "a topic of an earlier point": forgottenTopic} {
		t.Run(name, func(t *testing.T) {
			withBackup(t, func(w *backupWorld) {
				time.Sleep(minSilence)
				w.beginRestore(source)
				w.expectRefusal(w.collector(true), w.other.ID(), restoreSource.reason)
			})
		})
	}
}

func TestARestoreFromElsewhereDoesNotKeepABackup(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		time.Sleep(minSilence)
		w.beginRestore(segment.UUID{9})
		w.expectRemoval(w.other.ID())
	})
}

func TestThePointsGoFirstAndARestoreStopsTheNextRound(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.writeJournal(w.other.ID(), 2*roundSize)
		time.Sleep(minSilence)
		before := w.count(w.other.ID(), "")
		w.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "Delete tierd-backup/") {
				w.beginRestore(listedTopic)
			}
			return do()
		})
		tally, err := w.collector(true).CollectBackup(w.t.Context(), w.other.ID())
		left := w.count(w.other.ID(), "")
		points := w.count(w.other.ID(), "points/")
		if err != nil || tally.Garbage || left != before-roundSize || points > 0 {
			w.t.Errorf("gc leaves %d of %d objects, with %d points, and returns %+v, %v", left, before, points, tally, err)
		}
	})
}

func TestABackupStaysIfARequestBeforeTheDeleteFails(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		time.Sleep(minSilence)
		injected := errors.New("injected")
		for _, failing := range []string{"List tierd-backup/", "Get tierd-backup/", "List tierd-lives/"} {
			w.store.SetHook(func(_ context.Context, call string, do func() error) error {
				if strings.HasPrefix(call, failing) {
					return injected
				}
				return do()
			})
			_, err := w.collector(true).CollectBackup(w.t.Context(), w.other.ID())
			if left := w.count(w.other.ID(), ""); !errors.Is(err, injected) || left != objectsOfABackup {
				w.t.Errorf("when %q fails, gc leaves %d objects, and returns %v", failing, left, err)
			}
		}
	})
}

func TestABackupWhoseNewestPointCannotBeReadStays(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		w.store.Set(w.writePoint(w.other.ID(), time.Now()), []byte("this is no restore point"))
		time.Sleep(minSilence)
		_, err := w.collector(true).CollectBackup(w.t.Context(), w.other.ID())
		if left := w.count(w.other.ID(), ""); !errors.Is(err, segment.ErrCorrupt) || left != objectsOfABackup {
			w.t.Errorf("gc leaves %d objects, and returns %v", left, err)
		}
	})
}

func TestALifeWithNoBackupIsAnError(t *testing.T) {
	withBackup(t, func(w *backupWorld) {
		_, err := w.collector(true).CollectBackup(w.t.Context(), segment.UUID{9})
		if err == nil || !strings.Contains(err.Error(), "holds no backup of the life") {
			w.t.Errorf("gc returns %v", err)
		}
	})
}
