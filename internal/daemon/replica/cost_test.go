package replica

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/daemon/hints"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// hintDelay is how soon a change must show if its writer leaves hints.
const hintDelay = 15 * time.Second

// startDaemon returns a bucket whose changes are announced as a daemon's are.
func (r *rig) startDaemon() *rsm.Bucket {
	bucket, err := rsm.New(r.store.Through(nil), rsm.Options{})
	must(r.T, err)
	writer := hints.New(hints.Options{Bucket: bucket, MayWrite: func() bool { return true }, Report: r.report})
	var running sync.WaitGroup
	running.Go(func() { writer.Run(r.Context()) })
	r.Cleanup(running.Wait)
	return bucket
}

// A consumer reads some partitions to their ends, and waits there for as long as a read replica lets it.
type consumer struct {
	client
	partitions []segment.Partition
	offsets    map[segment.Partition]int64
	// last has the last answer for each partition.
	last map[segment.Partition]kmsg.FetchResponseTopicPartition
}

func (r *rig) consume(partitions ...segment.Partition) *consumer {
	return &consumer{r.connect(), partitions, map[segment.Partition]int64{}, map[segment.Partition]kmsg.FetchResponseTopicPartition{}}
}

// poll takes each segment to have one offset.
func (c *consumer) poll() {
	req := &kmsg.FetchRequest{Version: 11, ReplicaID: -1, MaxBytes: 1 << 20, MaxWaitMillis: 5000, SessionEpoch: -1}
	for _, p := range c.partitions {
		wanted := kmsg.FetchRequestTopicPartition{Partition: p.Index, FetchOffset: c.offsets[p], PartitionMaxBytes: 1 << 10}
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}})
	}
	for i, t := range c.ask(req).(*kmsg.FetchResponse).Topics {
		p := c.partitions[i]
		c.last[p] = t.Partitions[0]
		if len(t.Partitions[0].RecordBatches) > 0 {
			c.offsets[p]++
		}
	}
}

func (c *consumer) pollFor(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		c.poll()
	}
}

// await polls until done, and fails if that takes longer than limit.
func (c *consumer) await(what string, limit time.Duration, done func() bool) {
	c.t.Helper()
	began := time.Now()
	for !done() && time.Since(began) <= limit {
		c.poll()
	}
	c.t.Logf("%s showed after %v", what, time.Since(began))
	if time.Since(began) > limit {
		c.t.Fatalf("%s has not shown within %v", what, limit)
	}
}

func (c *consumer) awaitSegment(bucket *rsm.Bucket, p segment.Partition, limit time.Duration) {
	c.t.Helper()
	offset := c.offsets[p]
	fake.StoreFillers(c.t, bucket, p, offset, offset)
	c.await("a new segment", limit, func() bool { return c.offsets[p] > offset })
}

// quietPartitions stores one segment in each of n partitions. Half are of one topic, and the others each of their own.
func (r *rig) quietPartitions(n int) (partitions []segment.Partition) {
	s := fake.NewTimedSegment(r.T, 0, 0, 1000)
	for i := range n {
		p, count := fake.TopicPartition(i), 1
		if i < n/2 {
			p, count = segment.Partition{Topic: "wide", TopicID: segment.UUID{2}, Index: int32(i)}, n/2
		}
		s.ID.Partition = p
		r.upload(s)
		must(r.T, r.bucket.WriteDescriptor(r.Context(), p, rsm.Descriptor{Partitions: int32(count)}))
		partitions = append(partitions, p)
	}
	return partitions
}

func TestWaitingOnQuietPartitionsCostsARequestASecond(t *testing.T) {
	for _, n := range []int{20, 200} {
		inRig(t, func(r *rig) {
			partitions := r.quietPartitions(n)
			c := r.consume(partitions...)
			c.await("the first segment", hintDelay, func() bool { return len(c.offsets) == n })
			calls := r.store.Record()
			// The cache holds a segment of each partition, and is pruned in this time.
			for minute := range int(pruneInterval/time.Minute) + 1 {
				c.pollFor(time.Minute)
				got := len(calls.Take())
				r.Logf("%d partitions, minute %d: %d requests", n, minute, got)
				if got > 60 {
					r.Errorf("that is over 60")
				}
			}
			daemon := r.startDaemon()
			c.awaitSegment(daemon, partitions[0], hintDelay)
			c.awaitSegment(daemon, partitions[n-1], hintDelay)

			time.Sleep(watchTime + maxOwedPause)
			calls.Take()
			time.Sleep(time.Minute)
			if got := calls.Take(); len(got) > 0 {
				r.Errorf("with no client, a minute took %q", got)
			}
		})
	}
}

func TestDeletedRecordsLeaveTheCacheWhileAClientWaits(t *testing.T) {
	inRig(t, func(r *rig) {
		stored := fake.FillPartitions(r.T, r.bucket, []segment.Partition{fake.Partition})[0]
		for _, m := range stored {
			_, err := r.reader.Read(r.Context(), nil, m, 0, 1)
			must(r.T, err)
		}
		c := r.consume(fake.Partition)
		c.offsets[fake.Partition] = 3
		c.poll()
		must(r.T, r.bucket.WriteDescriptor(r.Context(), fake.Partition, rsm.Descriptor{Partitions: 4, LogStart: 1}))
		must(r.T, r.bucket.Delete(r.Context(), stored[1]))
		c.pollFor(pruneInterval + time.Second)
		var cached []int64
		r.reader.Prune(func(m segment.Metadata) bool {
			cached = append(cached, m.StartOffset)
			return false
		})
		if len(cached) != 1 || cached[0] != 2 {
			r.Errorf("the cache has the segments at %v", cached)
		}
	})
}

func TestBusyBrokersDelayNoSegment(t *testing.T) {
	inRig(t, func(r *rig) {
		partitions := r.quietPartitions(20)
		c := r.consume(partitions...)
		c.pollFor(time.Second)
		var busy sync.WaitGroup
		defer busy.Wait()
		for i := range 5 {
			daemon := r.startDaemon()
			busy.Go(func() {
				for offset := range int64(50) {
					fake.StoreFillers(r.T, daemon, segment.Partition{Topic: "orders", TopicID: fake.Partition.TopicID, Index: int32(i)}, offset, offset)
					time.Sleep(3 * time.Second)
				}
			})
		}
		c.pollFor(20 * time.Second)
		calls := r.store.Record()
		c.pollFor(time.Minute)
		if got := len(calls.Take()); got > 60 {
			r.Errorf("beside five busy brokers, a minute took %d requests", got)
		}
		daemon := r.startDaemon()
		for _, p := range partitions[:5] {
			c.awaitSegment(daemon, p, hintDelay)
		}
	})
}

func TestAWriterThatLeavesNoHintsIsFoundInTurn(t *testing.T) {
	for n, limit := range map[int]time.Duration{1: 8 * time.Second, 20: 50 * time.Second} {
		inRig(t, func(r *rig) {
			r.store.SetHook(func(_ context.Context, call string, do func() error) error {
				if strings.Contains(call, "tierd-changes/") {
					return rsm.ErrDenied
				}
				return do()
			})
			partitions := r.quietPartitions(n)
			c := r.consume(partitions...)
			c.pollFor(time.Minute)
			p := partitions[0]
			c.awaitSegment(r.bucket, p, limit)
			c.awaitSegment(r.bucket, p, hintDelay) // The partition now counts as active.
			must(r.T, r.bucket.WriteDescriptor(r.Context(), p, rsm.Descriptor{Partitions: int32(n), LogStart: 2}))
			c.await("a new log start", 25*time.Second, func() bool { return c.last[p].LogStartOffset == 2 })
			if !strings.Contains(r.reported(), "denied") {
				r.Errorf("the denial was not reported")
			}
		})
	}
}

// The bucket has so many descriptors that they are listed only once in 40 s, so only hints can explain these delays.
func TestHintsTellOfLogStartsAndTopics(t *testing.T) {
	inRig(t, func(r *rig) {
		for i := range 2 * keysPerPage {
			must(r.T, r.bucket.WriteDescriptor(r.Context(), fake.TopicPartition(i), rsm.Descriptor{}))
		}
		daemon := r.startDaemon()
		created := segment.Partition{Topic: "created", TopicID: segment.UUID{3}}
		c := r.consume(fake.Partition, created)
		c.awaitSegment(daemon, fake.Partition, hintDelay)
		c.awaitSegment(daemon, created, hintDelay)
		must(r.T, daemon.WriteDescriptor(r.Context(), fake.Partition, rsm.Descriptor{Partitions: 4, LogStart: 1}))
		c.await("a new log start", hintDelay, func() bool { return c.last[fake.Partition].LogStartOffset == 1 })
		must(r.T, daemon.MarkTopicDeleted(r.Context(), created, segment.UUID{1}, time.Now()))
		c.await("a deletion", hintDelay, func() bool { return c.last[created].ErrorCode == kerr.UnknownTopicOrPartition.Code })
	})
}

func TestChangesAmongOldSegmentsShow(t *testing.T) {
	const count = catalog.RecentSegments + 20
	inRig(t, func(r *rig) {
		// Aiven's plugin writes no descriptor, and no hint.
		aivens := fake.TopicPartition(0)
		expiring := fake.StoreFillers(r.T, r.bucket, aivens, 0, count-1)[:3]
		fake.StoreFillers(r.T, r.bucket, fake.Partition, 1, count-1)
		c := r.consume(aivens, fake.Partition)
		c.offsets[aivens] = count
		c.poll()
		c.awaitSegment(r.startDaemon(), fake.Partition, hintDelay)
		c.offsets[fake.Partition] = count
		must(r.T, r.bucket.Delete(r.Context(), expiring...))
		c.await("an expiry", hintDelay, func() bool { return c.last[aivens].LogStartOffset == 3 })

		added := aivens
		added.Index = 1
		c.partitions = append(c.partitions, added)
		c.awaitSegment(r.bucket, added, 3*time.Minute)
	})
}

func TestAClientThatReturnsSeesTheBucketAsItIs(t *testing.T) {
	inRig(t, func(r *rig) {
		client := r.connect()
		client.fetch(11, 0)
		time.Sleep(2 * watchTime)
		fake.StoreFillers(r.T, r.bucket, fake.Partition, 0, 1)
		must(r.T, r.bucket.WriteDescriptor(r.Context(), fake.Partition, rsm.Descriptor{Partitions: 4, LogStart: 1}))
		if got := client.fetch(11, 2); got.HighWatermark != 2 || got.LogStartOffset != 1 {
			r.Errorf("got %+v", got)
		}
	})
}

// firstRecordCost returns the requests up to the first record of a partition of n segments, of which the index lacks the most that it may.
func (r *rig) firstRecordCost(n int64) fake.Calls {
	r.quietPartitions(40)
	first := fake.NewSegment(r.T, 0, 0)
	r.upload(first)
	fake.StoreFillers(r.T, r.bucket, fake.Partition, 1, n-rsm.MinIndexed)
	must(r.T, r.bucket.UpdateIndex(r.Context(), fake.Partition, 0))
	fake.StoreFillers(r.T, r.bucket, fake.Partition, n-rsm.MinIndexed+1, n-1)
	calls := r.store.Record()
	client := r.connect()
	client.ask(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("orders")}}})
	if got := client.fetch(11, 0); !bytes.Equal(got.RecordBatches, first.Log) {
		r.Errorf("got %v, and %d bytes", kerr.ErrorForCode(got.ErrorCode), len(got.RecordBatches))
	}
	synctest.Wait()
	return calls.Take()
}

func TestTheFirstRecordTakesFewReads(t *testing.T) {
	for _, n := range []int64{50, 500} {
		inRig(t, func(r *rig) {
			// A partition of 10,000 segments has four more pages, and may take 20.
			if got := r.firstRecordCost(n); got.Count("Get") > 16 {
				r.Errorf("with %d segments, it took %q", n, got)
			}
		})
	}
}
