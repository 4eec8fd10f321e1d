package rsm

import (
	"context"
	"fmt"
	"strings"

	"github.com/tierd/tierd/segment"
)

// DescriptorStamps returns the stamp of each partition's descriptor. One listing thus shows which of them have changed.
func (b *Bucket) DescriptorStamps(ctx context.Context) (map[segment.Partition]Stamp, error) {
	stamps := map[segment.Partition]Stamp{}
	folder := b.prefix + descriptorsFolder
	for o, err := range b.store.List(ctx, folder, "") {
		if err != nil {
			return nil, fmt.Errorf("list the topics: %w", err)
		}
		name := strings.TrimSuffix(o.Key[len(folder):], descriptorSuffix)
		if p, ok := parsePartition(name); ok {
			stamps[p] = stampOf(o)
		}
	}
	return stamps, nil
}
