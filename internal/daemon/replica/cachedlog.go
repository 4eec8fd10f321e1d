package replica

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/segment"
)

const (
	// maxRanges is how many changed ranges of a partition are listed apart. For more, all of it is listed.
	maxRanges = 16
	// relistPause is the time between two whole listings of a partition that is being read, for each request that one takes.
	relistPause    = time.Minute
	keysPerSegment = 3
)

var allOffsets = segment.Range{Last: math.MaxInt64}

// A cachedLog is a partition's log, and what its next load must list besides the last segments.
type cachedLog struct {
	cached[partitionLog]

	pending sync.Mutex
	// changed are ranges of start offsets.
	changed []segment.Range
	// listedWhole is when the last listing of all segments began, and found when a check last found a change.
	listedWhole, found time.Time
}

// askLog returns the log of a partition that a client wants.
func (v *bucketView) askLog(p segment.Partition) *cachedLog {
	v.mu.Lock()
	defer v.mu.Unlock()
	c := v.logs[p]
	if c == nil {
		c = &cachedLog{}
		c.loads = &v.loads
		c.load = func(ctx context.Context, old *partitionLog) (*partitionLog, error) { return v.loadLog(ctx, p, c, old) }
		v.logs[p] = c
	}
	if c.ask() {
		c.listAgain(allOffsets)
	}
	return c
}

// dropIdleLogs frees the logs that clients have stopped asking for.
func (v *bucketView) dropIdleLogs() {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.logs, func(_ segment.Partition, c *cachedLog) bool { return c.isIdle() })
}

// listAgain invalidates the log, as segments with those start offsets have come or gone.
func (c *cachedLog) listAgain(starts segment.Range) {
	c.addChanged(starts)
	c.invalidate()
}

func (c *cachedLog) addChanged(ranges ...segment.Range) {
	c.pending.Lock()
	defer c.pending.Unlock()
	c.changed = append(c.changed, ranges...)
	if len(c.changed) > maxRanges {
		c.changed = []segment.Range{allOffsets}
	}
}

// takeChanged returns what a load must list. The first must list all.
func (c *cachedLog) takeChanged() []segment.Range {
	c.pending.Lock()
	defer c.pending.Unlock()
	changed := c.changed
	c.changed = nil
	if c.listedWhole.IsZero() || slices.Contains(changed, allOffsets) {
		c.listedWhole = time.Now()
	}
	return changed
}

// relistIfOld begins a whole listing from time to time, for a change among the older segments that no hint has told of.
func (c *cachedLog) relistIfOld(log *partitionLog) {
	pages := pagesFor(log.stored.Count() * keysPerSegment)
	c.pending.Lock()
	isOld := time.Since(c.listedWhole) > time.Duration(pages)*relistPause
	if isOld {
		c.listedWhole = time.Now()
	}
	c.pending.Unlock()
	if isOld {
		c.addChanged(allOffsets)
		c.reload()
	}
}

// check loads the log again, and returns how many requests that is to pay for. One that finds a change is free, as it has served a client.
func (c *cachedLog) check() int {
	old := c.peek()
	<-c.reload()
	if c.peek() == old {
		return 1 + len(old.unannounced())
	}
	c.pending.Lock()
	defer c.pending.Unlock()
	c.found = time.Now()
	return 0
}

// isActive reports whether a writer that leaves no hints seems to be at work in the partition.
func (c *cachedLog) isActive() bool {
	c.pending.Lock()
	defer c.pending.Unlock()
	return time.Since(c.found) < activeTime
}

// unannounced returns what each load must list because no descriptor tells of expiry: the place of the first segment.
func (log *partitionLog) unannounced() []segment.Range {
	if log.descriptor != nil || log.stored.Count() <= catalog.RecentSegments {
		return nil
	}
	return []segment.Range{{}}
}

// loadLog returns old itself if nothing has changed.
func (v *bucketView) loadLog(ctx context.Context, id segment.Partition, c *cachedLog, old *partitionLog) (*partitionLog, error) {
	if err := v.logLoads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer v.logLoads.Release(1)
	changed := c.takeChanged()
	log, err := v.readLog(ctx, id, old, changed)
	if err != nil {
		c.addChanged(changed...)
	}
	return log, err
}

func (v *bucketView) readLog(ctx context.Context, id segment.Partition, old *partitionLog, changed []segment.Range) (*partitionLog, error) {
	p, err := v.described(ctx, id)
	if err != nil {
		return nil, err
	}
	if p.DescriptorError != nil {
		return nil, p.DescriptorError
	}
	if old == nil {
		stored, err := catalog.LoadIndexed(ctx, v.bucket, p, nil)
		if err != nil {
			return nil, err
		}
		return v.newLog(ctx, p, stored)
	}
	changed = slices.Concat(changed, old.unannounced(), old.reelected(p))
	stored, differs, err := catalog.Refresh(ctx, v.bucket, p, old.stored, changed)
	if err != nil {
		return nil, err
	}
	if !differs && p.Descriptor == old.descriptor {
		return old, nil
	}
	return v.newLog(ctx, p, stored)
}

// reelected returns what to list if p has a leader epoch that is new, and began within the log. After an unclean
// election, the new leader's segments may start anywhere before the old one's last.
func (log *partitionLog) reelected(p catalog.Partition) []segment.Range {
	for _, start := range p.History().EpochStarts {
		if start.Epoch > log.tip.Epochs[0].Epoch && start.Start < log.tip.End {
			return []segment.Range{allOffsets}
		}
	}
	return nil
}
