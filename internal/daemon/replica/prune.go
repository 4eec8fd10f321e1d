package replica

import (
	"context"
	"time"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

// pruneInterval is about how long records stay in the cache once the bucket shows them deleted.
const pruneInterval = 5 * time.Minute

// pruneCache begins at once, because records may have been deleted while the read replica was stopped.
// It asks the store only about the partitions that the view does not keep up to date. Each pass also drops the idle logs.
func (v *bucketView) pruneCache(ctx context.Context) {
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		v.dropIdleLogs()
		watched := v.watchedLogs()
		v.reader.Prune(func(m segment.Metadata) bool {
			log := watched[m.ID.Partition]
			return log != nil && !log.retains(m)
		})
		err := v.reader.PruneByBucketExcept(ctx, func(p segment.Partition) bool { return watched[p] != nil })
		if ctx.Err() == nil {
			v.report("pruning the cache", err)
		}
		return pruneInterval
	})
}

// watchedLogs returns the logs that are up to date. As in the cache, their partitions have no topic name.
func (v *bucketView) watchedLogs() map[segment.Partition]*partitionLog {
	v.mu.Lock()
	defer v.mu.Unlock()
	logs := map[segment.Partition]*partitionLog{}
	for p, c := range v.logs {
		if _, watched := c.watched(); watched && c.isCurrent() {
			logs[segment.Partition{TopicID: p.TopicID, Index: p.Index}] = c.peek()
		}
	}
	return logs
}

// retains reports whether m is stored, and has a record that is not deleted.
func (log *partitionLog) retains(m segment.Metadata) bool {
	return log.stored.Entries[m.ID.UUID] != nil && m.EndOffset >= log.history.LogStart
}
