package audit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/admin"
	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const collectBatch = 1000

// A verdict is why a segment's objects go or stay.
type verdict struct {
	garbage bool
	reason  string
}

var (
	inUse        = verdict{}
	deletedTopic = verdict{true, "deleted topic"}
	expired      = verdict{true, "deleted segment"}
	failedCopy   = verdict{true, "failed copy"}
	named        = verdict{true, "named with --topic-id"}
	young        = verdict{false, "too young"}
	inGrace      = verdict{false, "within delete.grace.ms"}
	inFlight     = verdict{false, "its broker may still finish it"}
	foreign      = verdict{false, "another cluster's"}
	unknown      = verdict{false, "unknown to the metadata, and perhaps the only copy"}
)

// A Heap is the segments of one topic that go, or stay, for one reason. It is one line of `tierd gc --json`.
type Heap struct {
	Topic    string       `json:"topic"`
	TopicID  segment.UUID `json:"topicId"`
	Garbage  bool         `json:"garbage"`
	Reason   string       `json:"reason"`
	Segments int64        `json:"segments"`
	Bytes    int64        `json:"bytes"`
	Uploads  int64        `json:"openUploads"`
}

// A Collector finds garbage. After a loss of disks every object looks unowned, so unknown never means deleted.
type Collector struct {
	Bucket   *rsm.Bucket
	Metadata *rlmm.Manager // loaded
	Cluster  admin.Cluster
	// Named are the topic ids whose unknown objects go too.
	Named     []segment.UUID
	OlderThan time.Duration
	Grace     time.Duration
	Apply     bool

	heaps     map[Heap]*Heap
	summaries map[segment.Partition]rlmm.Summary
	holds     map[string]rlmm.Hold
}

// Collect returns what it has found, and with Apply removed, also with an error.
func (c *Collector) Collect(ctx context.Context) (heaps []Heap, err error) {
	c.heaps = map[Heap]*Heap{}
	err = c.collect(ctx)
	for _, h := range c.heaps {
		heaps = append(heaps, *h)
	}
	slices.SortFunc(heaps, func(a, b Heap) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), slices.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Reason, b.Reason))
	})
	return heaps, err
}

func (c *Collector) collect(ctx context.Context) error {
	topics, err := catalog.Topics(ctx, c.Bucket, "")
	if err != nil {
		return err
	}
	uploads := map[segment.Partition][]rsm.Listed{}
	for l, err := range c.Bucket.Uploads(ctx) {
		if err != nil {
			return err
		}
		uploads[l.ID.Partition] = append(uploads[l.ID.Partition], l)
	}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if err := c.partition(ctx, p, uploads[p.Partition]); err != nil {
				return err
			}
			delete(uploads, p.Partition)
		}
	}
	for p, open := range uploads {
		if err := c.partition(ctx, catalog.Partition{Partition: p}, open); err != nil {
			return err
		}
	}
	return nil
}

func (c *Collector) copies(p segment.Partition) (map[segment.UUID]segment.Metadata, error) {
	all, err := c.Metadata.Copies(p)
	copies := map[segment.UUID]segment.Metadata{}
	for _, m := range all {
		copies[m.ID.UUID] = m
	}
	return copies, err
}

func (c *Collector) partition(ctx context.Context, p catalog.Partition, uploads []rsm.Listed) error {
	copies, err := c.copies(p.Partition)
	if err != nil {
		return err
	}
	open := map[segment.UUID]rsm.Listed{}
	for _, l := range uploads {
		open[l.ID.UUID] = l
	}
	var suspects []rsm.Listed
	var kept bool
	flush := func() error {
		all, err := c.settle(ctx, p, suspects, open)
		suspects, kept = nil, kept || !all
		return err
	}
	unlisted := maps.Clone(open)
	for l, err := range c.Bucket.Walk(ctx, p.Partition, 0) {
		if err == nil && len(suspects) == collectBatch {
			err = flush()
		}
		if delete(unlisted, l.ID.UUID); err != nil {
			return err
		} else if copies[l.ID.UUID].State != segment.CopyFinished || !c.Cluster.Has(p.Partition) {
			suspects = append(suspects, l)
		}
	}
	if suspects = slices.AppendSeq(suspects, maps.Values(unlisted)); len(suspects) == 0 && c.Cluster.Has(p.Partition) {
		return nil
	}
	if err := flush(); err != nil || kept || !c.Apply || !c.judgeTopic(p).garbage {
		return err
	}
	return c.Bucket.DeleteNotes(ctx, p.Partition)
}

// settle reports whether all of suspects are garbage. It reads the metadata
// anew: a copy's first record is older than its objects, so none is missed.
func (c *Collector) settle(ctx context.Context, p catalog.Partition, suspects []rsm.Listed, open map[segment.UUID]rsm.Listed) (all bool, err error) {
	if err := c.Metadata.Load(ctx); err != nil {
		return false, err
	}
	if c.holds, err = c.Metadata.Holds(ctx, false); err != nil && !errors.Is(err, rlmm.ErrNoTopic) {
		return false, err
	}
	if c.summaries, err = c.Metadata.Summaries(); err != nil {
		return false, err
	}
	copies, err := c.copies(p.Partition)
	if err != nil {
		return false, err
	}
	var garbage []segment.Metadata
	for _, l := range suspects {
		m, recorded := copies[l.ID.UUID]
		v := c.judge(p, l, m, recorded)
		if v == failedCopy && recorded && m.State == segment.CopyStarted && c.Apply {
			if abandoned, err := c.Metadata.Abandon(ctx, l.ID); err != nil {
				return false, err
			} else if !abandoned {
				v = inUse
			}
		}
		upload, isOpen := open[l.ID.UUID]
		if v.garbage && l.Manifest < 0 && isOpen && c.young(upload) && v != named {
			v = young
		}
		if v.garbage {
			state := segment.CopyFinished
			if l.Manifest < 0 {
				state = segment.CopyStarted // so that its upload is aborted, also where the store does not list it
			}
			garbage = append(garbage, segment.Metadata{ID: l.ID, StartOffset: l.StartOffset, State: state})
		}
		c.count(l, v, isOpen)
	}
	if c.Apply && garbage != nil {
		err = c.Bucket.Delete(ctx, garbage...)
	}
	return len(garbage) == len(suspects), err
}

func (c *Collector) count(l rsm.Listed, v verdict, isOpen bool) {
	if v == inUse {
		return
	}
	key := Heap{Topic: l.ID.Partition.Topic, TopicID: l.ID.Partition.TopicID, Garbage: v.garbage, Reason: v.reason}
	h := cmp.Or(c.heaps[key], new(key))
	if c.heaps[key], h.Segments, h.Bytes = h, h.Segments+1, h.Bytes+l.Bytes(); isOpen {
		h.Uploads++
	}
}
