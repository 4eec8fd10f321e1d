package rlmm_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A batchingLog answers for many shards in one request, as a Topic does. It counts all requests.
type batchingLog struct {
	*fake.Log
	uncounted *fake.Log
	requests  *atomic.Int32
}

func (l batchingLog) Unchanged(ctx context.Context, topic segment.UUID, _ int32, cursors map[int32]rlmm.Cursor) map[int32]int64 {
	l.requests.Add(1)
	starts := map[int32]int64{}
	for shard, from := range cursors {
		end, endErr := l.uncounted.End(ctx, shard)
		page, err := l.uncounted.Read(ctx, topic, shard, from)
		if endErr == nil && err == nil && end == from.Offset {
			starts[shard] = page.Start
		}
	}
	return starts
}

// startBatching returns a running Manager between two of its reads in the background, and the count of its requests.
func (w *world) startBatching() (*rlmm.Manager, *atomic.Int32) {
	log := batchingLog{uncounted: w.log, requests: new(atomic.Int32)}
	log.Log = w.log.Through(func(_ context.Context, _ string, do func() error) error {
		log.requests.Add(1)
		return do()
	})
	m := rlmm.New(log, rlmm.Options{BrokerID: 2, Bucket: w.bucket, Offload: true, Report: func(string, error) {}})
	var running sync.WaitGroup
	running.Go(func() { m.Run(w.Context()) })
	w.Cleanup(running.Wait)
	time.Sleep(5 * time.Second)
	return m, log.requests
}

func TestOnlyShardsThatHaveChangedAreReadByThemselves(t *testing.T) {
	for _, shards := range []int{2, 20} {
		inWorld(t, func(w *world) {
			w.log.AddShards(shards - 1)
			writer := w.start(1, offload)
			partitions := make([]segment.Partition, 2*shards)
			for i := range partitions {
				partitions[i] = segment.Partition{TopicID: orders.TopicID, Topic: orders.Topic, Index: int32(i)}
				must(w, writer.SetLogStart(w.ctx(), partitions[i], 0, 1))
			}
			reader, requests := w.startBatching()
			requests.Store(0)
			time.Sleep(2 * time.Second)
			if n := requests.Swap(0); n != 2 { // The other request describes the topic.
				w.Errorf("a read of %d shards in the background made %d requests", shards, n)
			}

			must(w, writer.SetLogStart(w.ctx(), partitions[0], 0, 2))
			asked := rlmm.Now()
			for i, p := range partitions {
				h, err := reader.HistorySince(w.ctx(), p, asked)
				must(w, err)
				if (h.LogStart == 2) != (i == 0) {
					w.Errorf("%s starts at %d", p, h.LogStart)
				}
			}
			if n := requests.Load(); n != 3 {
				w.Errorf("with one of %d shards changed, the histories made %d requests", shards, n)
			}
		})
	}
}

func TestAShardThatHasLostItsHeadIsNotUnchanged(t *testing.T) {
	inWorld(t, func(w *world) {
		must(w, w.start(1, offload).SetLogStart(w.ctx(), orders, 0, 1))
		reader, _ := w.startBatching()
		w.log.CutHead(1)
		if _, err := reader.HistorySince(w.ctx(), orders, rlmm.Now()); !errors.Is(err, rlmm.ErrLost) {
			w.Errorf("got %v", err)
		}
	})
}
