// Package descriptor keeps the partition descriptors in the bucket up to date. A descriptor has what a restore
// needs to know of a partition, and manifests lack: its topic's settings, its log start, and its leader epochs.
//
// Only a partition's leader writes its descriptor, and only while the partition is served under a claim.
package descriptor

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const parallelWrites = 8

// A Set has descriptors by partition.
type Set map[segment.Partition]*rsm.Descriptor

// Of returns the descriptors that the served partitions of a snapshot should have.
func Of(s *tiering.Snapshot) Set {
	set := Set{}
	for _, p := range s.Partitions {
		if p.Summary.Served {
			set[p.ID] = describe(s, p)
		}
	}
	return set
}

func describe(s *tiering.Snapshot, p *tiering.Partition) *rsm.Descriptor {
	topic := s.Cluster.Topics[p.ID.Topic]
	d := &rsm.Descriptor{
		Life:        s.Life,
		ClusterID:   s.Cluster.ID,
		Partitions:  int32(len(topic.Partitions)),
		Replicas:    int16(len(topic.Partitions[p.ID.Index].Replicas)),
		Settings:    p.Settings.Own(),
		LogStart:    p.LogStart,
		StartEpoch:  p.CutEpoch,
		EpochStarts: epochStarts(p),
	}
	for _, gap := range p.Summary.Gaps {
		d.Gaps = append(d.Gaps, [2]int64{gap.First, gap.Last})
	}
	// These are kept even if the topic inherits them, as another cluster may have other defaults.
	for _, key := range []string{"retention.ms", "retention.bytes", "cleanup.policy"} {
		d.Settings[key] = p.Settings.Get(key)
	}
	return d
}

// epochStarts returns how each leader epoch began: first those that a trim has cut from the broker's checkpoint,
// which were recorded before, and then those of the checkpoint.
func epochStarts(p *tiering.Partition) (starts []segment.EpochStart) {
	onBroker := segment.StartsOf(p.Log.Epochs)
	for _, recorded := range p.RecordedEpochs {
		if !slices.Contains(onBroker, recorded) {
			starts = append(starts, recorded)
		}
	}
	return append(starts, onBroker...)
}

// A Writer remembers what the bucket has, so that it writes only what has changed. It is for one goroutine.
type Writer struct {
	Bucket *rsm.Bucket
	// ConfirmStore fails unless the store is the cluster's. A descriptor in another store would make it look like the cluster's.
	ConfirmStore func(context.Context) error

	written Set
}

// Write stores the descriptors that have changed, and forgets the partitions that are not in wanted.
// The next call tries again those that fail.
func (w *Writer) Write(ctx context.Context, wanted Set) error {
	unchanged, changed := Set{}, Set{}
	for p, d := range wanted {
		// Between two snapshots the pointers are the same, which saves comparing the contents.
		if d == w.written[p] || reflect.DeepEqual(d, w.written[p]) {
			unchanged[p] = d
		} else {
			changed[p] = d
		}
	}
	before := w.written
	w.written = unchanged
	if len(changed) == 0 {
		return nil
	}
	if err := w.ConfirmStore(ctx); err != nil {
		return err
	}
	return w.writeAll(ctx, changed, before)
}

// writeAll first reads the descriptor of a partition that is not in before, as an earlier run or leader may have written the same.
func (w *Writer) writeAll(ctx context.Context, changed, before Set) error {
	var mu sync.Mutex
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelWrites)
	for p, d := range changed {
		g.Go(func() error {
			if before[p] != nil || !w.isStored(ctx, p, d) {
				if err := w.Bucket.WriteDescriptor(ctx, p, *d); err != nil {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			w.written[p] = d
			return nil
		})
	}
	return g.Wait()
}

// isStored reports whether the bucket has d. If the read fails it says no, so that a damaged descriptor is replaced.
func (w *Writer) isStored(ctx context.Context, p segment.Partition, d *rsm.Descriptor) bool {
	stored, err := w.Bucket.ReadDescriptor(ctx, p)
	return err == nil && reflect.DeepEqual(stored, d)
}
