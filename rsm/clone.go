package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// CloneOptions are what a restore writes anew of a segment.
type CloneOptions struct {
	// End is how many bytes of the log belong to it.
	End int64
	// Indexes are by [segment.Index]. A nil transaction index is left out.
	Indexes [indexCount][]byte
	// Open holds the transactions that are open at the segment's end. It is nil if they are not known.
	Open      *[]segment.OpenTransaction
	ClusterID string
	// Sources are as in [Manifest].
	Sources []segment.UUID
}

// Clone stores s's log as the segment to, whose start offset and size must be
// those of s. The log's object is copied inside the store, whole.
func (b *Bucket) Clone(ctx context.Context, s *Segment, to segment.Metadata, r CloneOptions) error {
	sameLog := to.StartOffset == s.StartOffset && to.Size == s.Size
	if !sameLog || r.End > s.End || to.ID == s.ID {
		return fmt.Errorf("%s cannot be a clone of %s", to.ID, s.ID)
	}
	baseKey := b.baseKey(to)
	manifest := *s.json
	extras := extrasJSON{ClusterID: r.ClusterID, MinTimestamp: s.MinTimestamp, RestoredEnd: &r.End, Open: r.Open, Lost: s.Lost}
	extras.Sources = r.Sources
	if s.Checksummed {
		extras.BlockSize = BlockSize
		extras.BlockCRCs = manifest.Segment.Extras.BlockCRCs
	}
	indexes := joinIndexes(r.Indexes, s.codec, &manifest, &extras)
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return b.put(gctx, baseKey+indexesSuffix, indexes) })
	g.Go(func() error {
		if err := b.store.Copy(gctx, s.baseKey+logSuffix, baseKey+logSuffix); err != nil {
			return fmt.Errorf("copy %s: %w", s.LogKey(), err)
		}
		return nil
	})
	if err := g.Wait(); err != nil {
		return err
	}
	_, err := b.putManifest(ctx, to, manifest, extras)
	return err
}

// WriteFiller stores a filler, which is a small segment with no records, and neither compresses nor
// encrypts it. The indexes are as in [CloneOptions].
func (b *Bucket) WriteFiller(ctx context.Context, m segment.Metadata, log []byte, indexes [indexCount][]byte, clusterID string) error {
	baseKey := b.baseKey(m)
	stored := storedLogOf(log)
	if err := b.putLog(ctx, baseKey+logSuffix, stored); err != nil {
		return err
	}
	manifest := manifestJSON{ChunkIndex: newChunkIndex(codec{}, b.chunkSize, m.Size, nil)}
	extras := extrasJSON{ClusterID: clusterID, MinTimestamp: -1, BlockSize: BlockSize, BlockCRCs: stored.blockCRCs}
	joined := joinIndexes(indexes, codec{}, &manifest, &extras)
	if err := b.put(ctx, baseKey+indexesSuffix, joined); err != nil {
		return err
	}
	_, err := b.putManifest(ctx, m, manifest, extras)
	return err
}
