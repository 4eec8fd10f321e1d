package tiering

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// An electingCluster has one topic. In a broker's log, every epoch ends at 100 times that broker's id.
type electingCluster struct {
	admin.Client
	partitions int
	// leaders says whom each broker takes for the leader of all partitions.
	leaders   map[int32]admin.Leader
	described atomic.Int32
}

func (c *electingCluster) Topic(_ context.Context, broker int32, _ segment.Partition) (admin.Topic, error) {
	time.Sleep(time.Millisecond)
	c.described.Add(1)
	p := kmsg.MetadataResponseTopicPartition{Leader: c.leaders[broker].Broker, LeaderEpoch: c.leaders[broker].Epoch}
	return admin.Topic{Partitions: slices.Repeat([]kmsg.MetadataResponseTopicPartition{p}, c.partitions)}, nil
}

func (c *electingCluster) EndOfEpoch(_ context.Context, asked admin.Leader, _ segment.Partition, epoch int32) (int32, int64, error) {
	switch known := c.leaders[asked.Broker]; {
	case known.Epoch != asked.Epoch:
		return 0, 0, kerr.FencedLeaderEpoch
	case known.Broker != asked.Broker:
		return 0, 0, kerr.NotLeaderForPartition
	}
	return epoch, 100 * int64(asked.Broker), nil
}

func TestATopicIsDescribedOnceForEachElection(t *testing.T) {
	for _, partitions := range []int{20, 200} {
		synctest.Test(t, func(t *testing.T) {
			c := &electingCluster{partitions: partitions, leaders: map[int32]admin.Leader{}}
			leaders := NewLeaders(Broker{ID: 1, Admin: c})
			// Broker 1 follows, follows another, and leads. The deposed leaders never learn of it, and go on answering.
			for epoch, id := range []int32{2, 3, 1} {
				elected := admin.Leader{Broker: id, Epoch: int32(epoch)}
				c.leaders[1] = elected
				c.leaders[id] = elected
				var readers sync.WaitGroup
				for index := range partitions {
					readers.Go(func() {
						time.Sleep(time.Duration(index/10) * time.Second)
						_, end, err := leaders.EndOfEpoch(t.Context(), segment.Partition{Topic: "orders", Index: int32(index)}, 0)
						if err != nil || end != 100*int64(id) {
							t.Errorf("with the leader %d, the epoch ends at %d: %v", id, end, err)
						}
					})
				}
				readers.Wait()
				if n := c.described.Swap(0); n != 1 {
					t.Errorf("with the leader %d, a topic of %d partitions was described %d times", id, partitions, n)
				}
			}
		})
	}
}

func TestNoEpochEndsWithoutALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &electingCluster{partitions: 1, leaders: map[int32]admin.Leader{1: {Broker: 2}, 2: {Broker: 2}}}
		leaders := NewLeaders(Broker{ID: 1, Admin: c})
		_, _, err := leaders.EndOfEpoch(t.Context(), segment.Partition{}, 0)
		must(t, err)
		c.leaders[1] = admin.Leader{Broker: -1, Epoch: 1}
		_, _, err = leaders.EndOfEpoch(t.Context(), segment.Partition{}, 0)
		if !errors.Is(err, kerr.LeaderNotAvailable) {
			t.Errorf("got %v", err)
		}
	})
}
