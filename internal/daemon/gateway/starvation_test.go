package gateway

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
)

// awaitLargeBatch reads partition 4 beside a live one, whose batches have liveSize bytes.
// At most three fetches may be held up: one in which the live partition comes first, one that finds the batch, and one that brings it.
func (r *rig) awaitLargeBatch(liveSize int) {
	c := r.newConsumer(r.connectTo(newSessionBroker(100_000, liveSize)), map[int32]int64{3: 20, 4: 0})
	heldUp := 0
	for began := time.Now(); c.positions[4] == 0; {
		pollBegan := time.Now()
		c.poll()
		if time.Since(pollBegan) > 2*slowReadTimeout {
			heldUp++
		}
		if time.Since(began) > 2*r.ReadTimeout || heldUp > 3 {
			r.Fatalf("after %v and %d slow fetches it is at %v", time.Since(began), heldUp, c.positions)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestACrowdStarvesNoLargeBatchBesideALivePartition(t *testing.T) {
	for _, liveSize := range []int{100, 2 * smallReply} {
		inRig(t, func(r *rig) {
			const readers = 6
			r.memory = newBudget(readers * oneReadMemory)
			r.add(4, fake.SegmentOfBatches(r.T, 0, 0, 6<<20))
			ctx, stop := context.WithCancel(r.Context())
			var crowd sync.WaitGroup
			defer crowd.Wait()
			defer stop()
			for i := range 2 * readers {
				crowd.Go(func() {
					time.Sleep(time.Duration(i) * 333 * time.Millisecond)
					for ctx.Err() == nil {
						release, _ := r.reserveOldRead(ctx, oneReadMemory)
						time.Sleep(2 * time.Second)
						release()
					}
				})
			}
			time.Sleep(5 * time.Second)
			r.awaitLargeBatch(liveSize)
		})
	}
}

// addUncachedBatch gives partition 4 a batch that the cache cannot hold. Each GET then calls delay.
func (r *rig) addUncachedBatch(delay func(context.Context)) {
	cache, err := chunkcache.Open(chunkcache.Options{Limit: 8 << 20})
	must(r.T, err)
	reader := fetch.New(r.bucket, cache, fetch.Options{IndexMemory: 1 << 20})
	r.Reader = reader
	r.Cleanup(func() {
		reader.Close()
		_ = cache.Close()
	})
	r.add(4, fake.SegmentOfBatches(r.T, 0, 0, 17<<20))
	r.store.SetHook(func(ctx context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, "Get") {
			delay(ctx)
		}
		return do()
	})
}

func TestABatchThatIsLargerThanTheCacheComesBesideALivePartition(t *testing.T) {
	inRig(t, func(r *rig) {
		r.addUncachedBatch(func(context.Context) { time.Sleep(150 * time.Millisecond) })
		r.awaitLargeBatch(100)
	})
}

func TestAStoreThatStallsInALargeBatchHoldsUpLivePartitionsOnlyOnceAMinute(t *testing.T) {
	inRig(t, func(r *rig) {
		var gets atomic.Int64
		r.addUncachedBatch(func(ctx context.Context) {
			if gets.Add(1) > 3 {
				<-ctx.Done()
			}
		})
		r.checkHeldUpOnceInAMinute(4)
	})
}

func TestMemoryThatIsNeverFreedHoldsUpLivePartitionsOnlyOnceAMinute(t *testing.T) {
	inRig(t, func(r *rig) {
		release, err := r.reserveOldRead(r.Context(), r.memory.limit)
		must(r.T, err)
		defer release()
		r.checkHeldUpOnceInAMinute(0)
	})
}

// checkHeldUpOnceInAMinute reads an old partition that gets nothing, beside a live one.
func (r *rig) checkHeldUpOnceInAMinute(old int32) {
	c := r.newConsumer(r.connectTo(newSessionBroker(100_000, 100)), map[int32]int64{3: 20, old: 0})
	heldUp := 0
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Second) {
		pollBegan := time.Now()
		c.poll()
		if time.Since(pollBegan) > 2*slowReadTimeout {
			heldUp++
		}
	}
	if heldUp != 1 {
		r.Errorf("%d fetches were held up", heldUp)
	}
}
