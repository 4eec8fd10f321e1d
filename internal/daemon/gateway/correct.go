package gateway

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

const parallelCorrections = 16

// A correction amends the broker's answer for one offloaded partition.
type correction struct {
	key partitionKey
	// errorCode points into the answer, and is set if the correction fails.
	errorCode *int16
	// brokerStart, if set, is the leader's log start with its epoch, and says that apply needs only the earliest offset.
	brokerStart *segment.Epoch
	apply       func(context.Context, *logSnapshot) error
}

func (c correction) snapshot(ctx context.Context, from *snapshotSource) (*logSnapshot, error) {
	if c.brokerStart != nil {
		return from.takeBefore(ctx, c.key, *c.brokerStart)
	}
	return from.take(ctx, c.key)
}

// correct applies each correction to a new snapshot, and leaves the answers of partitions that are not offloaded.
// A correction that fails turns its answer into a retriable error.
func (s *server) correct(ctx context.Context, corrections []correction) (changed bool) {
	working, cancel := context.WithTimeout(ctx, s.ReadTimeout)
	defer cancel()
	keys := make([]partitionKey, len(corrections))
	for i, c := range corrections {
		keys[i] = c.key
	}
	snapshots := s.newSnapshotSource(working, keys)
	var anyChanged, anyFailed atomic.Bool
	// Most corrections cost less than a goroutine of their own would.
	queue := make(chan correction, len(corrections))
	for _, c := range corrections {
		queue <- c
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(len(corrections), parallelCorrections) {
		workers.Go(func() {
			for c := range queue {
				log, err := c.snapshot(working, snapshots)
				if log != nil {
					anyChanged.Store(true)
					err = c.apply(working, log)
				}
				if err != nil {
					anyFailed.Store(true)
					*c.errorCode = s.reportFailure(err)
				}
			}
		})
	}
	workers.Wait()
	if anyFailed.Load() {
		retry.Sleep(ctx, errorPause)
	}
	return anyChanged.Load() || anyFailed.Load()
}
