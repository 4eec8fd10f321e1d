package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/segment"
)

const benchPrefix = "bench-"

// A topic is one partition. Its closed segments hold size bytes, and the offsets before end.
type topic struct {
	name      string
	id        kadm.TopicID
	bases     []int64
	end, size int64
	partition int32
	labelled  bool // Each record's value begins with its [topic.label].
}

// values repeat only after several chunks, so that they compress as unlike ones do.
var values = sync.OnceValue(func() (all [][]byte) {
	for i := range int64(16_000) {
		all = append(all, lab.Value("", i))
	}
	return all
})

// fill writes a backlog of closed segments, which are not yet tiered.
func (s *subject) fill(ctx context.Context, segments, segmentBytes int64) (t topic, err error) {
	s.serial++
	t.name, segmentBytes = fmt.Sprint(benchPrefix, s.serial), max(segmentBytes, 1<<20)
	s.topics = append(s.topics, t.name)
	if t.id, err = lab.CreateTopic(ctx, s.client, t.name, 1, s.cluster.Tiered().With(lab.Untiered, lab.Settings{"segment.bytes": fmt.Sprint(segmentBytes)})); err != nil {
		return t, err
	}
	first := kgo.AbortingFirstErrPromise(s.client)
	for i := range int(segments * segmentBytes / lab.RecordSize) {
		s.client.Produce(ctx, &kgo.Record{Topic: t.name, Value: values()[i%len(values())]}, first.Promise())
	}
	if err := first.Err(); err != nil {
		return t, err
	}
	files := s.broker.LocalSegments(t.name, 0)
	for i, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return t, err
		}
		t.end, _ = strconv.ParseInt(strings.TrimSuffix(info.Name(), ".log"), 10, 64)
		if i < len(files)-1 {
			t.bases, t.size = append(t.bases, t.end), t.size+info.Size()
		}
	}
	return t, nil
}

// tier returns how long the upload took from its first request, and its CPU seconds.
func (s *subject) tier(ctx context.Context, topics ...topic) (took time.Duration, cpu float64, err error) {
	syscall.Sync() // Writing the backlog out must not run beside what is measured.
	if !s.tiers {
		return 0, 0, nil
	}
	s.store.firstWrite.Store(0)
	goal, before := s.store.manifests.Load(), s.cpu()
	for _, t := range topics {
		goal += int64(len(t.bases))
		if err := lab.Alter(ctx, s.client, t.name, lab.Settings{"local.retention.bytes": "1", "remote.storage.enable": s.cluster.Tiered()["remote.storage.enable"]}); err != nil {
			return 0, 0, err
		}
	}
	for s.store.manifests.Load() < goal {
		time.Sleep(5 * time.Millisecond)
		if ctx.Err() != nil {
			return 0, 0, fmt.Errorf("the upload did not end: %w", ctx.Err())
		}
	}
	took, cpu = time.Since(time.Unix(0, s.store.firstWrite.Load())), s.cpu()-before
	return took, cpu, lab.Poll(ctx, time.Minute, func(context.Context) error {
		for _, t := range topics {
			if len(s.broker.LocalSegments(t.name, 0)) > 1 {
				return errors.New("the local segments stay")
			}
		}
		syscall.Sync()
		return nil
	})
}

// tiered makes count topics whose closed segments are only in the bucket.
func (s *subject) tiered(ctx context.Context, count int, segments, segmentBytes int64) (topics []topic, err error) {
	topics = make([]topic, count)
	for i := range topics {
		if topics[i], err = s.fill(ctx, segments, segmentBytes); err != nil {
			return topics, err
		}
	}
	s.store.unshaped.Store(true)
	defer s.store.unshaped.Store(false)
	_, _, err = s.tier(ctx, topics...)
	return topics, err
}

// A place is where a reader is.
type place struct {
	topic
	offset int64
	moved  time.Time
}

// fetchOnce asks for 1 MiB of each place, as a consumer does by default, and moves them on.
func fetchOnce(ctx context.Context, broker kmsg.Requestor, places ...*place) error {
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.MaxWaitMillis, req.MinBytes = 50<<20, 500, 1
	asked := map[topicPartition]*place{}
	for i, at := range places {
		if i == 0 || places[i-1].name != at.name {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: at.name, TopicID: at.id})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.partition, at.offset, 1<<20
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
		// A reply has either the name or the id, by its version.
		asked[topicPartition{name: at.name, partition: at.partition}] = at
		asked[topicPartition{id: at.id, partition: at.partition}] = at
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			at := asked[topicPartition{t.Topic, t.TopicID, answer.Partition}]
			if at == nil {
				return fmt.Errorf("the reply to a fetch of %s has a partition that was not asked for", places[0].name)
			}
			if err := at.advance(answer); err != nil {
				return fmt.Errorf("fetch %s-%d at offset %d: %w", at.name, at.partition, at.offset, err)
			}
		}
	}
	return nil
}

type topicPartition struct {
	name      string
	id        kadm.TopicID
	partition int32
}

// advance moves the place past the batches of an answer, which must go on from it with no gap.
func (at *place) advance(answer kmsg.FetchResponseTopicPartition) error {
	// As Java's consumer does, ask again after an unknown error: Kafka's own metadata manager gives one while it starts.
	err := kerr.ErrorForCode(answer.ErrorCode)
	failedForGood := err != nil && !kerr.IsRetriable(err) && !errors.Is(err, kerr.UnknownServerError)
	if failedForGood {
		return err
	}
	from := at.offset
	for data := answer.RecordBatches; ; {
		b, err := segment.ParseBatch(data)
		if err != nil || b.Size > int64(len(data)) { // The broker may cut the last batch.
			break
		}
		if b.FirstOffset > at.offset {
			return fmt.Errorf("the next batch begins at offset %d", b.FirstOffset)
		}
		isFirst := at.offset == from
		if isFirst && at.labelled && !bytes.Contains(data[:b.Size], at.label(b.FirstOffset)) {
			return errors.New("the batch holds another record")
		}
		at.offset, data = b.LastOffset+1, data[b.Size:]
	}
	if at.offset != from {
		at.moved = time.Now()
	}
	return nil
}

// fetch asks until it gets records, and returns the milliseconds that it took.
func fetch(ctx context.Context, broker kmsg.Requestor, at *place) (ms float64, err error) {
	began := time.Now()
	for from := at.offset; at.offset == from && err == nil; {
		err = fetchOnce(ctx, broker, at)
	}
	return time.Since(began).Seconds() * 1000, err
}

// scan reads the closed segments in order, and returns the MB per second.
func scan(ctx context.Context, broker kmsg.Requestor, t topic) (speed float64, err error) {
	began := time.Now()
	for at := (&place{topic: t}); at.offset < t.end && err == nil; {
		_, err = fetch(ctx, broker, at)
	}
	return float64(t.size) / 1e6 / time.Since(began).Seconds(), err
}

// circle returns what fetches t in order, again and again.
func (s *subject) circle(ctx context.Context, t topic) func() (ms float64, err error) {
	at := &place{topic: t}
	return func() (float64, error) {
		if at.offset >= at.end {
			at.offset = 0
		}
		return fetch(ctx, s.connection(), at)
	}
}

func (s *subject) connection() kmsg.Requestor { return s.client.SeedBrokers()[0] }

func (s *subject) dropTopics(ctx context.Context) error {
	if len(s.topics) == 0 {
		return nil
	}
	_, err := kadm.NewClient(s.client).DeleteTopics(ctx, s.topics...)
	s.client.PurgeTopicsFromClient(s.topics...)
	s.topics = nil
	time.Sleep(time.Second) // The deletes should not run beside the next measurement.
	return err
}
