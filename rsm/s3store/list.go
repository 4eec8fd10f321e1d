package s3store

import (
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/tierd/tierd/rsm"
)

// pages passes each page of a listing to use, while that returns true.
func (s *Store) pages(ctx context.Context, in *s3.ListObjectsV2Input, use func(*s3.ListObjectsV2Output) bool) error {
	for pages := s3.NewListObjectsV2Paginator(s.client, in); pages.HasMorePages(); {
		ctx, cancel := s.bound(ctx)
		page, err := pages.NextPage(ctx)
		cancel()
		if err == nil && page.IsTruncated == nil {
			// The SDK reads an empty body, or a web page, as an empty listing.
			err = fmt.Errorf("the answer is not a listing; check the endpoint: %w", io.ErrUnexpectedEOF)
		}
		if err != nil || !use(page) {
			return s.explain(err)
		}
	}
	return nil
}

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		err := s.pages(ctx, &s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &prefix, StartAfter: optional(after)}, func(page *s3.ListObjectsV2Output) bool {
			for _, o := range page.Contents {
				if !yield(rsm.Object{Key: aws.ToString(o.Key), Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)}, nil) {
					return false
				}
			}
			return true
		})
		if err != nil {
			yield(rsm.Object{}, err)
		}
	}
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := s.pages(ctx, &s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &prefix, Delimiter: new("/")}, func(page *s3.ListObjectsV2Output) bool {
			for _, folder := range page.CommonPrefixes {
				if !yield(aws.ToString(folder.Prefix), nil) {
					return false
				}
			}
			return true
		})
		if err != nil {
			yield("", err)
		}
	}
}

// Uploads implements [rsm.Store]. It gives no prefix: with one, MinIO lists only that exact key.
func (s *Store) Uploads(ctx context.Context) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for u, err := range s.uploads(ctx, nil) {
			if !yield(rsm.Object{Key: aws.ToString(u.Key), Modified: aws.ToTime(u.Initiated)}, s.explain(err)) {
				return
			}
		}
	}
}
