package gateway

import (
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A countingBroker leads a tiered topic whose partitions all start at offset 20. It counts the requests by their kind.
type countingBroker struct {
	admin.Client
	partitions int32
	// leaderless, if set, is a partition whose offsets it does not tell.
	leaderless *int32
	// beforeOffsets, if set, is called before each answer to a ListOffsets.
	beforeOffsets func()

	mu       sync.Mutex
	requests map[string]int
}

func (b *countingBroker) count(kind string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests[kind]++
}

// takeCounts returns the counts since the last call.
func (b *countingBroker) takeCounts() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	counts := b.requests
	b.requests = map[string]int{}
	return counts
}

func (b *countingBroker) Topics(_ context.Context, partitions ...segment.Partition) (answers []admin.TopicAnswer) {
	b.count("Metadata")
	topic := admin.Topic{Name: "orders", ID: fake.Partition.TopicID, Partitions: make([]kmsg.MetadataResponseTopicPartition, b.partitions)}
	for range partitions {
		answers = append(answers, admin.TopicAnswer{Topic: topic})
	}
	return answers
}

func (b *countingBroker) TopicSettings(context.Context, int32, ...string) (map[string]admin.Settings, error) {
	b.count("DescribeConfigs")
	tiered := kadm.Config{Key: "local.retention.ms", Value: new("1"), Source: kmsg.ConfigSourceDynamicTopicConfig}
	return map[string]admin.Settings{"orders": {ResourceConfig: kadm.ResourceConfig{Configs: []kadm.Config{tiered}}}}, nil
}

func (b *countingBroker) Offsets(_ context.Context, _ admin.Query, partitions ...segment.Partition) (answers []admin.Offset) {
	b.count("ListOffsets")
	if b.beforeOffsets != nil {
		b.beforeOffsets()
	}
	for _, p := range partitions {
		answer := admin.Offset{Offset: 20}
		if b.leaderless != nil && *b.leaderless == p.Index {
			answer.Err = kerr.LeaderNotAvailable
		}
		answers = append(answers, answer)
	}
	return answers
}

// useCountingBroker gives the rig's topic so many partitions. Those after the first three have a log start of 5, and no segment.
// It returns between two of the metadata's reads in the background.
func (r *rig) useCountingBroker(partitions int32) *countingBroker {
	b := &countingBroker{partitions: partitions, requests: map[string]int{}}
	r.gateway = newGateway(Upstream{Cluster: NewCluster(b), Metadata: r.Metadata}, r.Options)
	for index := int32(3); index < partitions; index++ {
		must(r.T, r.manager().SetLogStart(r.Context(), orders(index), 0, 5))
	}
	time.Sleep(time.Second / 2)
	r.log.SetHook(func(_ context.Context, call string, do func() error) error {
		b.count(call)
		return do()
	})
	return b
}

// askEarliest returns the corrected answers to a ListOffsets for the first partitions, which the broker has answered with 20.
func (r *rig) askEarliest(version int16, partitions int32) []kmsg.ListOffsetsResponseTopicPartition {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version = version
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: "orders"}}
	resp := &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "orders"}}}
	for index := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, Timestamp: earliest})
		resp.Topics[0].Partitions = append(resp.Topics[0].Partitions, kmsg.ListOffsetsResponseTopicPartition{Partition: index, Offset: 20})
	}
	r.correctOffsets(r.Context(), req, resp)
	return resp.Topics[0].Partitions
}

func TestRequestsToTheBrokerDoNotGrowWithThePartitions(t *testing.T) {
	onlyStarts := map[string]int{"Metadata": 1, "End": 1, "Read": 1}
	wholeLogs := map[string]int{"Metadata": 1, "DescribeConfigs": 1, "ListOffsets": 3, "End": 1, "Read": 1}
	for _, partitions := range []int32{10, 100} {
		inRig(t, func(r *rig) {
			b := r.useCountingBroker(partitions)
			expect := func(work string, want map[string]int) {
				if got := b.takeCounts(); !maps.Equal(got, want) {
					r.Errorf("%s of %d partitions made the requests %v, want %v", work, partitions, got, want)
				}
			}
			expectEarliest := func(version int16) {
				for _, answer := range r.askEarliest(version, partitions) {
					want := int64(5)
					if answer.Partition < 3 {
						want = 0
					}
					if answer.ErrorCode != 0 || answer.Offset != want {
						r.Errorf("version %d: got %+v, want offset %d", version, answer, want)
					}
				}
			}
			expectEarliest(firstWithLeaderEpoch)
			expect("the earliest offsets", onlyStarts)

			// That answer knew nothing of the log's end, so the fetch must not use it.
			client, broker, _ := r.connect()
			got := r.exchange(client, broker, fetchOf(1<<20, make([]int64, partitions)...), kerr.OffsetOutOfRange, 0)
			if len(got[0].RecordBatches) == 0 || got[0].HighWatermark != 20 || got[partitions-1].ErrorCode != kerr.OffsetOutOfRange.Code {
				r.Errorf("the first partition got %+v, and the last %+v", got[0], got[partitions-1])
			}
			expect("a fetch", wholeLogs)

			expectEarliest(firstWithLeaderEpoch - 1)
			expect("an old client's earliest offsets", wholeLogs)
		})
	}
}

func TestEarliestOffsetsShowWhatAnotherBrokerHasJustDeleted(t *testing.T) {
	inRig(t, func(r *rig) {
		b := r.useCountingBroker(3)
		other := rlmm.New(r.log, rlmm.Options{BrokerID: 2, Bucket: r.bucket, Offload: true})
		must(r.T, other.Load(r.Context()))
		start := int64(0)
		raiseStart := func() {
			start++
			must(r.T, other.SetLogStart(r.Context(), orders(1), 0, start))
		}
		for range 2 {
			raiseStart()
			if got := r.askEarliest(firstWithLeaderEpoch, 3)[1]; got.Offset != start {
				r.Errorf("got %+v, want offset %d", got, start)
			}
		}
		// The metadata must be newer than the broker's offsets, also if something else has read it since the request came.
		b.beforeOffsets = func() {
			must(r.T, r.manager().Load(r.Context()))
			raiseStart()
		}
		if got := r.askEarliest(firstWithLeaderEpoch-1, 3)[1]; got.Offset != start {
			r.Errorf("got %+v, want offset %d", got, start)
		}
	})
}

func TestOnePartitionsFailureLeavesTheOthersAnswers(t *testing.T) {
	inRig(t, func(r *rig) {
		r.useCountingBroker(3).leaderless = new(int32(1))
		for _, answer := range r.askEarliest(firstWithLeaderEpoch-1, 4) {
			mustFail := answer.Partition == 1 || answer.Partition == 3 // The topic has no partition 3.
			if mustFail != (answer.ErrorCode == kerr.KafkaStorageError.Code) || (!mustFail && answer.Offset != 0) {
				r.Errorf("got %+v", answer)
			}
		}
	})
}
