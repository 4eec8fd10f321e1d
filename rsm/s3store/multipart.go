package s3store

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tierd/tierd/rsm"
)

// Begin implements [rsm.Store].
func (s *Store) Begin(ctx context.Context, key string) (string, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	crc, err := s.partsCarryCRC(ctx, key)
	if err != nil {
		return "", s.explain(err)
	}
	out, err := s.create(ctx, key, crc)
	if err != nil {
		return "", s.explain(err)
	}
	upload := aws.ToString(out.UploadId)
	if attempts, _ := retry.GetAttemptResults(out.ResultMetadata); len(attempts.Results) > 1 {
		// An attempt whose reply was lost has opened an upload too.
		err = s.abortOthers(ctx, key, upload)
	}
	return upload, s.explain(err)
}

func (s *Store) create(ctx context.Context, key string, crc bool) (*s3.CreateMultipartUploadOutput, error) {
	in := &s3.CreateMultipartUploadInput{
		Bucket: s.bucket, Key: &key, StorageClass: s.class, ServerSideEncryption: s.encryption, SSEKMSKeyId: s.kmsKey,
	}
	if crc {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32c
	}
	return s.client.CreateMultipartUpload(ctx, in)
}

// PutPart implements [rsm.Store]. A tag is the part's CRC32C, if it has one, a space and its ETag.
func (s *Store) PutPart(ctx context.Context, key, upload string, number int, body rsm.Body) (string, error) {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	in := &s3.UploadPartInput{
		Bucket: s.bucket, Key: &key, UploadId: &upload, PartNumber: new(int32(number)),
		Body: body, ContentLength: new(int64(len(body.Content))),
	}
	if aws.ToBool(s.checksCRC.Load()) {
		in.ChecksumAlgorithm, in.ChecksumCRC32C = types.ChecksumAlgorithmCrc32c, crcOf(body.Content)
	} else {
		in.ContentMD5 = md5Of(body.Content)
	}
	out, err := s.client.UploadPart(ctx, in, unsignedPayload)
	if err != nil {
		return "", s.explain(err)
	}
	return aws.ToString(in.ChecksumCRC32C) + " " + aws.ToString(out.ETag), nil
}

// Complete implements [rsm.Store].
func (s *Store) Complete(ctx context.Context, key, upload string, tags []string) error {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	parts := make([]types.CompletedPart, len(tags))
	for i, tag := range tags {
		crc, etag, _ := strings.Cut(tag, " ")
		parts[i] = types.CompletedPart{PartNumber: new(int32(i + 1)), ETag: &etag, ChecksumCRC32C: optional(crc)}
	}
	_, err := s.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: s.bucket, Key: &key, UploadId: &upload, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	if errorCode(err) == "NoSuchUpload" {
		// MinIO's answer when an attempt whose reply was lost has succeeded.
		if _, missing := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: s.bucket, Key: &key}); missing == nil {
			return nil
		}
	}
	return s.explain(err)
}

// Abort implements [rsm.Store].
func (s *Store) Abort(ctx context.Context, key string) error {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return s.explain(s.abortOthers(ctx, key, ""))
}

func (s *Store) abortOthers(ctx context.Context, key, keep string) error {
	for u, err := range s.uploads(ctx, &key) {
		if err == nil && aws.ToString(u.Key) == key && aws.ToString(u.UploadId) != keep {
			_, err = s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: s.bucket, Key: &key, UploadId: u.UploadId})
		}
		if err != nil && errorCode(err) != "NoSuchUpload" {
			return err
		}
	}
	return nil
}
