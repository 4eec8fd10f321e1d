package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// What ListOffsets may ask for, besides a time.
const (
	latest          = -1
	earliest        = -2
	maxTimestamp    = -3
	earliestLocal   = -4
	latestTiered    = -5
	earliestPending = -6
)

func (g *gateway) fillOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) bool {
	asked := map[viewKey]int64{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[viewKey{Topic: t.Topic, Index: p.Partition}] = p.Timestamp
		}
	}
	var corrections []correction
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answer := &t.Partitions[i]
			key := viewKey{Topic: t.Topic, Index: answer.Partition}
			// From offset 0 on, the broker has it all.
			if which := asked[key]; answer.ErrorCode == 0 && which != latest && which != earliestLocal && (which != earliest || answer.Offset > 0) {
				corrections = append(corrections, correction{key, &answer.ErrorCode, func(ctx context.Context, v *view) error {
					return g.listOffset(ctx, v, which, answer)
				}})
			}
		}
	}
	return g.correct(ctx, corrections)
}

func (g *gateway) listOffset(ctx context.Context, v *view, which int64, answer *kmsg.ListOffsetsResponseTopicPartition) error {
	if which == earliest {
		answer.Offset, answer.LeaderEpoch = v.first()
		return nil
	}
	spans := stored(v.log)
	switch which {
	case latestTiered, earliestPending:
		if tiered := stored(v.history.Log(tipAt(v.local.Stable, v.leaderEpoch))); len(tiered) > 0 {
			last := tiered[len(tiered)-1]
			answer.Offset, answer.LeaderEpoch = last.Last, segment.EpochAt(last.Segment.Epochs, last.Last)
			if which == earliestPending {
				answer.Offset++
			}
		}
		return nil
	case maxTimestamp: // the newest first, and of equals the earliest
		spans = slices.SortedStableFunc(slices.Values(spans), func(a, b segment.Span) int {
			return cmp.Compare(b.Segment.MaxTimestamp, a.Segment.MaxTimestamp)
		})
	}
	for _, span := range spans {
		at := which
		if which == maxTimestamp {
			at = max(span.Segment.MaxTimestamp, answer.Timestamp)
		}
		if at < 0 || span.Segment.MaxTimestamp < at {
			continue
		}
		r, err := g.firstSince(ctx, span, at)
		if r != nil {
			answer.Offset, answer.Timestamp, answer.LeaderEpoch = r.Offset, r.Timestamp.UnixMilli(), r.LeaderEpoch
		}
		if r != nil || err != nil {
			return err
		}
	}
	return nil
}

// stored leaves out the holes.
func stored(log []segment.Span) []segment.Span {
	return slices.DeleteFunc(slices.Clone(log), func(s segment.Span) bool { return s.Segment == nil })
}

var decompressor = kgo.DefaultDecompressor()

// firstSince returns the first record of span that is not older than timestamp, or nil.
func (g *gateway) firstSince(ctx context.Context, span segment.Span, timestamp int64) (found *kgo.Record, failure error) {
	index, err := g.Reader.Index(ctx, *span.Segment, segment.TimeIndex)
	if err != nil {
		return nil, err
	}
	from := max(span.First, segment.FloorOffset(*span.Segment, index, timestamp))
	_, err = g.Reader.Batches(ctx, *span.Segment, from, func(b segment.Batch, data []byte) bool {
		if b.MaxTimestamp >= timestamp {
			batch, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: span.First, KeepControlRecords: true},
				&kmsg.FetchResponseTopicPartition{RecordBatches: data}, decompressor, nil)
			if i := slices.IndexFunc(batch.Records, func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= timestamp }); i >= 0 && batch.Records[i].Offset <= span.Last {
				found = batch.Records[i]
			}
			failure = batch.Err
		}
		return found == nil && failure == nil && b.LastOffset < span.Last
	})
	return found, cmp.Or(err, failure)
}
