package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// Clone stores the first end bytes of s's log as the segment to, whose start
// offset and size must be those of s. The log's object is copied inside the
// store, whole. The indexes, by [segment.Index], are written anew, and a nil
// transaction index is left out. It can be repeated.
func (b *Bucket) Clone(ctx context.Context, s *Segment, to segment.Metadata, end int64, indexes [5][]byte, clusterID string) error {
	if to.StartOffset != s.StartOffset || to.Size != s.Size || end > s.End || to.ID == s.ID {
		return fmt.Errorf("%s cannot be a clone of %s", to.ID, s.ID)
	}
	j, x, stem := *s.json, extras{ClusterID: clusterID, MinTimestamp: s.MinTimestamp, RestoredEnd: &end}, b.stem(to)
	if s.Checksummed {
		x.BlockSize, x.BlockCRCs = BlockSize, j.Segment.Extras.BlockCRCs
	}
	all := joinIndexes(indexes, s.codec, &j, &x)
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return b.put(gctx, stem+indexesSuffix, all) })
	g.Go(func() error {
		if err := b.store.Copy(gctx, b.stem(s.Metadata)+logSuffix, stem+logSuffix); err != nil {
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
// indexes are as for Clone. It can be repeated.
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
