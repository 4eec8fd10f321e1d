package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/lab"
)

// These are the clients of the large phases. Each checks what it gets.

// The times of a ListOffsets that stand for the two ends of a log.
const latest, earliest = -1, -2

// expectOffsets asks for the offsets of all partitions at a time, in one request.
func expectOffsets(ctx context.Context, broker kmsg.Requestor, partitions []topic, at int64, want func(topic) int64) error {
	req := kmsg.NewPtrListOffsetsRequest()
	wanted := map[topicPartition]int64{}
	for i, t := range partitions {
		if i == 0 || partitions[i-1].name != t.name {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: t.name})
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = t.partition, at
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, p)
		wanted[topicPartition{name: t.name, partition: t.partition}] = want(t)
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("list the offsets of %s-%d: %w", t.Topic, p.Partition, err)
			}
			key := topicPartition{name: t.Topic, partition: p.Partition}
			if p.Offset != wanted[key] {
				return fmt.Errorf("%s-%d has offset %d at the time %d, and not %d", t.Topic, p.Partition, p.Offset, at, wanted[key])
			}
			delete(wanted, key)
		}
	}
	if len(wanted) > 0 {
		return fmt.Errorf("a list of offsets lacks %d partitions", len(wanted))
	}
	return nil
}

func offsetZero(topic) int64 { return 0 }

// A stubborn client asks again when its connection fails, as a consumer does.
type stubborn struct{ broker kmsg.Requestor }

func (s stubborn) Request(ctx context.Context, req kmsg.Request) (resp kmsg.Response, err error) {
	err = lab.Poll(ctx, patience, func(ctx context.Context) (err error) {
		resp, err = s.broker.Request(ctx, req)
		return err
	})
	return resp, err
}

// crowd runs count clients at once, each with a connection of its own.
func crowd(ctx context.Context, address string, count int64, work func(ctx context.Context, i int, broker kmsg.Requestor) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for i := range int(count) {
		g.Go(func() error {
			client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.RequestTimeoutOverhead(30*time.Second))
			if err != nil {
				return err
			}
			defer client.Close()
			return work(ctx, i, stubborn{client.SeedBrokers()[0]})
		})
	}
	return g.Wait()
}

func startsOf(partitions ...topic) (places []*place) {
	for _, t := range partitions {
		places = append(places, &place{topic: t})
	}
	return places
}

// readAll reads the closed segments as one consumer does: the partition that has waited longest comes first in each fetch.
func readAll(ctx context.Context, broker kmsg.Requestor, partitions ...topic) error {
	for left := startsOf(partitions...); len(left) > 0; {
		slices.SortStableFunc(left, func(a, b *place) int { return a.moved.Compare(b.moved) })
		if err := fetchOnce(ctx, broker, left...); err != nil {
			return err
		}
		left = slices.DeleteFunc(left, func(at *place) bool { return at.offset >= at.end })
	}
	return nil
}

// newConsumer returns franz-go's consumer, which uses fetch sessions. It waits as long for records as Java's does.
func newConsumer(address string, partitions []topic, from func(topic) kgo.Offset, opts ...kgo.Opt) (*kgo.Client, error) {
	offsets := map[string]map[int32]kgo.Offset{}
	for _, t := range partitions {
		if offsets[t.name] == nil {
			offsets[t.name] = map[int32]kgo.Offset{}
		}
		offsets[t.name][t.partition] = from(t)
	}
	return kgo.NewClient(append(opts,
		kgo.SeedBrokers(address), kgo.ConsumePartitions(offsets), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(500*time.Millisecond), kgo.MetadataMinAge(200*time.Millisecond),
	)...)
}

// nextRecord waits for the consumer's next record.
func nextRecord(ctx context.Context, consumer *kgo.Client) (*kgo.Record, error) {
	for {
		fetches := consumer.PollRecords(ctx, 1)
		for r := range fetches.RecordsAll() {
			return r, nil
		}
		if err := fetches.Err(); err != nil && !kerr.IsRetriable(err) {
			return nil, err
		}
	}
}

// expectRecord fails unless the consumer's next record is that of t at offset.
func expectRecord(ctx context.Context, consumer *kgo.Client, t topic, offset int64) error {
	r, err := nextRecord(ctx, consumer)
	if err != nil {
		return err
	}
	if r.Offset != offset || !bytes.HasPrefix(r.Value, t.label(offset)) {
		return fmt.Errorf("expected the record %s, and got offset %d with the value %.30q", t.label(offset), r.Offset, r.Value)
	}
	return nil
}

// expectEach takes one record of each partition, in any order. Each must be the one at the offset that want gives.
func expectEach(ctx context.Context, consumer *kgo.Client, partitions []topic, want func(topic) int64) error {
	labels := map[topicPartition][]byte{}
	for _, t := range partitions {
		labels[topicPartition{name: t.name, partition: t.partition}] = t.label(want(t))
	}
	for len(labels) > 0 {
		r, err := nextRecord(ctx, consumer)
		if err != nil {
			return err
		}
		key := topicPartition{name: r.Topic, partition: r.Partition}
		if labels[key] == nil || !bytes.HasPrefix(r.Value, labels[key]) {
			return fmt.Errorf("%s-%d gave an unexpected record at offset %d: %.30q", r.Topic, r.Partition, r.Offset, r.Value)
		}
		delete(labels, key)
	}
	return nil
}
