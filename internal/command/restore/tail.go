package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// planTails finds out what a restore up to a time lacks because the bucket ends before that time.
func (p *Plan) planTails(ctx context.Context, source catalog.Topic, r Request) error {
	if r.Until.IsZero() {
		return nil
	}
	var short []segment.Partition
	for _, partition := range p.Partitions {
		if !partition.reachedUntil {
			short = append(short, source.Partition(partition.Index).Partition)
		}
	}
	if len(short) == 0 {
		return nil
	}
	if !p.env.Cluster.Has(short[0]) {
		p.remark("In %s the bucket has no record from after %s, so the tail that was never uploaded may have had earlier ones.",
			human.Count(len(short), "partition"), human.Time(r.Until))
		return nil
	}
	ask := func(q admin.Query) []admin.Offset {
		q.Broker = admin.AnyBroker
		return p.env.Admin.Offsets(ctx, q, short...)
	}
	firstTooNew := ask(admin.Query{Place: admin.FirstSince, Timestamp: max(r.Until.UnixMilli()+1, 0)})
	ends := ask(admin.Query{Place: admin.LogEnd})
	for i, id := range short {
		if err := cmp.Or(firstTooNew[i].Err, ends[i].Err); err != nil {
			return fmt.Errorf("ask the leader of %s whether the bucket has all records up to that time: %w", id, err)
		}
		partition := &p.Partitions[id.Index]
		end := ends[i].Offset
		// What the broker has found may be a transaction marker, which does not end a restore. It is one if it lies within the
		// restored offsets, and may be one if a transaction is open at their end. Then all up to the log's end may be wanted.
		found := firstTooNew[i].Offset
		mayBeTransactionMarker := found < partition.End || len(partition.Aborts) > 0
		if !mayBeTransactionMarker {
			end = found
		}
		if end > partition.End {
			partition.NotUploaded = &segment.Range{First: partition.End, Last: end - 1}
		}
	}
	return nil
}

// remarkOnEarlyEnds tells of the partitions in which a record that is dated too late may keep many others out.
func (p *Plan) remarkOnEarlyEnds() {
	for _, partition := range p.Partitions {
		if partition.earlierFollow {
			p.remark("Partition %d: offset %d has a later time, and ends the restore, though records from before that time follow it.",
				partition.Index, partition.End)
		}
	}
}

// FallsShort reports whether the source runs, and has records up to the request's time that are not in the bucket yet.
func (p *Plan) FallsShort() bool {
	return slices.ContainsFunc(p.Partitions, func(partition Partition) bool { return partition.NotUploaded != nil })
}
