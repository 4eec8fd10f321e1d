package main

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// wideTopic has 4 MiB of each partition in the bucket, which is enough for read-ahead to begin.
func (l *large) wideTopic(ctx context.Context) ([]topic, error) {
	return l.shared(ctx, &l.wide, layout{topics: 1, partitions: l.scaled(500), segments: 1, records: 64, padding: 64 << 10})
}

// wideRequests compares requests for many partitions through the gateway with the same ones past it.
func (l *large) wideRequests(ctx context.Context) error {
	partitions, err := l.wideTopic(ctx)
	if err != nil {
		return err
	}
	if err := l.earliestOffsets(ctx, partitions); err != nil {
		return err
	}
	next := partitions[0].end + 1
	for _, c := range []struct{ row, address string }{{idleFetchDirect, l.broker.Direct}, {idleFetchBytes, l.broker.Addr}} {
		size, err := l.idleFetch(ctx, c.address, partitions, next)
		if err != nil {
			return err
		}
		l.record(c.row, size)
		next += activeRecords
	}
	return nil
}

func (l *large) earliestOffsets(ctx context.Context, partitions []topic) (err error) {
	routes := [2]route{{address: l.broker.Direct}, {address: l.broker.Addr}}
	for i, r := range routes {
		if routes[i].client, err = kgo.NewClient(kgo.SeedBrokers(r.address)); err != nil {
			return err
		}
		defer routes[i].client.Close()
	}
	ask := func(r route) error {
		want := offsetZero
		if r.address == l.broker.Direct {
			want = func(t topic) int64 { return t.end } // The broker itself has been trimmed.
		}
		return expectOffsets(ctx, r.client.SeedBrokers()[0], partitions, earliest, want)
	}
	// The first rounds are not counted: the broker's JVM is cold, and both are still busy with the uploads.
	const rounds = 201
	if _, _, err := inTurns(routes, rounds, ask); err != nil {
		return err
	}
	direct, through, err := inTurns(routes, rounds, ask)
	if err != nil {
		return err
	}
	l.record(earliestTime, through*1000)
	l.record(earliestRatio, through/direct)
	return nil
}

// A fetchMeter counts a client's fetches, and the bytes of their requests and replies.
type fetchMeter struct{ fetches, bytes atomic.Int64 }

func (m *fetchMeter) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.Fetch.Int16() {
		m.fetches.Add(1)
		m.bytes.Add(int64(e2e.BytesWritten + e2e.BytesRead))
	}
}

const activeRecords = 21

// idleFetch returns the median bytes of a fetch, while only the first partition gets records, from the offset next on.
func (l *large) idleFetch(ctx context.Context, address string, partitions []topic, next int64) (float64, error) {
	active := partitions[0]
	last := func(t topic) int64 {
		if t.partition == active.partition {
			return next - 1
		}
		return t.end
	}
	var meter fetchMeter
	consumer, err := newConsumer(address, partitions, func(t topic) kgo.Offset { return kgo.NewOffset().At(last(t)) }, kgo.WithHooks(&meter))
	if err != nil {
		return 0, err
	}
	defer consumer.Close()
	if err := expectEach(ctx, consumer, partitions, last); err != nil {
		return 0, err
	}
	var sizes []float64
	for offset := next; offset < next+activeRecords; offset++ {
		fetches, bytes := meter.fetches.Load(), meter.bytes.Load()
		if err := l.produceAt(ctx, active, offset); err != nil {
			return 0, err
		}
		if err := expectRecord(ctx, consumer, active, offset); err != nil {
			return 0, err
		}
		sizes = append(sizes, float64(meter.bytes.Load()-bytes)/float64(meter.fetches.Load()-fetches))
	}
	return percentile(sizes, 0.5), nil
}
