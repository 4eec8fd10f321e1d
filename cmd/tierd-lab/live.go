package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// liveFigures are of clients that use only what the broker still has.
type liveFigures struct{ produce, fetch, produceMs, fetchMs float64 }

func (b *bench) gateway(ctx context.Context) error {
	return b.repeat(ctx, present(b.offload), func(s *subject, ctx context.Context, mb int64) error {
		direct, err := s.live(ctx, mb, s.broker.Direct)
		if err != nil {
			return err
		}
		through, err := s.live(ctx, mb, s.broker.Addr)
		s.record(liveProduce, through.produce/direct.produce*100)
		s.record(liveFetch, through.fetch/direct.fetch*100)
		s.record(produceDelay, (through.produceMs-direct.produceMs)*1000)
		s.record(fetchDelay, (through.fetchMs-direct.fetchMs)*1000)
		return err
	})
}

// live uses franz-go's producer and consumer.
func (s *subject) live(ctx context.Context, mb int64, address string) (f liveFigures, err error) {
	client, err := s.cluster.Client(kgo.SeedBrokers(address), kgo.ProducerLinger(0))
	if err != nil {
		return f, err
	}
	defer client.Close()
	t, err := s.fill(ctx, 0, 1<<30)
	if err != nil {
		return f, err
	}
	records, began := mb<<20/2/lab.RecordSize, time.Now()
	if err := lab.Produce(ctx, client, t.name, 0, records, nil); err != nil {
		return f, err
	}
	f.produce, began = 1/time.Since(began).Seconds(), time.Now()
	if err := s.cluster.Consume(ctx, t.name, 0, func(r *kgo.Record) (bool, error) { return r.Offset < records-1, nil }, kgo.SeedBrokers(address)); err != nil {
		return f, err
	}
	f.fetch = 1 / time.Since(began).Seconds()

	produces, fetches := make([]float64, mb), make([]float64, mb)
	for i := range mb {
		if produces[i], err = produceOne(ctx, client, t); err != nil {
			return f, err
		}
		if fetches[i], err = fetch(ctx, client.SeedBrokers()[0], &place{topic: t, offset: records + i}); err != nil {
			return f, err
		}
	}
	f.produceMs, f.fetchMs = percentile(produces, 0.5), percentile(fetches, 0.5)
	return f, s.dropTopics(ctx)
}
