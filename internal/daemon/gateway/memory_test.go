package gateway

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
)

func (r *rig) silenceStore() {
	r.store.SetHook(func(ctx context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, "Get") {
			<-ctx.Done()
			return ctx.Err()
		}
		return do()
	})
}

// inUse returns how much of b is taken, once all that can happen now has happened.
func (r *rig) inUse(b *budget) int64 {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// liveHeap empties the pools of buffers too, which takes two collections.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// cannedBroker connects to a broker that gives every fetch the same reply, and so takes no memory for it.
func (r *rig) cannedBroker(reply []byte) (client net.Conn) {
	client, broker, _ := r.connect()
	go func() {
		request := make([]byte, peekSize)
		for {
			if _, err := broker.Read(request); err != nil {
				return
			}
			_, _ = broker.Write(reply)
		}
	}()
	return client
}

func TestClientsThatStallHoldNoMoreThanTheBudget(t *testing.T) {
	const limit, perConnection = 8 << 20, 80 << 10
	req := fetchOf(16<<20, 0, 20, 20, 20, 20)
	reply := setFrameSize(newSessionBroker(30, 256<<10).answer(req).AppendTo([]byte{0, 0, 0, 0, 0, 0, 0, 7}))
	for _, clients := range []int64{10, 100} {
		inRig(t, func(r *rig) {
			r.memory = newBudget(limit)
			r.silenceStore()
			before := liveHeap()
			for range clients {
				_, err := r.cannedBroker(reply).Write(frameOf(req))
				must(r.T, err)
			}
			synctest.Wait()
			if held := liveHeap() - before; held > limit+clients*perConnection {
				r.Errorf("%d clients hold %d KiB", clients, held>>10)
			}
		})
	}
}

func TestLiveTrafficWaitsForNoMemory(t *testing.T) {
	for name, occupy := range map[string]func(*rig, *sessionBroker){
		"a silent store": func(r *rig, broker *sessionBroker) {
			r.silenceStore()
			for range 24 {
				c := r.newConsumer(r.connectTo(broker), positionsAt(0, 3))
				go func() { _, _ = c.conn.Write(bytes.Repeat(frameOf(c.request()), 2)) }()
				go func() { _, _ = c.conn.Read(make([]byte, smallReply)) }()
			}
		},
		"clients that never read": func(r *rig, broker *sessionBroker) {
			for i := range 24 {
				c := r.newConsumer(r.connectTo(broker), positionsAt(int64(i%2*20), 3))
				_, _ = c.conn.Write(frameOf(c.request()))
				synctest.Wait()
			}
		},
	} {
		inRig(t, func(r *rig) {
			r.memory = newBudget(2 * oneReadMemory)
			broker := newSessionBroker(30, 256<<10)
			occupy(r, broker)
			if free := r.memory.limit - r.inUse(r.memory); free > 1<<20 {
				r.Fatalf("%s: %d bytes are still free", name, free)
			}

			began := time.Now()
			c := r.newConsumer(r.connectTo(broker), positionsAt(20, 8))
			_, _ = c.conn.Write(frameOf(&kmsg.ProduceRequest{Version: 9, Acks: -1}))
			readFrame(r.T, c.conn)
			c.poll()
			c.poll()
			if c.positions[7] != 22 || time.Since(began) != 0 {
				r.Errorf("%s: after %v the live consumer is at %v", name, time.Since(began), c.positions)
			}
			c.positions = map[int32]int64{0: 99}
			if code := c.poll().Topics[0].Partitions[0].ErrorCode; code != kerr.OffsetOutOfRange.Code || time.Since(began) != 0 {
				r.Errorf("%s: after %v an offset past the end got the code %d", name, time.Since(began), code)
			}
		})
	}
}

func TestAStalledClientGivesWayToAReaderOfOldRecords(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(oneReadMemory)
		broker := newSessionBroker(30, 1<<20)
		stalled := r.newConsumer(r.connectTo(broker), positionsAt(20, 1))
		_, _ = stalled.conn.Write(frameOf(stalled.request()))
		synctest.Wait()

		began := time.Now()
		c := r.newConsumer(r.connectTo(broker), positionsAt(0, 1))
		c.poll()
		c.poll()
		if waited := time.Since(began); c.positions[0] != 10 || waited < stallTimeout || waited > 2*stallTimeout {
			r.Errorf("after %v it is at %v", waited, c.positions)
		}
	})
}

// A slowLink lets its reader have 320 KiB a second.
type slowLink struct{ net.Conn }

func (l slowLink) Read(p []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return l.Conn.Read(p[:min(len(p), 32<<10)])
}

func TestACrowdOnSlowLinksIsServedInTurn(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(oneReadMemory)
		broker := newSessionBroker(30, 1<<20)
		slow := r.newConsumer(slowLink{r.connectTo(broker)}, positionsAt(20, 1))
		var polls sync.WaitGroup
		polls.Go(func() { slow.poll() })
		synctest.Wait()

		began := time.Now()
		waiting := r.newConsumer(r.connectTo(broker), positionsAt(0, 1))
		waiting.poll()
		waiting.poll()
		waited := time.Since(began)
		polls.Wait()
		if slow.positions[0] != 21 || waiting.positions[0] != 10 || waited <= stallTimeout {
			r.Errorf("after %v the slow consumer is at %v, and the other at %v", waited, slow.positions, waiting.positions)
		}
	})
}

func TestStepsHoldAllBytesInOrder(t *testing.T) {
	pieces := net.Buffers{[]byte("ab"), nil, []byte("cdefgh"), []byte("i"), []byte("jkl")}
	for size := 1; size < 14; size++ {
		var steps [][]byte
		for step := range inSteps(pieces, size) {
			steps = append(steps, bytes.Join(step, nil))
		}
		if want := slices.Collect(slices.Chunk([]byte("abcdefghijkl"), size)); !slices.EqualFunc(steps, want, bytes.Equal) {
			t.Errorf("steps of %d bytes are %q", size, steps)
		}
	}
}

// The crowd is content to wait for long, and a consumer that has live partitions too is not.
func TestACrowdStarvesNoConsumerThatAlsoReadsLiveRecords(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(oneReadMemory + 1<<20)
		ctx, stop := context.WithTimeout(r.Context(), time.Minute)
		var crowd sync.WaitGroup
		defer crowd.Wait()
		defer stop()
		for range 20 {
			crowd.Go(func() {
				for ctx.Err() == nil {
					release, _ := r.reserveOldRead(ctx, oneReadMemory)
					time.Sleep(100 * time.Millisecond)
					release()
				}
			})
		}
		synctest.Wait()
		c := r.newConsumer(r.connectTo(newSessionBroker(1000, 2*smallReply)), map[int32]int64{0: 0, 3: 20})
		began := time.Now()
		for polls := int64(1); c.positions[0] == 0; polls++ {
			pollBegan := time.Now()
			c.poll()
			if c.positions[3] != 20+polls || time.Since(pollBegan) > slowReadTimeout {
				r.Fatalf("fetch %d took %v, and ended at %v", polls, time.Since(pollBegan), c.positions)
			}
			if polls > 15 {
				r.Fatalf("no old record has come in %v", time.Since(began))
			}
		}
	})
}

func TestABatchThatNeedsMoreThanIsFreeComesWithTheNextFetch(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(oneReadMemory)
		r.add(4, fake.SegmentOfBatches(r.T, 0, 1, 3<<20))
		c := r.newConsumer(r.connectTo(newSessionBroker(30, 100)), map[int32]int64{4: 0})
		began := time.Now()
		for _, want := range []int64{0, 1} {
			c.poll()
			if c.positions[4] != want || time.Since(began) != 0 {
				r.Errorf("after %v it is at %v, want %d", time.Since(began), c.positions, want)
			}
		}
		if left := r.inUse(r.memory); left != 0 {
			r.Errorf("%d bytes are still in use", left)
		}
	})
}

func TestLiveRequestsDoNotWaitBehindThoseForOldRecords(t *testing.T) {
	inRig(t, func(r *rig) {
		size := 2 * smallRequest
		r.requests, r.oldRequests = newBudget(int64(size)), newBudget(int64(size))
		began := time.Now()
		for _, reader := range []oldReader{{active: true}, {}} {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			_, err := r.reserveRequest(ctx, kmsg.Fetch, size, &reader, func() {})
			if err != nil || time.Since(began) != 0 {
				r.Errorf("it waited %v: %v", time.Since(began), err)
			}
		}
	})
}

// randomReply has every kind of field, and no partition that is out of range.
func randomReply(random *rand.Rand, version int16) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{Version: version, ThrottleMillis: random.Int32()}
	resp.UnknownTags.Set(9, []byte("reply"))
	for i := range random.IntN(3) + 1 {
		topic := kmsg.FetchResponseTopic{Topic: fmt.Sprint("topic", i), TopicID: [16]byte{byte(i)}}
		for index := range random.Int32N(4) + 1 {
			answer := kmsg.NewFetchResponseTopicPartition()
			answer.Partition, answer.HighWatermark = index, random.Int64()
			answer.ErrorCode = []int16{0, kerr.NotLeaderForPartition.Code}[random.IntN(2)]
			answer.CurrentLeader.LeaderID = random.Int32N(2) - 1
			answer.RecordBatches = [][]byte{nil, {}, {0}, fake.Noise(1, random.IntN(3*streamBufferSize))}[random.IntN(4)]
			for range random.IntN(3) {
				answer.AbortedTransactions = append(answer.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: random.Int64()})
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	resp.Topics[0].Partitions[0].RecordBatches = fake.Noise(2, 2*smallReply)
	return resp
}

func TestStreamedAndEncodedRepliesAreTheBrokersByteForByte(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(0)
		random := rand.New(rand.NewPCG(1, 0))
		req := fetchOf(1<<20, 20)
		for req.Version = oldestVersions[kmsg.Fetch]; req.Version <= req.MaxVersion(); req.Version++ {
			for range 4 {
				header := []byte{0, 0, 0, 0, 0, 0, 0, 7}
				if req.IsFlexible() {
					header = append(header, 0)
				}
				resp := randomReply(random, req.Version)
				want := setFrameSize(resp.AppendTo(bytes.Clone(header)))
				if got := bytes.Join(encodeReply(header, resp), nil); !bytes.Equal(got, want) {
					r.Errorf("version %d: the encoded reply differs", req.Version)
				}
				client := r.cannedBroker(want)
				_, err := client.Write(frameOf(req))
				must(r.T, err)
				if got := readFrame(r.T, client); !bytes.Equal(got, want[sizeBytes:]) {
					r.Errorf("version %d: the streamed reply differs", req.Version)
				}
			}
		}
	})
}

func TestAStreamedReplyHidesOutOfRangeAndHasTheWholeLogsStart(t *testing.T) {
	inRig(t, func(r *rig) {
		r.memory = newBudget(0)
		must(r.T, r.manager().SetLogStart(r.Context(), orders(1), 0, 3))
		answers := r.fetch(fetchOf(1<<20, 4, 25), 2*smallReply)
		if answers[0].ErrorCode != 0 || answers[1].LogStartOffset != 3 || len(answers[1].RecordBatches) != 2*smallReply {
			r.Errorf("got the code %d, and the log start %d", answers[0].ErrorCode, answers[1].LogStartOffset)
		}
	})
}
