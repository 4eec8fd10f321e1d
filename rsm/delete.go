package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

const parallelAborts = 32

// Delete removes the objects of segments. The manifests go first, so that no manifest is ever left without
// its log. It can be repeated, and succeeds when nothing is there. For a copy that may not have
// finished, call [Bucket.AbortUploads] before it.
func (b *Bucket) Delete(ctx context.Context, segments ...segment.Metadata) error {
	var manifests, rest []string
	for _, m := range segments {
		for _, baseKey := range b.baseKeys(m) {
			manifests = append(manifests, baseKey+manifestSuffix)
			rest = append(rest, baseKey+logSuffix, baseKey+indexesSuffix)
			if m.ID.UUID.IsReplacement() {
				rest = append(rest, baseKey+standsSuffix)
			}
		}
	}
	for _, keys := range [][]string{manifests, rest} {
		if err := b.store.Delete(ctx, keys); err != nil {
			return fmt.Errorf("delete segments: %w", err)
		}
	}
	for _, m := range segments {
		b.notify(m.ID.Partition, SegmentsRemoved, m.StartOffset)
	}
	return nil
}

// AbortUploads discards the open multipart uploads of segments. It succeeds if there are none.
func (b *Bucket) AbortUploads(ctx context.Context, segments ...segment.Metadata) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelAborts)
	for _, m := range segments {
		// Only a log is uploaded in parts. Its exact key is needed, as MinIO lists no uploads for a shorter prefix.
		g.Go(func() error { return b.store.Abort(ctx, b.baseKey(m)+logSuffix) })
	}
	if err := g.Wait(); err != nil {
		return fmt.Errorf("delete segments: %w", err)
	}
	return nil
}
