package restore

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// Progress is told of each step, and how far it is. total is 0 if it has no parts. Calls may overlap.
type Progress func(step string, done, total int64)

// Apply carries the plan out. After any failure, a new plan goes on from there.
func (p *Plan) Apply(ctx context.Context, progress Progress) error {
	if p.State == Done {
		return nil
	}
	h := &hold{site: p.site, topic: p.To, order: p.order}
	if _, exists := p.site.Cluster.Topics[p.To]; !exists {
		progress("seeding the partitions", 0, 0)
		if err := p.seed(ctx, h); err != nil {
			return err
		}
		progress("creating the topic", 0, 0)
		if err := p.create(ctx, h); err != nil {
			return err
		}
	}
	waiting, err := p.claim(ctx, h)
	if err != nil {
		return err
	}
	if err := p.bind(ctx, h.order.Target, waiting, progress); err != nil {
		return err
	}
	progress("adding the replicas", 0, 0)
	if err := p.replicate(ctx, h.order.Seeds); err != nil {
		return err
	}
	if err := p.setRetention(ctx); err != nil {
		return err
	}
	return h.lift(ctx)
}

func (p *Plan) seed(ctx context.Context, h *hold) error {
	brokers := inTurns(p.site.Cluster.Brokers)
	h.order = order{Version: orderVersion, Source: p.TopicID}
	for i, partition := range p.Partitions {
		h.order.Seeds = append(h.order.Seeds, seed{brokers[i%len(brokers)], partition.Start, partition.End, partition.Next})
	}
	return h.command(ctx, stepSeed)
}

// claim makes sure that the topic is the one that was seeded, and returns the partitions that are not served yet.
func (p *Plan) claim(ctx context.Context, h *hold) (waiting []Partition, err error) {
	topic := p.site.Cluster.Topics[p.To]
	if target := h.order.Target; target != (segment.UUID{}) && target != topic.ID || len(topic.Partitions) != len(p.Partitions) {
		return nil, fmt.Errorf("something else has created or changed the topic %s; delete it, and stop the clients that create it", p.To)
	}
	summaries, err := p.site.Metadata.Summaries()
	if err != nil {
		return nil, err
	}
	for _, partition := range p.Partitions {
		if !summaries[topic.Partition(partition.Index)].Served {
			waiting = append(waiting, partition)
		}
	}
	if waiting == nil {
		return nil, nil
	}
	h.order.Target = topic.ID
	if err := h.command(ctx, stepClear); err != nil {
		return nil, err
	}
	return waiting, p.checkSeeded(ctx, waiting)
}

// bind releases each partition once its segments are stored and checked.
func (p *Plan) bind(ctx context.Context, target segment.UUID, waiting []Partition, progress Progress) error {
	var done atomic.Int64
	var total int64
	for _, partition := range waiting {
		total += int64(len(partition.parts))
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for _, partition := range waiting {
		g.Go(func() error {
			to := segment.Partition{TopicID: target, Topic: p.To, Index: partition.Index}
			segments, err := copyParts(ctx, p.site.Bucket, partition, to, p.site.Cluster.ID, func() { progress("copying the segments", done.Add(1), total) })
			if err == nil && !p.site.Offload {
				err = p.setLogStart(ctx, partition)
			}
			if err != nil {
				return fmt.Errorf("restore %s: %w", to, err)
			}
			return p.site.Metadata.Adopt(ctx, to, segments, partition.Start)
		})
	}
	return g.Wait()
}
