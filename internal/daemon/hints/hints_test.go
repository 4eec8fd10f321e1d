package hints

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A daemon is a running Writer. A hook on store sees only its requests.
type daemon struct {
	*Writer
	store    *fake.Store
	refused  atomic.Bool
	failures atomic.Int32
	stop     func()
}

func start(t *testing.T, shared *fake.Store) *daemon {
	d := &daemon{store: shared.Through(nil)}
	report := func(_ string, err error) {
		if err != nil {
			d.failures.Add(1)
		}
	}
	d.Writer = New(Options{Bucket: bucketOn(t, d.store), MayWrite: func() bool { return !d.refused.Load() }, Report: report})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { d.Run(ctx) })
	d.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(d.stop)
	return d
}

func bucketOn(t *testing.T, store *fake.Store) *rsm.Bucket {
	bucket, err := rsm.New(store, rsm.Options{})
	must(t, err)
	return bucket
}

func hintKeys(store *fake.Store) []string {
	keys := slices.Sorted(maps.Keys(store.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, "tierd-") })
}

func indexed(t *testing.T, store *fake.Store, p segment.Partition) int {
	entries, err := bucketOn(t, store).ReadIndexPage(t.Context(), rsm.IndexPage{Partition: p})
	must(t, err)
	return len(entries)
}

func listedChanges(t *testing.T, store *fake.Store, d *daemon) []rsm.Change {
	changes, err := bucketOn(t, store).ReadChanges(t.Context(), d.changes.id)
	must(t, err)
	return changes
}

func TestCopiesShareTheUpdatesOfTheirIndex(t *testing.T) {
	for _, earlier := range []int64{20, 200} {
		synctest.Test(t, func(t *testing.T) {
			store := fake.NewStore()
			fake.StoreFillers(t, bucketOn(t, store), fake.Partition, 0, earlier-2)
			d := start(t, store)
			fake.StoreFillers(t, d.Bucket, fake.Partition, earlier-1, earlier-1)
			time.Sleep(2 * indexInterval)

			calls := d.store.Record()
			for offset := earlier; offset < earlier+2*copiesPerUpdate; offset++ {
				fake.StoreFillers(t, d.Bucket, fake.Partition, offset, offset)
				time.Sleep(2 * indexInterval)
				if lacking := int(offset) + 1 - indexed(t, store, fake.Partition); lacking >= copiesPerUpdate {
					t.Fatalf("the index lacks %d of %d segments", lacking, offset+1)
				}
			}
			got := calls.Take()
			if got.Count("Put tierd-index/") != 2 || got.Count("Get") != 2*(1+copiesPerUpdate) || got.Count("List") != 4 {
				t.Errorf("after %d segments, two batches took %q", earlier, got)
			}
		})
	}
}

func TestANewLeaderBuildsOnlyTheIndexesThatLag(t *testing.T) {
	for _, count := range []int{4, 40} {
		synctest.Test(t, func(t *testing.T) {
			store := fake.NewStore()
			bucket := bucketOn(t, store)
			copies, led := map[segment.Partition][]segment.Metadata{}, map[segment.Partition]int{}
			copySome := func(p segment.Partition, n int) {
				for _, m := range fake.StoreFillers(t, bucket, p, int64(led[p]), int64(led[p]+n-1)) {
					m.EventTime = time.Now().UnixMilli()
					copies[p] = append(copies[p], m)
				}
				led[p] += n
			}
			unindexed, lagging, nearlyWhole := fake.TopicPartition(0), fake.TopicPartition(1), fake.TopicPartition(2)
			for i := range count {
				p := fake.TopicPartition(i)
				copySome(p, copiesPerUpdate)
				if p != unindexed {
					must(t, bucket.UpdateIndex(t.Context(), p, 0))
				}
			}
			time.Sleep(time.Minute)
			copySome(lagging, copiesPerUpdate)
			copySome(nearlyWhole, copiesPerUpdate-1)

			d := start(t, store)
			calls := d.store.Record()
			for range 6 {
				d.Lead(led, func(p segment.Partition) ([]segment.Metadata, error) { return copies[p], nil })
				time.Sleep(10 * time.Second)
			}
			got := calls.Take()
			isWhole := indexed(t, store, unindexed) == led[unindexed] && indexed(t, store, lagging) == led[lagging]
			if !isWhole || got.Count("Put") != 2 || got.Count("List") > 8 {
				t.Errorf("a start with %d partitions took %q", count, got)
			}
		})
	}
}

func TestHintsVanishAndAnIdleDaemonWritesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := fake.NewStore()
		stopped := start(t, store)
		fake.StoreFillers(t, stopped.Bucket, fake.TopicPartition(0), 0, 0)
		stopped.stop()
		if got := listedChanges(t, store, stopped); len(got) != 1 {
			t.Errorf("a daemon that stopped at once has left %+v", got)
		}

		d := start(t, store)
		synctest.Wait() // Here and below, a round at the same instant would see only some of the changes.
		sibling := fake.Partition
		sibling.Index++
		fake.StoreFillers(t, d.Bucket, sibling, 0, 0)
		all := fake.StoreFillers(t, d.Bucket, fake.Partition, 0, 9)
		time.Sleep(time.Minute)
		synctest.Wait()
		if got := hintKeys(store); len(got) != 3 {
			t.Errorf("want two change lists and a page, got %q", got)
		}
		must(t, d.Bucket.Delete(t.Context(), all...))
		time.Sleep(rsm.ChangeRetention + time.Second)
		if got := listedChanges(t, store, d); got != nil {
			t.Errorf("old changes are still listed: %+v", got)
		}
		time.Sleep(firstTidyDelay + tidyInterval)
		if got := hintKeys(store); len(got) != 0 {
			t.Errorf("left are %q", got)
		}

		calls := d.store.Record()
		time.Sleep(tidyInterval)
		if got := calls.Take(); len(got) > 2 || got.Count("List") != len(got) {
			t.Errorf("six idle hours took %q", got)
		}
	})
}

func TestHintsOutlastAFailingStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := fake.NewStore()
		d := start(t, store)
		d.refused.Store(true)
		fake.StoreFillers(t, d.Bucket, fake.Partition, 0, 9)
		time.Sleep(time.Minute)
		if got := hintKeys(store); len(got) != 0 {
			t.Errorf("a store that is not the cluster's got %q", got)
		}

		d.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "Put tierd-") {
				return errors.New("the store is down")
			}
			return do()
		})
		d.refused.Store(false)
		fake.StoreFillers(t, d.Bucket, fake.Partition, 10, 10)
		time.Sleep(2 * rsm.ChangeRetention)
		d.store.SetHook(nil)
		time.Sleep(indexRetryPause)
		synctest.Wait()
		got := listedChanges(t, store, d)
		hasAll := len(got) == 1 && got[0].Kind == rsm.SegmentsAdded && got[0].Starts == segment.Range{First: 0, Last: 10}
		if !hasAll || indexed(t, store, fake.Partition) != 11 || d.failures.Load() == 0 {
			t.Errorf("got %+v, %d entries, and %d failures", got, indexed(t, store, fake.Partition), d.failures.Load())
		}
	})
}
