package rsm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/segment"
)

// TrimIndex removes those of a partition's pages that end before its first segment, or all if it has no segment.
func (b *Bucket) TrimIndex(ctx context.Context, pages []IndexPage) error {
	if len(pages) == 0 {
		return nil
	}
	// The first result of the listing settles it.
	for first, err := range b.Walk(ctx, pages[0].Partition, 0) {
		if err != nil {
			return err
		}
		return b.deleteIndexPages(ctx, pages[:max(0, PageFor(pages, first.StartOffset))])
	}
	return b.deleteIndexPages(ctx, pages)
}

// deleteIndexes removes the indexes of partitions, with one listing for each topic.
func (b *Bucket) deleteIndexes(ctx context.Context, partitions []segment.Partition) error {
	folders := map[string]bool{}
	for _, p := range partitions {
		folder := topicPath(p) + "/"
		if len(partitions) == 1 {
			folder = partitionPath(p) + "/"
		}
		folders[folder] = true
	}
	listed := map[segment.Partition][]IndexPage{}
	for found, err := range b.listIndexFolders(ctx, slices.Sorted(maps.Keys(folders))) {
		if errors.Is(err, ErrDenied) { // Credentials that are older than the index may not reach it, and then have written none.
			return nil
		}
		if err != nil {
			return err
		}
		maps.Copy(listed, found)
	}
	var pages []IndexPage
	for _, p := range partitions {
		pages = append(pages, listed[p]...)
	}
	return b.deleteIndexPages(ctx, pages)
}

// listIndexFolders lists folders inside indexFolder side by side.
func (b *Bucket) listIndexFolders(ctx context.Context, folders []string) iter.Seq2[map[segment.Partition][]IndexPage, error] {
	return ordered.Map(ctx, ordered.Of(slices.Values(folders)), ParallelListings, b.listIndexPages)
}

// DeleteOrphanIndexes removes the indexes of the topics that have no folder of segments.
// They are left when a version that knows no index removes a topic.
func (b *Bucket) DeleteOrphanIndexes(ctx context.Context) error {
	root := b.prefix + indexFolder
	var indexed []segment.Partition
	for folder, err := range b.store.Folders(ctx, root) {
		if err != nil {
			return fmt.Errorf("list %s: %w", b.shown(root), err)
		}
		if topic, ok := parseTopic(strings.TrimSuffix(folder[len(root):], "/")); ok {
			indexed = append(indexed, topic)
		}
	}
	if len(indexed) == 0 {
		return nil
	}
	// The topics are listed after the indexes, so that no new topic seems to be missing.
	names, err := b.TopicNames(ctx)
	if err != nil {
		return err
	}
	var orphans []string
	for _, topic := range indexed {
		if names[topic.TopicID] == "" {
			orphans = append(orphans, topicPath(topic)+"/")
		}
	}
	var pages []IndexPage
	for found, err := range b.listIndexFolders(ctx, orphans) {
		if err != nil {
			return err
		}
		for _, ofPartition := range found {
			pages = append(pages, ofPartition...)
		}
	}
	return b.deleteIndexPages(ctx, pages)
}
