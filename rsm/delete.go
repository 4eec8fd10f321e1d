package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

const parallelAborts = 8

// Delete removes the objects of segments, manifests first. For those not in
// the state CopyFinished it also aborts open multipart uploads. It can be
// repeated, and succeeds when nothing is there.
func (b *Bucket) Delete(ctx context.Context, segments ...segment.Metadata) error {
	var manifests, rest []string
	g, gctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelAborts)
	for _, m := range segments {
		for _, stem := range b.stems(m) {
			manifests = append(manifests, stem+manifestSuffix)
			rest = append(rest, stem+logSuffix, stem+indexesSuffix)
		}
		if m.State != segment.CopyFinished {
			// By exact key: MinIO lists no uploads for a shorter prefix.
			g.Go(func() error { return b.store.Abort(gctx, b.stem(m)+logSuffix) })
		}
	}
	err := g.Wait()
	if err == nil {
		err = b.store.Delete(ctx, manifests)
	}
	if err == nil {
		err = b.store.Delete(ctx, rest)
	}
	if err != nil {
		return fmt.Errorf("delete segments: %w", err)
	}
	return nil
}
