package s3store

import (
	"context"
	"iter"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tierd/tierd/rsm"
)

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for page, err := range s.pages(ctx, s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &prefix, StartAfter: optional(after)}) {
			if err != nil {
				yield(rsm.Object{}, err)
				return
			}
			for _, o := range page.Contents {
				object := rsm.Object{
					Key: aws.ToString(o.Key), Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified),
					Class: string(o.StorageClass), Archived: isArchived(o),
				}
				if !yield(object, nil) {
					return
				}
			}
		}
	}
}

// isArchived reports whether o lies in an archive class, and has no restored copy that can be read.
func isArchived(o types.Object) bool {
	inArchive := o.StorageClass == types.ObjectStorageClassGlacier || o.StorageClass == types.ObjectStorageClassDeepArchive
	restored := o.RestoreStatus != nil && o.RestoreStatus.RestoreExpiryDate != nil
	return inArchive && !restored
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for page, err := range s.pages(ctx, s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &prefix, Delimiter: new("/")}) {
			if err != nil {
				yield("", err)
				return
			}
			for _, folder := range page.CommonPrefixes {
				if !yield(aws.ToString(folder.Prefix), nil) {
					return
				}
			}
		}
	}
}

// Uploads implements [rsm.Store]. It yields none if the keys have no right to list them, of which [Store.Inspect] warns.
// It gives no prefix: with one, MinIO lists only that exact key.
func (s *Store) Uploads(ctx context.Context) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for u, err := range s.uploads(ctx, nil) {
			if cannotListUploads(err) {
				return
			}
			if !yield(rsm.Object{Key: aws.ToString(u.Key), Modified: aws.ToTime(u.Initiated)}, s.explainListing(err)) {
				return
			}
		}
	}
}
