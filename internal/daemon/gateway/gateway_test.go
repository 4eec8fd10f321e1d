package gateway

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a gateway whose broker starts at offset 20 in every partition, in
// virtual time. The bucket has offsets 0 to 9 of the first three.
type rig struct {
	*testing.T
	*gateway
	log     *fake.Log
	store   *fake.Store
	bucket  *rsm.Bucket
	trouble error
	policy  Policy
	bounds  Bounds

	leaderEpoch   int32
	greatestLocal int64
}

// answerEach gives each key the answer that is made for it.
func answerEach[K comparable, V any](keys []K, answer func(K) V) map[K]V {
	answers := map[K]V{}
	for _, key := range keys {
		answers[key] = answer(key)
	}
	return answers
}

func (r *rig) Resolve(_ context.Context, keys ...segment.Partition) map[segment.Partition]Resolved {
	return answerEach(keys, func(p segment.Partition) Resolved { return Resolved{orders(p.Index), r.leaderEpoch, r.trouble} })
}

func (r *rig) Partitions(context.Context, string) ([]segment.Partition, error) {
	return []segment.Partition{orders(0), orders(3)}, nil
}

func (r *rig) Policies(_ context.Context, topics ...string) map[string]TopicPolicy {
	return answerEach(topics, func(string) TopicPolicy { return TopicPolicy{r.policy, r.trouble} })
}

func (r *rig) Bounds(_ context.Context, partitions ...segment.Partition) map[segment.Partition]PartitionBounds {
	return answerEach(partitions, func(segment.Partition) PartitionBounds { return PartitionBounds{Bounds: r.bounds} })
}

func (r *rig) GreatestTimestamp(context.Context, segment.Partition) (int64, error) {
	return r.greatestLocal, nil
}

func orders(index int32) segment.Partition {
	return segment.Partition{TopicID: fake.Partition.TopicID, Topic: "orders", Index: index}
}

func (r *rig) manager() *rlmm.Manager { return r.Metadata.(*rlmm.Manager) }

func (r *rig) add(index int32, s fake.Segment) {
	ctx := r.Context()
	s.ID.Partition.Index = index
	must(r.T, r.manager().Start(ctx, s.Metadata))
	must(r.T, s.Upload(ctx, r.bucket))
	must(r.T, r.manager().Finish(ctx, s.ID.Partition, rlmm.Update{Segment: s.ID.UUID}))
}

func inRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		r := &rig{T: t, log: fake.NewLog(1), store: fake.NewStore(), policy: Policy{Tiered: true}, bounds: Bounds{Start: 20, Stable: 25, End: 30}}
		bucket, err := rsm.New(r.store, rsm.Options{})
		must(t, err)
		r.bucket = bucket
		cache, err := chunkcache.Open(chunkcache.Options{Limit: 64 << 20})
		must(t, err)
		defer cache.Close()
		reader := fetch.New(bucket, cache, fetch.Options{IndexMemory: 1 << 20})
		defer reader.Close()
		quiet := func(string, error) {}
		metadata := rlmm.New(r.log, rlmm.Options{BrokerID: 1, Bucket: bucket, Offload: true, Report: quiet})
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() { metadata.Run(ctx) })
		r.gateway = newGateway(Upstream{Cluster: r, Metadata: metadata}, Options{Reader: reader, ReadTimeout: 10 * time.Second, Report: quiet})
		for index := range int32(3) {
			r.add(index, fake.NewSegment(t, 0, 9))
		}
		test(r)
	})
}

// connect returns the two ends that a proxyConnection joins, and a channel that is closed when it has ended.
func (r *rig) connect() (client, broker net.Conn, ended chan struct{}) {
	client, near := net.Pipe()
	far, broker := net.Pipe()
	ended = make(chan struct{})
	go func() {
		defer close(ended)
		r.serve(r.Context(), near, func(context.Context) (net.Conn, error) { return far, nil })
	}()
	r.Cleanup(func() { <-ended })
	return client, broker, ended
}

func frameOf(req kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, req, 7) }

func readFrame(t testing.TB, conn net.Conn) []byte {
	var size [4]byte
	_, err := io.ReadFull(conn, size[:])
	must(t, err)
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err = io.ReadFull(conn, frame)
	must(t, err)
	return frame
}

func fetchOf(maxBytes int32, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.Topics = 11, maxBytes, []kmsg.FetchRequestTopic{{Topic: "orders"}}
	for i, offset := range offsets {
		p := kmsg.FetchRequestTopicPartition{Partition: int32(i), FetchOffset: offset, PartitionMaxBytes: 1 << 20}
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// liveBatch has that many bytes, or with 0 is none.
func liveBatch(offset int64, size int) []byte {
	if size == 0 {
		return nil
	}
	return batch.Encode(kmsg.RecordBatch{FirstOffset: offset, Records: make([]byte, size-segment.BatchHeaderSize)})
}

// play answers one request as the broker: code for the offsets outside 20 to 30, and a batch of live bytes for the others.
func (r *rig) play(broker net.Conn, code *kerr.Error, live int) error {
	var size uint32
	if err := binary.Read(broker, binary.BigEndian, &size); err != nil {
		return err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(broker, frame)
	h, _ := parseHeader(frame)
	if err != nil || h.request.ReadFrom(frame[h.size:]) != nil {
		return errOutOfStep
	}
	req := h.request.(*kmsg.FetchRequest)
	resp := &kmsg.FetchResponse{Version: req.Version}
	for _, t := range req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer := kmsg.FetchResponseTopicPartition{Partition: p.Partition, ErrorCode: code.Code}
			if p.FetchOffset >= 20 && p.FetchOffset <= 30 {
				answer.ErrorCode, answer.LogStartOffset, answer.RecordBatches = 0, 20, liveBatch(p.FetchOffset, live)
				answer.HighWatermark = r.bounds.End
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	_, err = broker.Write(setFrameSize(resp.AppendTo([]byte{0, 0, 0, 0, 0, 0, 0, 7})))
	return err
}

// answer sends req, and plays the broker for as many requests as the gateway makes of it. The caller may read the reply, and then calls stop.
func (r *rig) answer(client, broker net.Conn, req *kmsg.FetchRequest, code *kerr.Error, live int) (stop func()) {
	var playing sync.WaitGroup
	playing.Go(func() {
		for r.play(broker, code, live) == nil {
		}
	})
	_, err := client.Write(frameOf(req))
	must(r.T, err)
	synctest.Wait()
	return func() {
		synctest.Wait()
		_ = broker.SetReadDeadline(time.Now())
		playing.Wait()
		_ = broker.SetReadDeadline(time.Time{})
	}
}

func (r *rig) exchange(client, broker net.Conn, req *kmsg.FetchRequest, code *kerr.Error, live int) []kmsg.FetchResponseTopicPartition {
	defer r.answer(client, broker, req, code, live)()
	resp := &kmsg.FetchResponse{Version: req.Version}
	must(r.T, resp.ReadFrom(readFrame(r.T, client)[4:]))
	return resp.Topics[0].Partitions
}

func TestOnlyAConsumersOutOfRangeIsFilled(t *testing.T) {
	inRig(t, func(r *rig) {
		client, broker, _ := r.connect()
		expect := func(name string, req *kmsg.FetchRequest, code *kerr.Error, wantCode int16, wantBytes int) {
			if got := r.exchange(client, broker, req, code, 0)[0]; got.ErrorCode != wantCode || len(got.RecordBatches) != wantBytes {
				r.Errorf("%s: got the code %d and %d bytes", name, got.ErrorCode, len(got.RecordBatches))
			}
		}
		outOfRange, retry := kerr.OffsetOutOfRange, kerr.KafkaStorageError.Code
		replica := fetchOf(1<<20, 4)
		replica.ReplicaID = 2
		expect("old", fetchOf(1<<20, 4), outOfRange, 0, 6*fake.BatchSize)
		expect("too small a limit", fetchOf(10, 4), outOfRange, 0, fake.BatchSize)
		expect("denied", fetchOf(1<<20, 4), kerr.TopicAuthorizationFailed, kerr.TopicAuthorizationFailed.Code, 0)
		expect("a replica", replica, outOfRange, outOfRange.Code, 0)
		expect("past the end", fetchOf(1<<20, 99), outOfRange, outOfRange.Code, 0)
		expect("a hole with no record", fetchOf(1<<20, 10), outOfRange, retry, 0)

		time.Sleep(recordsMaxAge)
		r.trouble = os.ErrDeadlineExceeded
		expect("no name", fetchOf(1<<20, 4), outOfRange, retry, 0)
		r.trouble = nil
		r.log.Recreate()
		time.Sleep(time.Minute)
		expect("lost metadata", fetchOf(1<<20, 4), outOfRange, retry, 0)
	})
}

func TestBadAndIdleClientsAreDisconnected(t *testing.T) {
	produce := frameOf(&kmsg.ProduceRequest{Version: 9})
	produce[14] = 1 // This is a tag in the header, behind which the broker would find other acks than we do.
	for name, c := range map[string]struct {
		send  []byte
		after time.Duration
	}{
		"silent":                 {nil, firstRequestTimeout},
		"half a frame":           {frameOf(fetchOf(1, 0))[:20], frameTimeout},
		"a frame past the limit": {binary.BigEndian.AppendUint32(nil, maxFrame+1), 0},
		"TLS on a plain port":    {[]byte{0x16, 3, 1, 2}, 0},
		"a fetch past the limit": {frameOf(fetchOf(1, make([]int64, 40_000)...))[:peekSize], 0},
		"a version too new":      {frameOf(&kmsg.FetchRequest{Version: 99}), 0},
		"a tagged header":        {produce, 0},
		"a long SASL handshake":  {frameOf(&kmsg.SASLHandshakeRequest{Mechanism: string(make([]byte, peekSize))})[:peekSize], 0},
	} {
		inRig(t, func(r *rig) {
			client, _, ended := r.connect()
			began := time.Now()
			_, _ = client.Write(c.send)
			<-ended
			if time.Since(began) != c.after {
				r.Errorf("%s: disconnected after %v, want %v", name, time.Since(began), c.after)
			}
		})
	}
}

func TestProduceWithNoReplyKeepsTheOrder(t *testing.T) {
	inRig(t, func(r *rig) {
		client, broker, _ := r.connect()
		for _, version := range []int16{3, 9} {
			go func() { _, _ = client.Write(frameOf(&kmsg.ProduceRequest{Version: version, TransactionID: new("t")})) }()
			readFrame(r.T, broker)
		}
		if got := r.exchange(client, broker, fetchOf(1, 0), kerr.OffsetOutOfRange, 0)[0]; len(got.RecordBatches) != fake.BatchSize {
			r.Errorf("got %d bytes", len(got.RecordBatches))
		}
	})
}

func FuzzRequest(f *testing.F) {
	for _, req := range []kmsg.Request{fetchOf(1, 0), &kmsg.FetchRequest{Version: 16}, &kmsg.ProduceRequest{Version: 9}, &kmsg.ListOffsetsRequest{Version: 7}} {
		f.Add(frameOf(req)[4:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		h, err := parseHeader(frame)
		if err != nil {
			return
		}
		if key := kmsg.Key(binary.BigEndian.Uint16(frame)); !h.hasReply && key != kmsg.Produce {
			t.Errorf("%s is taken to have no reply", key.Name())
		}
		if h.request != nil {
			_ = h.request.ReadFrom(frame[h.size:]) // It may fail, but it must return.
		}
	})
}
