package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/site"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// Limits of a restore. An order must fit one record.
const (
	maxPartitions = 8000
	maxSkip       = 1 << 40
)

// A Request is what the user asks for. Only Topic is required.
type Request struct {
	Topic, TopicID, To string
	Until              time.Time
	Skip               int64 // offsets that are left unused after the restored ones
	Replicas           int
	Settings           map[string]string
}

// A Plan says all that a restore will do. Its JSON is that of `tierd restore --json`.
type Plan struct {
	Topic      string            `json:"topic"`
	TopicID    segment.UUID      `json:"topicId"`
	To         string            `json:"to"`
	State      State             `json:"state"`
	Replicas   int               `json:"replicas"`
	Settings   map[string]string `json:"settings"`
	Partitions []Partition       `json:"partitions"`
	Remarks    []string          `json:"remarks"`

	site  *site.Site
	order order
}

// A State says how far earlier attempts have come.
type State string

// The states.
const (
	New   State = "new"
	Begun State = "begun" // the first attempt's offsets stand
	Done  State = "done"
)

// heldOrder returns nil if the name is not held.
func heldOrder(ctx context.Context, s *site.Site, topic string) (*order, error) {
	if s.KafkasManager() {
		return nil, errors.New("a restore needs tierd's metadata manager on every broker; see docs/migrating.md")
	}
	holds, err := s.Metadata.Holds(ctx, true)
	if errors.Is(err, rlmm.ErrNoTopic) {
		return nil, fmt.Errorf("the cluster has no %s; start its brokers with tierd first", rlmm.TopicName)
	} else if _, held := holds[topic]; err != nil || !held {
		return nil, err
	}
	o, err := parseOrder(topic, holds[topic].Order)
	return &o, err
}

// NewPlan changes nothing. The site must be connected.
func NewPlan(ctx context.Context, s *site.Site, r Request) (*Plan, error) {
	p := &Plan{Topic: r.Topic, To: cmp.Or(r.To, r.Topic), State: New, Remarks: []string{}, site: s}
	if err := segment.CheckTopicName(p.To); err != nil {
		return nil, err
	} else if r.Skip < 0 || r.Skip > maxSkip {
		return nil, fmt.Errorf("cannot skip %d offsets; use 0 to %d", r.Skip, int64(maxSkip))
	}
	begun, err := heldOrder(ctx, s, p.To)
	if err != nil {
		return nil, err
	} else if begun != nil {
		if r.TopicID = cmp.Or(r.TopicID, begun.Source.String()); r.TopicID != begun.Source.String() {
			return nil, fmt.Errorf("%s is being restored from the topic id %s; finish that, or end it with --cancel", p.To, begun.Source)
		}
		p.State, p.order = Begun, *begun
	}
	source, err := catalog.One(ctx, s.Bucket, r.Topic, r.TopicID)
	if err != nil {
		return nil, err
	}
	p.TopicID = source.ID
	if err := p.planPartitions(ctx, source, r); err != nil {
		return nil, err
	}
	if _, exists := s.Cluster.Topics[p.To]; exists && begun == nil {
		if p.State = Done; !p.restored() {
			return nil, fmt.Errorf("the cluster has a topic %s; choose another name with --to", p.To)
		}
	}
	return p, p.planTopic(ctx, source, r)
}

func (p *Plan) planPartitions(ctx context.Context, source catalog.Topic, r Request) error {
	count, until := source.Count(), int64(math.MaxInt64)
	if p.State == Begun {
		count = int32(len(p.order.Seeds))
	} else if !r.Until.IsZero() {
		until = r.Until.UnixMilli()
	}
	if count > maxPartitions {
		return fmt.Errorf("%s has %d partitions, and a restore takes up to %d; read it with `tierd replica`", p.Topic, count, maxPartitions)
	}
	reader, err := p.site.Reader("")
	if err != nil {
		return err
	}
	reader.Follow(func(segment.Metadata) (none segment.Metadata, _ bool) { return none, false })
	indexes := func(yield func(int32, error) bool) {
		for i := int32(0); i < count && yield(i, nil); i++ {
		}
	}
	for partition, err := range ordered.Map(ctx, indexes, 4, func(ctx context.Context, i int32) (Partition, error) {
		if err := source.Partition(i).NoteError; err != nil {
			return Partition{}, fmt.Errorf("%w; or delete it, to restore without the log start and the settings", err)
		}
		stored, err := catalog.Load(ctx, p.site.Bucket, source.Partition(i), nil)
		if err != nil {
			return Partition{}, err
		}
		if p.State == Begun {
			d := p.order.Seeds[i]
			if d.End == d.Start { // nothing is restored, and both lie after any offsets that are skipped
				d.End = 0
			}
			partition, err := planPartition(ctx, reader, i, stored, d.End, until)
			partition.continueAt(d.Next)
			return partition, err
		}
		partition, err := planPartition(ctx, reader, i, stored, math.MaxInt64, until)
		partition.continueAt(partition.End + r.Skip)
		return partition, err
	}) {
		if err != nil {
			return err
		}
		p.Partitions = append(p.Partitions, partition)
	}
	return nil
}

// restored reports whether the topic that exists is what this plan would make.
func (p *Plan) restored() bool {
	return slices.ContainsFunc(p.Partitions, func(partition Partition) bool {
		to := p.site.Cluster.Topics[p.To].Partition(partition.Index)
		copies, _ := p.site.Metadata.Copies(to) // a failure is a "no"
		return len(partition.parts) > 0 && slices.ContainsFunc(copies, func(m segment.Metadata) bool {
			return m.ID == partition.parts[len(partition.parts)-1].metadata(to).ID
		})
	})
}
