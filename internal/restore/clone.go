package restore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/batches"
	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// parallelClones bounds the memory for indexes too: twice as many are held.
const parallelClones = 16

// noProducers is a producer snapshot: a version, a CRC-32C, and a count of 0. A
// new cluster hands out the old producer ids again, so their state must not come back.
var noProducers = append(binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(make([]byte, 4), crc32.MakeTable(crc32.Castagnoli))), 0, 0, 0, 0)

// metadata gives the segment the same id in every attempt. It has the new partition's first leader epoch.
func (p part) metadata(to segment.Partition) segment.Metadata {
	m := segment.Metadata{
		StartOffset: p.First, EndOffset: p.Last, MaxTimestamp: p.maxTimestamp, EventTime: time.Now().UnixMilli(), BrokerID: -1,
		State: segment.CopyFinished, Size: segment.BatchHeaderSize, Epochs: []segment.Epoch{{Start: p.First}},
	}
	var source segment.UUID
	if p.source != nil {
		source, m.Size = p.source.ID.UUID, p.source.Size
	}
	sum := sha256.Sum256(fmt.Append(nil, to.TopicID, to.Index, source, p.Range))
	m.ID = segment.ID{Partition: to, UUID: segment.UUID(sum[:16])}
	return m
}

// copyParts stores the segments of the partition to, which is not served yet, and checks them.
func copyParts(ctx context.Context, bucket *rsm.Bucket, p Partition, to segment.Partition, clusterID string, copied func()) ([]segment.Metadata, error) {
	type opened struct {
		part
		*rsm.Segment
	}
	newestFirst := slices.Clone(p.parts)
	slices.Reverse(newestFirst)
	g, gctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelClones)
	done, err := listFinished(ctx, bucket, to)
	if err != nil {
		return nil, err
	}
	var segments []segment.Metadata
	var aborted []segment.Aborted
	for o, err := range ordered.Map(gctx, ordered.Of(slices.Values(newestFirst)), parallelClones, func(ctx context.Context, p part) (o opened, err error) {
		if o.part = p; p.source != nil {
			o.Segment, err = bucket.Open(ctx, p.source.Metadata)
		}
		return o, err
	}) {
		if err != nil {
			return nil, cmp.Or(g.Wait(), fmt.Errorf("%w; or delete its manifest, to restore the rest with a gap there", err))
		}
		m, indexes := o.metadata(to), [5][]byte{segment.ProducerSnapshot: noProducers, segment.LeaderEpochs: checkpoint(p.Start)}
		if o.Segment != nil {
			for _, kind := range []segment.Index{segment.OffsetIndex, segment.TimeIndex} {
				index, _ := o.Index(kind) // always there
				indexes[kind] = segment.CutIndex(m, kind, index, m.EndOffset)
			}
			own, _ := o.Index(segment.TransactionIndex) // none has no entries
			aborted = overlapping(o.part, own, aborted)
			indexes[segment.TransactionIndex] = transactionIndex(aborted, m.EndOffset)
		}
		m.TxnIndexEmpty = indexes[segment.TransactionIndex] == nil
		segments = append(segments, m)
		g.Go(func() error {
			defer copied()
			switch _, ok := done[m.ID.UUID]; {
			case ok:
				return nil
			case o.Segment == nil:
				return bucket.Write(gctx, m, batches.Empty(m.StartOffset, m.EndOffset), indexes, clusterID)
			}
			return bucket.Clone(gctx, o.Segment, m, min(o.end, o.End), indexes, clusterID)
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	slices.Reverse(segments)
	return segments, checkCopies(ctx, bucket, to, segments)
}

func listFinished(ctx context.Context, bucket *rsm.Bucket, p segment.Partition) (map[segment.UUID]struct{}, error) {
	done := map[segment.UUID]struct{}{}
	for id, err := range bucket.Segments(ctx, p) {
		if err != nil {
			return nil, err
		}
		done[id] = struct{}{}
	}
	return done, nil
}

// overlapping returns the aborted transactions of p, given its own index and
// those of the part after it: another plugin indexes each only where it ends.
func overlapping(p part, own []byte, later []segment.Aborted) []segment.Aborted {
	all := map[[2]int64]segment.Aborted{}
	for _, o := range p.open {
		// It needs no marker: a fetch reads one segment, and brings its own list.
		all[[2]int64{o.Producer, o.First}] = segment.Aborted{Producer: o.Producer, First: o.First, Last: p.Last + 1}
	}
	for _, a := range slices.AppendSeq(slices.Clip(later), segment.AbortedIn(own)) {
		if a.First <= p.Last {
			all[[2]int64{a.Producer, a.First}] = a
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b segment.Aborted) int {
		return cmp.Or(cmp.Compare(a.Last, b.Last), cmp.Compare(a.First, b.First))
	})
}

// transactionIndex sets the stable offsets so that a broker reads all of it, and no later one.
func transactionIndex(aborted []segment.Aborted, last int64) (index []byte) {
	for i, a := range aborted {
		if a.Stable = 0; i == len(aborted)-1 {
			a.Stable = last + 1
		}
		index = a.AppendTo(index)
	}
	return index
}

// checkCopies also removes what an earlier attempt has copied, and this one does not want.
func checkCopies(ctx context.Context, bucket *rsm.Bucket, to segment.Partition, segments []segment.Metadata) error {
	stored, err := catalog.Load(ctx, bucket, catalog.Partition{Partition: to}, nil)
	if err != nil {
		return err
	}
	wanted := map[segment.UUID]bool{}
	for _, m := range segments {
		e := stored.Entries[m.ID.UUID]
		if wanted[m.ID.UUID] = true; e == nil || e.Damage != nil {
			return cmp.Or(bucket.Delete(ctx, m), fmt.Errorf("the copy %s is not whole in the bucket", bucket.Name(m)))
		}
	}
	return removeCopies(ctx, bucket, to, wanted)
}

func removeCopies(ctx context.Context, bucket *rsm.Bucket, of segment.Partition, keep map[segment.UUID]bool) error {
	var unwanted []segment.Metadata
	for l, err := range bucket.Walk(ctx, of, 0) {
		if err != nil {
			return err
		} else if !keep[l.ID.UUID] {
			unwanted = append(unwanted, segment.Metadata{ID: l.ID, StartOffset: l.StartOffset, State: segment.CopyFinished})
		}
	}
	if unwanted == nil {
		return nil
	}
	return bucket.Delete(ctx, unwanted...)
}
