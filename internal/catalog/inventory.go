package catalog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Stock is what the bucket holds of a topic, a partition or a segment. It is one line of `tierd ls --json`.
type Stock struct {
	Topic      string       `json:"topic"`
	TopicID    segment.UUID `json:"topicId"`
	Partitions int32        `json:"partitions,omitempty"` // of a topic
	Index      *int32       `json:"partition,omitempty"`
	Segment    segment.UUID `json:"segmentId,omitzero"`
	Deleted    time.Time    `json:"deleted,omitzero"`

	Segments int64 `json:"segments"`
	Bytes    int64 `json:"bytes"` // of all objects, as they are stored and billed
	// The least and the greatest offset, or -1 with no segments.
	First int64     `json:"firstOffset"`
	Last  int64     `json:"lastOffset"`
	From  time.Time `json:"from,omitzero"`
	To    time.Time `json:"to,omitzero"`

	Cost float64 `json:"monthlyCost"`
}

// Stock is an empty one of t.
func (t Topic) Stock() Stock {
	return Stock{Topic: t.Name, TopicID: t.ID, Deleted: t.Deleted(), First: -1, Last: -1}
}

// Add counts other in.
func (s *Stock) Add(other Stock) {
	s.Segments, s.Bytes, s.Last = s.Segments+other.Segments, s.Bytes+other.Bytes, max(s.Last, other.Last)
	if s.First < 0 || other.First >= 0 && other.First < s.First {
		s.First = other.First
	}
	if s.From.IsZero() || !other.From.IsZero() && other.From.Before(s.From) {
		s.From = other.From
	}
	if other.To.After(s.To) {
		s.To = other.To
	}
}

// Span returns the offsets and times of m. Another plugin's manifest has only the newest time.
func Span(m *rsm.Manifest) Stock {
	to := human.Stamp(m.MaxTimestamp)
	return Stock{First: m.StartOffset, Last: m.EndOffset, From: cmp.Or(human.Stamp(m.MinTimestamp), to), To: to}
}

// Measure lists p, and reads the manifests of only its first and last segments.
func Measure(ctx context.Context, bucket *rsm.Bucket, p Partition) (Stock, error) {
	s := Stock{First: -1, Last: -1}
	var first, last *rsm.Listed
	for l, err := range bucket.Walk(ctx, p.Partition, 0) {
		if err != nil {
			return s, err
		}
		if s.Bytes += l.Bytes(); l.Manifest < 0 {
			continue
		}
		if s.Segments, last = s.Segments+1, &l; first == nil || l.StartOffset <= p.LogStart() {
			first = &l
		}
	}
	for _, l := range []*rsm.Listed{first, last} {
		if l == nil {
			break
		}
		span := Stock{First: l.StartOffset, Last: l.StartOffset}
		if m, err := bucket.Describe(ctx, l.ID, l.StartOffset); err == nil {
			span = Span(&m)
		} else if !errors.Is(err, rsm.ErrNoObject) && !errors.Is(err, segment.ErrCorrupt) { // those are for verify
			return s, err
		}
		s.Add(span)
	}
	if s.Segments > 0 {
		s.First = min(max(s.First, p.LogStart()), s.Last)
	}
	return s, nil
}
