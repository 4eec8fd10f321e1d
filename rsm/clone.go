package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// A Restored is what a restore writes anew of a segment.
type Restored struct {
	// End is how many bytes of the log belong to it.
	End int64
	// Indexes are by [segment.Index]. A nil transaction index is left out.
	Indexes [indexCount][]byte
	// Open is as in a [Manifest].
	Open      *[]segment.Open
	ClusterID string
}

// Clone stores s's log as the segment to, whose start offset and size must be
// those of s. The log's object is copied inside the store, whole.
func (b *Bucket) Clone(ctx context.Context, s *Segment, to segment.Metadata, r Restored) error {
	if to.StartOffset != s.StartOffset || to.Size != s.Size || r.End > s.End || to.ID == s.ID {
		return fmt.Errorf("%s cannot be a clone of %s", to.ID, s.ID)
	}
	j, x, stem := *s.json, extras{ClusterID: r.ClusterID, MinTimestamp: s.MinTimestamp, RestoredEnd: &r.End, Open: r.Open}, b.stem(to)
	if s.Checksummed {
		x.BlockSize, x.BlockCRCs = BlockSize, j.Segment.Extras.BlockCRCs
	}
	all := joinIndexes(r.Indexes, s.codec, &j, &x)
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return b.put(gctx, stem+indexesSuffix, all) })
	g.Go(func() error {
		if err := b.store.Copy(gctx, s.stem+logSuffix, stem+logSuffix); err != nil {
			return fmt.Errorf("copy %s: %w", s.LogKey(), err)
		}
		return nil
	})
	if err := g.Wait(); err != nil {
		return err
	}
	manifest, err := j.encode(to, x)
	if err != nil {
		return err
	}
	return b.put(ctx, stem+manifestSuffix, manifest)
}

// Write stores a small segment that holds no user's records, as it is. The
// indexes are as in a [Restored].
func (b *Bucket) Write(ctx context.Context, m segment.Metadata, log []byte, indexes [5][]byte, clusterID string) error {
	stem, stored := b.stem(m), &storedLog{source: new(memorySource(log)), most: int64(len(log))}
	if err := b.putLog(ctx, stem+logSuffix, stored); err != nil {
		return err
	}
	j := manifestJSON{ChunkIndex: newChunkIndex(codec{}, b.chunk, m.Size, nil)}
	x := extras{ClusterID: clusterID, MinTimestamp: -1, BlockSize: BlockSize, BlockCRCs: stored.crcs}
	if err := b.put(ctx, stem+indexesSuffix, joinIndexes(indexes, codec{}, &j, &x)); err != nil {
		return err
	}
	manifest, err := j.encode(m, x)
	if err != nil {
		return err
	}
	return b.put(ctx, stem+manifestSuffix, manifest)
}
