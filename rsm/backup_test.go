package rsm_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
	"github.com/tierd/tierd/segment"
)

var backupLife = segment.UUID{7}

// lifeFolder is where the backup of backupLife lies.
const lifeFolder = "tierd-backup/BwAAAAAAAAAAAAAAAAAAAA/"

func newBackup(t *testing.T, store rsm.Store, o rsm.Options) rsm.Backup {
	return newBucket(t, store, o).Backup(backupLife)
}

func backupNames(t *testing.T, b rsm.Backup, prefix, after string) (names []string) {
	t.Helper()
	for o, err := range b.List(t.Context(), prefix, after) {
		must(t, err)
		names = append(names, o.Key)
	}
	return names
}

func TestABackupSeesAndDeletesOnlyItsOwnLife(t *testing.T) {
	for kind, store := range map[string]rsm.Store{"bucket": fake.NewStore(), "folder": dirstore.New(t.TempDir())} {
		t.Run(kind, func(t *testing.T) {
			bucket := newBucket(t, store, rsm.Options{Prefix: "p/"})
			own := bucket.Backup(backupLife)
			other := bucket.Backup(segment.UUID{8})
			for _, name := range []string{"a/1", "a/2", "b/x/1", "b/y/1"} {
				must(t, own.PutEmpty(t.Context(), name))
			}
			must(t, other.PutEmpty(t.Context(), "a/1"))
			must(t, store.Put(t.Context(), "p/tierd-backup/notes/1", fake.Body(nil)))

			lives, err := bucket.BackupLives(t.Context())
			if err != nil || !slices.Equal(lives, []segment.UUID{backupLife, {8}}) {
				t.Errorf("the lives are %v: %v", lives, err)
			}
			if got := backupNames(t, own, "a/", "a/1"); !slices.Equal(got, []string{"a/2"}) {
				t.Errorf("after a/1 come %q", got)
			}
			var folders []string
			for folder, err := range own.Folders(t.Context(), "b/") {
				must(t, err)
				folders = append(folders, folder)
			}
			if !slices.Equal(folders, []string{"b/x/", "b/y/"}) {
				t.Errorf("the folders are %q", folders)
			}

			must(t, own.Delete(t.Context(), "a/1", "b/x/1", "never/written"))
			if got := backupNames(t, own, "", ""); !slices.Equal(got, []string{"a/2", "b/y/1"}) {
				t.Errorf("the delete left %q", got)
			}
			if got := backupNames(t, other, "", ""); !slices.Equal(got, []string{"a/1"}) {
				t.Errorf("the other life has %q", got)
			}
		})
	}
}

func TestABackupReportsAFailedRequestWithoutAMaskedPrefix(t *testing.T) {
	store := fake.NewStore()
	store.SetHook(func(context.Context, string, func() error) error { return os.ErrPermission })
	bucket := newBucket(t, store, rsm.Options{Prefix: "hunter2/", MaskPrefix: true})
	b := bucket.Backup(backupLife)
	errs := map[string]error{"List": nil, "Folders": nil}
	for _, err := range b.List(t.Context(), "a/", "") {
		errs["List"] = err
	}
	for _, err := range b.Folders(t.Context(), "a/") {
		errs["Folders"] = err
	}
	_, errs["BackupLives"] = bucket.BackupLives(t.Context())
	_, _, errs["Open"] = b.Open(t.Context(), rsm.Object{Key: "a/1", Size: 100})
	errs["PutDocument"] = b.PutDocument(t.Context(), "a/1", []byte("{}"))
	errs["Delete"] = b.Delete(t.Context(), "a/1")
	for call, err := range errs {
		if !errors.Is(err, os.ErrPermission) || !strings.Contains(err.Error(), "<prefix>/tierd-backup/") {
			t.Errorf("%s: %v", call, err)
		}
	}
}

func TestABackupTakesOnlyTheRateThatSegmentsLeave(t *testing.T) {
	s := fake.NewSegment(t, 0, 209) // It has 10 MiB.
	synctest.Test(t, func(t *testing.T) {
		bucket := newBucket(t, fake.NewStore(), rsm.Options{UploadRate: 1 << 20})
		w, err := bucket.Backup(backupLife).NewFrameWriter(t.Context())
		must(t, err)
		defer w.Close()
		w.Add(s.Log)

		began := time.Now()
		var backupTook time.Duration
		var wg sync.WaitGroup
		wg.Go(func() {
			if err := w.Put(t.Context(), "large", []byte("{}")); err != nil {
				t.Error(err)
			}
			backupTook = time.Since(began)
		})
		time.Sleep(2 * time.Second)
		segmentBegan := time.Now()
		uploadAll(t, bucket, s, 1)
		segmentTook := time.Since(segmentBegan)
		wg.Wait()

		if (segmentTook - 10*time.Second).Abs() > time.Second/4 {
			t.Errorf("beside a backup, a segment of 10 MiB took %v at 1 MiB/s", segmentTook)
		}
		if (backupTook - 20*time.Second).Abs() > time.Second/2 {
			t.Errorf("both together took %v", backupTook)
		}
	})
}

func TestABackupThatWaitsForTheRateCanBeCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := fake.NewStore()
		w, err := newBackup(t, store, rsm.Options{UploadRate: 1 << 20}).NewFrameWriter(t.Context())
		must(t, err)
		defer w.Close()
		w.Add(bytes.Repeat([]byte{1}, 4<<20))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		err = w.Put(ctx, "large", []byte("{}"))
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second || len(store.Objects()) > 0 {
			t.Errorf("after %v there are %d objects: %v", time.Since(began), len(store.Objects()), err)
		}
	})
}

func TestABackupsBuffersHoldUpOnlyItsOwnRecords(t *testing.T) {
	s := fake.NewSegment(t, 0, 3)
	synctest.Test(t, func(t *testing.T) {
		bucket := newBucket(t, fake.NewStore(), rsm.Options{})
		b := bucket.Backup(backupLife)
		take := func() (*rsm.FrameWriter, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return b.NewFrameWriter(ctx)
		}
		var last *rsm.FrameWriter
		for range 3 {
			w, err := take()
			must(t, err)
			defer w.Close()
			last = w
		}
		must(t, s.Upload(t.Context(), bucket))
		must(t, b.PutDocument(t.Context(), "point", []byte("{}")))

		last.Close()
		last.Close()
		w, err := take()
		must(t, err)
		defer w.Close()
		if _, err := take(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a fourth writer did not wait: %v", err)
		}
	})
}
