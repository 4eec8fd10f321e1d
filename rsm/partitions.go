package rsm

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/segment"
)

// ParallelListings is how many folders are listed side by side, in work on many topics or partitions. It is half
// of the connections that a store keeps open, which leaves the other half for reading what the listings show.
const ParallelListings = 64

// Partitions returns the partitions that have a folder or a descriptor, sorted by topic name, topic id and
// number. It looks at the topics with the given name, or at all if that is empty. A folder may be empty.
func (b *Bucket) Partitions(ctx context.Context, topic string) ([]segment.Partition, error) {
	// A listing by prefix also brings the topics whose names only begin with topic.
	wanted := func(p segment.Partition) bool { return topic == "" || p.Topic == topic }
	list := func(ctx context.Context, topicFolder string) ([]segment.Partition, error) {
		if p, ok := parseTopic(b.folderName(topicFolder)); !ok || !wanted(p) {
			return nil, nil
		}
		return b.partitionsIn(ctx, topicFolder)
	}
	found := map[segment.Partition]bool{}
	for partitions, err := range ordered.Map(ctx, b.topicFolders(ctx, topic), ParallelListings, list) {
		if err != nil {
			return nil, err
		}
		for _, p := range partitions {
			if wanted(p) {
				found[p] = true
			}
		}
	}
	described, err := b.partitionsWithDescriptors(ctx, topic)
	if err != nil {
		return nil, err
	}
	for p := range described {
		if wanted(p) {
			found[p] = true
		}
	}
	return slices.SortedFunc(maps.Keys(found), comparePartitions), nil
}

// topicFolders yields the folders whose names begin with topicPrefix, or ends with an error.
func (b *Bucket) topicFolders(ctx context.Context, topicPrefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for folder, err := range b.store.Folders(ctx, b.prefix+topicPrefix) {
			if err != nil {
				yield("", fmt.Errorf("list the topics: %w", err))
				return
			}
			if !yield(folder, nil) {
				return
			}
		}
	}
}

// partitionsIn returns the partitions that have a folder in that of a topic.
func (b *Bucket) partitionsIn(ctx context.Context, topicFolder string) (partitions []segment.Partition, _ error) {
	for folder, err := range b.store.Folders(ctx, topicFolder) {
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", b.shown(topicFolder), err)
		}
		if p, ok := parsePartition(b.folderName(folder)); ok {
			partitions = append(partitions, p)
		}
	}
	return partitions, nil
}

// folderName returns a folder from a listing without the bucket's prefix and the final slash.
func (b *Bucket) folderName(folder string) string { return folder[len(b.prefix) : len(folder)-1] }

func comparePartitions(a, b segment.Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), slices.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Index, b.Index))
}

// PartitionsWithDescriptors returns the set of partitions that have a descriptor.
func (b *Bucket) PartitionsWithDescriptors(ctx context.Context) (map[segment.Partition]bool, error) {
	return b.partitionsWithDescriptors(ctx, "")
}

// partitionsWithDescriptors looks only at the topics whose names begin with topicPrefix.
func (b *Bucket) partitionsWithDescriptors(ctx context.Context, topicPrefix string) (map[segment.Partition]bool, error) {
	described := map[segment.Partition]bool{}
	folder := b.prefix + descriptorsFolder
	for o, err := range b.store.List(ctx, folder+topicPrefix, "") {
		if err != nil {
			return nil, fmt.Errorf("list the topics: %w", err)
		}
		name := strings.TrimSuffix(o.Key[len(folder):], descriptorSuffix)
		if p, ok := parsePartition(name); ok {
			described[p] = true
		}
	}
	return described, nil
}
