package replica

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/segment"
)

func TestALogThatNoClientAsksForIsDroppedAndLoadedAgain(t *testing.T) {
	inRig(t, func(r *rig) {
		idle, busy := fake.Partition, fake.Partition
		busy.Index = (idle.Index + 1) % 4
		fake.StoreFillers(r.T, r.bucket, idle, 0, 2)
		fake.StoreFillers(r.T, r.bucket, busy, 0, 2)
		ctx, stop := context.WithCancel(r.Context())
		view := newBucketView(ctx, Options{Bucket: r.bucket, Reader: r.reader, Report: r.report})
		var pruning sync.WaitGroup
		defer pruning.Wait()
		defer stop()
		pruning.Go(func() { view.pruneCache(ctx) })
		endOf := func(p segment.Partition) int64 {
			log, err := view.Log(ctx, p)
			must(r.T, err)
			return log.Local.End
		}
		logOf := func(p segment.Partition) *cachedLog {
			view.mu.Lock()
			defer view.mu.Unlock()
			return view.logs[p]
		}
		readBusyFor := func(d time.Duration) {
			for began := time.Now(); time.Since(began) < d; time.Sleep(pruneInterval) {
				endOf(busy)
			}
		}

		endOf(idle)
		readBusyFor(idleTime - pruneInterval)
		busyLog := logOf(busy)
		if logOf(idle) == nil {
			r.Error("the idle log was dropped early")
		}
		readBusyFor(4 * pruneInterval)
		if logOf(idle) != nil || logOf(busy) != busyLog {
			r.Errorf("the idle log is kept: %v, and the busy one: %v", logOf(idle) != nil, logOf(busy) == busyLog)
		}
		fake.StoreFillers(r.T, r.bucket, idle, 3, 3)
		if end := endOf(idle); end != 4 {
			r.Errorf("the log that was loaded again ends at %d", end)
		}
	})
}
