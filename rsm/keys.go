package rsm

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/tierd/tierd/segment"
)

// A segment is three objects, named
//
//	<prefix><topic>-<topic id>/<partition>/<start offset, 20 digits>-<segment id><suffix>
const (
	logSuffix      = ".log"
	indexesSuffix  = ".indexes"
	manifestSuffix = ".rsm-manifest"
)

func (b *Bucket) folder(p segment.Partition) string {
	return fmt.Sprintf("%s%s-%s/%d/", b.prefix, p.Topic, p.TopicID, p.Index)
}

// stem is the key of m's objects, less the suffix.
func (b *Bucket) stem(m segment.Metadata) string {
	return fmt.Sprintf("%s%020d-%s", b.folder(m.ID.Partition), m.StartOffset, m.ID.UUID)
}

// Segments yields the id of each segment of p that has a manifest, in no
// order, or ends with an error.
func (b *Bucket) Segments(ctx context.Context, p segment.Partition) iter.Seq2[segment.UUID, error] {
	return func(yield func(segment.UUID, error) bool) {
		folder := b.folder(p)
		for key, err := range b.store.List(ctx, folder) {
			var id segment.UUID
			if err != nil {
				yield(id, fmt.Errorf("list %s: %w", folder, err))
				return
			}
			name, ok := strings.CutSuffix(strings.TrimPrefix(key, folder), manifestSuffix)
			_, text, _ := strings.Cut(name, "-")
			if ok && id.UnmarshalText([]byte(text)) == nil && !yield(id, nil) {
				return
			}
		}
	}
}
