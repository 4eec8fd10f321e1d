package gateway

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// fetch has the broker answer with a batch of live bytes for each offset that it has.
func (r *rig) fetch(req *kmsg.FetchRequest, live int) []kmsg.FetchResponseTopicPartition {
	client, broker, _ := r.connect()
	return r.exchange(client, broker, req, kerr.OffsetOutOfRange, live)
}

func TestLimitsAreTheBrokers(t *testing.T) {
	const batch, live = fake.BatchSize, 3 * fake.BatchSize
	for name, c := range map[string]struct {
		req  *kmsg.FetchRequest
		want []int
	}{
		"only the first batch may be too large":  {fetchOf(1000, 0, 0, 20), []int{batch, 0, 0}},
		"also where that is a live one":          {fetchOf(1000, 20, 0, 0), []int{live, 0, 0}},
		"an offset out of range does not count":  {fetchOf(1000, 99, 0, 20), []int{0, batch, 0}},
		"a busy live one starves no earlier one": {fetchOf(live, 0, 20), []int{live, 0}},
		"the rest goes to the next":              {fetchOf(live+2*batch, 20, 0, 0), []int{live, 2 * batch, 0}},
	} {
		inRig(t, func(r *rig) {
			var got []int
			for _, answer := range r.fetch(c.req, live) {
				got = append(got, len(answer.RecordBatches))
				if answer.ErrorCode == 0 && answer.HighWatermark != r.bounds.End {
					r.Errorf("%s: partition %d has the high watermark %d", name, answer.Partition, answer.HighWatermark)
				}
			}
			if !slices.Equal(got, c.want) {
				r.Errorf("%s: got %v bytes, want %v", name, got, c.want)
			}
		})
	}
}

func TestAReaderInAGapGetsTheNextRecord(t *testing.T) {
	inRig(t, func(r *rig) {
		must(r.T, r.manager().AddGap(r.Context(), orders(0), 0, segment.Range{First: 10, Last: 19}))
		must(r.T, r.manager().AddGap(r.Context(), orders(1), 0, segment.Range{First: 10, Last: 14}))
		later := fake.NewSegment(r.T, 15, 19)
		r.add(1, later)
		answers := r.fetch(fetchOf(16<<20, 12, 12), 100)
		if !bytes.Equal(answers[0].RecordBatches, liveBatch(20, 100)) || !bytes.Equal(answers[1].RecordBatches, later.Log) {
			r.Errorf("got %d and %d bytes", len(answers[0].RecordBatches), len(answers[1].RecordBatches))
		}
		r.bounds.Stable, r.bounds.End = 20, 20
		if got := r.fetch(fetchOf(1<<20, 12), 0)[0]; !bytes.Equal(got.RecordBatches, batch.Skip(12, 19)) {
			r.Errorf("with no next record, it got %+v", got)
		}
	})
}

func TestWhatTheClientIsToldInsteadOfOutOfRange(t *testing.T) {
	for name, c := range map[string]struct {
		version int16
		fault   func(*rig)
		want    *kerr.Error
	}{
		"the leader has moved to an untrimmed replica": {11, func(r *rig) { r.bounds.Start = 0 }, kerr.NotLeaderForPartition},
		"the metadata of a topic that has stopped tiering is lost": {11, func(r *rig) {
			must(r.T, r.bucket.WriteDescriptor(r.Context(), orders(0), rsm.Descriptor{Partitions: 3}))
			r.policy.Tiered = false
			r.log.Recreate()
			time.Sleep(time.Minute)
		}, kerr.KafkaStorageError},
		"the topic has become compacted":       {11, func(r *rig) { r.policy = Policy{Compacted: true} }, kerr.KafkaStorageError},
		"an outage":                            {6, func(r *rig) { r.trouble = context.DeadlineExceeded }, kerr.KafkaStorageError},
		"an outage, and it knows no such code": {5, func(r *rig) { r.trouble = context.DeadlineExceeded }, kerr.NotLeaderForPartition},
	} {
		inRig(t, func(r *rig) {
			c.fault(r)
			req := fetchOf(1<<20, 4)
			req.Version = c.version
			if got := r.fetch(req, 0)[0]; got.ErrorCode != c.want.Code || len(got.RecordBatches) > 0 {
				r.Errorf("%s: %v, and %d bytes", name, kerr.ErrorForCode(got.ErrorCode), len(got.RecordBatches))
			}
		})
	}
}

// Epoch 0 is the log. Another leader wrote epoch 1 from offset 10 on, and then the first came back with epoch 2.
func TestUndoneRecordsAreNotServed(t *testing.T) {
	inRig(t, func(r *rig) {
		undone, kept := fake.NewSegment(r.T, 10, 17), fake.NewSegment(r.T, 10, 19)
		undone.Epochs[0].Epoch = 1
		r.add(0, undone)
		r.add(0, kept)
		must(r.T, r.manager().AddEpochs(r.Context(), orders(0), segment.EpochStart{Epoch: 2, Start: 20, Previous: 0}))
		r.bounds.StartEpoch = 2
		if got := r.fetch(fetchOf(1<<20, 10), 0)[0]; !bytes.Equal(got.RecordBatches, kept.Log) {
			r.Errorf("got %d bytes, and the log has %d", len(got.RecordBatches), len(kept.Log))
		}
	})
}

func TestASilentStoreKeepsNoLivePartitionWaiting(t *testing.T) {
	inRig(t, func(r *rig) {
		r.silenceStore()
		for want, offsets := range map[time.Duration][]int64{700 * time.Millisecond: {0, 30}, r.ReadTimeout: {0}} {
			req, began := fetchOf(1<<20, offsets...), time.Now()
			req.MaxWaitMillis = 700
			r.fetch(req, 0)
			if took := time.Since(began); took != want {
				r.Errorf("a fetch of the offsets %v took %v, want %v", offsets, took, want)
			}
		}
	})
}

func TestALiveAnswerHasTheWholeLogsStart(t *testing.T) {
	inRig(t, func(r *rig) {
		must(r.T, r.manager().SetLogStart(r.Context(), orders(0), 0, 3))
		if got := r.fetch(fetchOf(1<<20, 25), 100)[0]; got.LogStartOffset != 3 {
			r.Errorf("got %d", got.LogStartOffset)
		}
	})
}

// A slowCluster takes that long to tell the bounds of partitions.
type slowCluster struct {
	Cluster
	delay time.Duration
}

func (c slowCluster) Bounds(ctx context.Context, partitions ...segment.Partition) map[segment.Partition]PartitionBounds {
	retry.Sleep(ctx, c.delay)
	if ctx.Err() != nil {
		return answerEach(partitions, func(segment.Partition) PartitionBounds { return PartitionBounds{Err: ctx.Err()} })
	}
	return c.Cluster.Bounds(ctx, partitions...)
}

func TestASlowBrokerStarvesNeitherOldNorLivePartitions(t *testing.T) {
	for delay, want := range map[time.Duration]int64{3 * time.Second: 10, time.Hour: 0} {
		inRig(t, func(r *rig) {
			r.gateway = newGateway(Upstream{Cluster: slowCluster{r, delay}, Metadata: r.Metadata}, r.Options)
			c := r.newConsumer(r.connectTo(newSessionBroker(30, 100)), map[int32]int64{0: 0, 3: 20})
			c.poll()
			c.poll()
			if c.positions[0] != want {
				r.Errorf("with a delay of %v, it is at %v", delay, c.positions)
			}
			began := time.Now()
			c.poll()
			if want == 0 && time.Since(began) != slowReadTimeout {
				r.Errorf("after a snapshot has failed, live records wait %v", time.Since(began))
			}
		})
	}
}
