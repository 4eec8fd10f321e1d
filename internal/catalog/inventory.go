package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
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

	// Of those segments and bytes, these lie wholly before the log start: they are deleted, and still stored.
	ExpiredSegments int64 `json:"expiredSegments,omitempty"`
	ExpiredBytes    int64 `json:"expiredBytes,omitempty"`

	Cost float64 `json:"monthlyCost"`
}

// Stock is an empty one of t.
func (t Topic) Stock() Stock {
	return Stock{Topic: t.Name, TopicID: t.ID, Deleted: t.Deleted(), First: -1, Last: -1}
}

// Add counts other in.
func (s *Stock) Add(other Stock) {
	s.Segments, s.Bytes, s.Last = s.Segments+other.Segments, s.Bytes+other.Bytes, max(s.Last, other.Last)
	s.ExpiredSegments += other.ExpiredSegments
	s.ExpiredBytes += other.ExpiredBytes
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
func Span(m segment.Metadata, minTimestamp int64) Stock {
	to := human.Stamp(m.MaxTimestamp)
	return Stock{First: m.StartOffset, Last: m.EndOffset, From: cmp.Or(human.Stamp(minTimestamp), to), To: to}
}

// Measure lists p, and reads the manifests of only the first and the last segment that readers see.
func Measure(ctx context.Context, bucket *rsm.Bucket, p Partition) (Stock, error) {
	s := Stock{First: -1, Last: -1}
	var first, last *rsm.Listed
	for l, err := range bucket.Walk(ctx, p.Partition, 0) {
		if err != nil {
			return s, err
		}
		s.Bytes += l.Bytes()
		if l.Manifest < 0 {
			continue
		}
		s.Segments++
		last = &l
		if first == nil {
			first = &l
		} else if l.StartOffset <= p.LogStart() {
			if first.StartOffset < p.LogStart() {
				s.addExpired(first)
			}
			first = &l
		}
	}
	if first == nil {
		return s, nil
	}
	for _, l := range slices.Compact([]*rsm.Listed{first, last}) {
		span := Stock{First: l.StartOffset, Last: max(l.StartOffset, p.LogStart())}
		if m, err := bucket.Describe(ctx, l.ID, l.StartOffset); err == nil {
			span = Span(m.Metadata, m.MinTimestamp)
		} else if !errors.Is(err, rsm.ErrNoObject) && !errors.Is(err, segment.ErrCorrupt) { // those are for verify
			return s, err
		}
		if span.Last < p.LogStart() {
			s.addExpired(l)
			continue
		}
		span.First = max(span.First, p.LogStart())
		s.Add(span)
	}
	if s.First > p.LogStart() && first.StartOffset < p.LogStart() { // The first has expired, and others lie between it and the last.
		s.First = p.LogStart()
	}
	return s, nil
}

func (s *Stock) addExpired(l *rsm.Listed) {
	s.ExpiredSegments++
	s.ExpiredBytes += l.Bytes()
}
