package rsm

import (
	"context"
	"fmt"
	"strings"

	"github.com/tierd/tierd/segment"
)

// TopicNames returns the name of each topic that has a folder, by its id. It takes one listing.
func (b *Bucket) TopicNames(ctx context.Context) (map[segment.UUID]string, error) {
	names := map[segment.UUID]string{}
	for folder, err := range b.store.Folders(ctx, b.prefix) {
		if err != nil {
			return nil, fmt.Errorf("list the topics: %w", err)
		}
		name := strings.TrimPrefix(folder, b.prefix)
		p, ok := parseTopic(strings.TrimSuffix(name, "/"))
		if ok {
			names[p.TopicID] = p.Topic
		}
	}
	return names, nil
}

// PartitionFolders returns the partitions of one topic that have a folder, in no order. A folder may be empty.
func (b *Bucket) PartitionFolders(ctx context.Context, topic string, id segment.UUID) (partitions []segment.Partition, err error) {
	topicFolder := b.prefix + topicPath(segment.Partition{Topic: topic, TopicID: id}) + "/"
	for folder, err := range b.store.Folders(ctx, topicFolder) {
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", b.shown(topicFolder), err)
		}
		if p, ok := parsePartition(strings.TrimSuffix(folder[len(b.prefix):], "/")); ok {
			partitions = append(partitions, p)
		}
	}
	return partitions, nil
}
