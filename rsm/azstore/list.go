package azstore

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/tierd/tierd/rsm"
)

// pageSize is less than Azure's 5,000, because many callers want only the first few entries.
const pageSize int32 = 1000

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	options := container.ListBlobsFlatOptions{Prefix: optional(prefix), Include: container.ListBlobsInclude{Copy: true}}
	if strings.HasPrefix(after, prefix) {
		options.StartFrom = optional(after)
	}
	return s.blobs(ctx, options, func(item *container.BlobItem) bool {
		// StartFrom includes its own name, and an emulator may ignore it.
		return *item.Name > after && !isUnfinishedCopy(item.Properties.CopyStatus)
	})
}

// blobs yields the wanted blobs of a listing.
func (s *Store) blobs(
	ctx context.Context, options container.ListBlobsFlatOptions, isWanted func(*container.BlobItem) bool,
) iter.Seq2[rsm.Object, error] {
	return entries(ctx, s, func(marker *string) (objects []rsm.Object, next *string, err error) {
		items, next, err := s.fetchBlobs(ctx, options, marker)
		for _, item := range items {
			if !isDirectory(item) && isWanted(item) {
				objects = append(objects, objectOf(item))
			}
		}
		return objects, next, err
	})
}

// fetchBlobs makes one attempt at one page.
func (s *Store) fetchBlobs(
	ctx context.Context, options container.ListBlobsFlatOptions, marker *string,
) (items []*container.BlobItem, next *string, err error) {
	options.Marker = marker
	options.MaxResults = new(pageSize)
	page, err := s.client.NewListBlobsFlatPager(&options).NextPage(ctx)
	if err != nil {
		return nil, nil, err
	}
	if page.Segment == nil || slices.ContainsFunc(page.Segment.BlobItems, isBlank) {
		return nil, nil, errNoResult
	}
	return page.Segment.BlobItems, page.NextMarker, nil
}

// isDirectory is true only in an account with a hierarchical namespace.
func isDirectory(item *container.BlobItem) bool {
	return valueOf(item.Properties.ResourceType) == "directory"
}

func isBlank(item *container.BlobItem) bool { return item.Name == nil || item.Properties == nil }

func objectOf(item *container.BlobItem) rsm.Object {
	return rsm.Object{
		Key:      *item.Name,
		Size:     valueOf(item.Properties.ContentLength),
		Modified: valueOf(item.Properties.LastModified),
		Class:    string(valueOf(item.Properties.AccessTier)),
		Archived: valueOf(item.Properties.AccessTier) == blob.AccessTierArchive,
	}
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	fetch := func(marker *string) (folders []string, next *string, _ error) {
		options := &container.ListBlobsHierarchyOptions{Prefix: optional(prefix), Marker: marker, MaxResults: new(pageSize)}
		page, err := s.client.NewListBlobsHierarchyPager("/", options).NextPage(ctx)
		if err != nil {
			return nil, nil, err
		}
		if page.Segment == nil {
			return nil, nil, errNoResult
		}
		for _, folder := range page.Segment.BlobPrefixes {
			if folder.Name == nil {
				return nil, nil, errNoResult
			}
			folders = append(folders, *folder.Name)
		}
		return folders, page.NextMarker, nil
	}
	return entries(ctx, s, fetch)
}

// entries yields those of every page. Only an empty marker ends a listing: a page may be empty and still have others after it.
func entries[T any](ctx context.Context, s *Store, fetch func(marker *string) (page []T, next *string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		seen := map[string]bool{}
		for marker := ""; !seen[marker]; {
			seen[marker] = true
			var page []T
			var next *string
			err := s.call(ctx, func() (err error) {
				page, next, err = fetch(optional(marker))
				if err == nil && next == nil {
					return errNoResult
				}
				return err
			})
			if err != nil {
				yield(none, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			marker = *next
			if marker == "" {
				return
			}
		}
		yield(none, fmt.Errorf("container %q: a listing returns to a page that it has had; %s", s.name, checkEndpoint))
	}
}

// optional returns nil for "", so that the SDK leaves the parameter out.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
