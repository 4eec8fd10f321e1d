package gcsstore

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"google.golang.org/api/storage/v1"

	"github.com/tierd/tierd/rsm"
)

// pageSize is the most that Google gives.
const pageSize = 1000

// List implements [rsm.Store]. No object is archived: those of Google's class ARCHIVE can be read at once.
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	list := func() *storage.ObjectsListCall {
		call := s.api.Objects.List(s.bucket).Prefix(prefix)
		if after != "" {
			call.StartOffset(after)
		}
		return call
	}
	// Google's listing begins with the offset itself.
	return s.objects(ctx, list, func(o *storage.Object) bool { return o.Name > after })
}

// OldVersions implements [rsm.Versioned]. It yields noncurrent objects, which stay when versioning
// is turned off. It leaves out soft-deleted ones, which go by themselves.
func (s *Store) OldVersions(ctx context.Context, prefix string) iter.Seq2[rsm.Object, error] {
	list := func() *storage.ObjectsListCall { return s.api.Objects.List(s.bucket).Prefix(prefix).Versions(true) }
	return s.objects(ctx, list, func(o *storage.Object) bool { return !timeOf(o.TimeDeleted).IsZero() })
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for page, err := range s.pages(ctx, s.api.Objects.List(s.bucket).Prefix(prefix).Delimiter("/")) {
			if err != nil {
				yield("", err)
				return
			}
			for _, folder := range page.Prefixes {
				if !yield(folder, nil) {
					return
				}
			}
		}
	}
}

// Uploads implements [rsm.Store]. Google lists no sessions, and drops each after a week.
func (s *Store) Uploads(context.Context) iter.Seq2[rsm.Object, error] {
	return func(func(rsm.Object, error) bool) {}
}

// objects makes a new call for each pass, because a call remembers its page.
func (s *Store) objects(ctx context.Context, list func() *storage.ObjectsListCall, keep func(*storage.Object) bool) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for page, err := range s.pages(ctx, list()) {
			if err != nil {
				yield(rsm.Object{}, err)
				return
			}
			for _, o := range page.Items {
				if keep(o) && !yield(rsm.Object{Key: o.Name, Size: int64(o.Size), Modified: timeOf(o.Updated), Class: o.StorageClass}, nil) {
					return
				}
			}
		}
	}
}

// timeOf returns the zero time if the store gave none.
func timeOf(text string) time.Time {
	t, _ := time.Parse(time.RFC3339, text)
	return t
}

func (s *Store) pages(ctx context.Context, list *storage.ObjectsListCall) iter.Seq2[*storage.Objects, error] {
	return func(yield func(*storage.Objects, error) bool) {
		page, err := s.page(ctx, list.MaxResults(pageSize))
		for yield(page, s.named(err)) && err == nil && page.NextPageToken != "" {
			page, err = s.nextPage(ctx, list, page)
		}
	}
}

func (s *Store) nextPage(ctx context.Context, list *storage.ObjectsListCall, last *storage.Objects) (*storage.Objects, error) {
	page, err := s.page(ctx, list.PageToken(last.NextPageToken))
	if err == nil && page.NextPageToken == last.NextPageToken {
		return nil, errors.New("the store gives the same page of a listing again; check any proxy or cache before it")
	}
	return page, err
}

// page takes an answer for a listing only if it calls itself one, because an empty listing is taken for an empty store.
func (s *Store) page(ctx context.Context, list *storage.ObjectsListCall) (page *storage.Objects, _ error) {
	list.Context(ctx).Fields("kind,nextPageToken,prefixes,items(name,size,updated,timeDeleted,storageClass)")
	err := s.retry(ctx, func() (err error) {
		page, err = list.Do()
		if err != nil {
			return err
		}
		isNameless := func(o *storage.Object) bool { return o == nil || o.Name == "" }
		if page == nil || page.Kind != "storage#objects" || slices.ContainsFunc(page.Items, isNameless) {
			return errNotGoogles
		}
		return nil
	})
	return page, err
}
