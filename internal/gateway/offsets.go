package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/rlmm"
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
	pieces := v.chain
	switch which {
	case earliest:
		answer.Offset, answer.LeaderEpoch = v.first()
		return nil
	case latestTiered, earliestPending:
		if tiered := v.history.Chain(v.local.Stable, v.leaderEpoch); len(tiered) > 0 {
			last := tiered[len(tiered)-1]
			answer.Offset, answer.LeaderEpoch = last.Last, segment.EpochAt(last.Segment.Epochs, last.Last)
			if which == earliestPending {
				answer.Offset++
			}
		}
		return nil
	case maxTimestamp: // the newest first, and of equals the earliest
		pieces = slices.SortedStableFunc(slices.Values(pieces), func(a, b rlmm.Piece) int {
			return cmp.Compare(b.Segment.MaxTimestamp, a.Segment.MaxTimestamp)
		})
	}
	for _, piece := range pieces {
		at := which
		if which == maxTimestamp {
			at = max(piece.Segment.MaxTimestamp, answer.Timestamp)
		}
		if at < 0 || piece.Segment.MaxTimestamp < at {
			continue
		}
		r, err := g.firstSince(ctx, piece, at)
		if r != nil {
			answer.Offset, answer.Timestamp, answer.LeaderEpoch = r.Offset, r.Timestamp.UnixMilli(), r.LeaderEpoch
		}
		if r != nil || err != nil {
			return err
		}
	}
	return nil
}

var decompressor = kgo.DefaultDecompressor()

// firstSince returns the first record of piece that is not older than timestamp, or nil.
func (g *gateway) firstSince(ctx context.Context, piece rlmm.Piece, timestamp int64) (found *kgo.Record, failure error) {
	index, err := g.Reader.Index(ctx, *piece.Segment, segment.TimeIndex)
	if err != nil {
		return nil, err
	}
	from := max(piece.First, segment.FloorOffset(*piece.Segment, index, timestamp))
	_, err = g.Reader.Batches(ctx, *piece.Segment, from, func(b segment.Batch, data []byte) bool {
		if b.MaxTimestamp >= timestamp {
			batch, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: piece.First, KeepControlRecords: true},
				&kmsg.FetchResponseTopicPartition{RecordBatches: data}, decompressor, nil)
			if i := slices.IndexFunc(batch.Records, func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= timestamp }); i >= 0 && batch.Records[i].Offset <= piece.Last {
				found = batch.Records[i]
			}
			failure = batch.Err
		}
		return found == nil && failure == nil && b.LastOffset < piece.Last
	})
	return found, cmp.Or(err, failure)
}
