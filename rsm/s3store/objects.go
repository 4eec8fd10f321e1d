package s3store

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/internal/storehttp"
)

// Put implements [rsm.Store].
func (s *Store) Put(ctx context.Context, key string, body rsm.Body) error {
	ctx, cancel := s.withCallTimeout(ctx)
	defer cancel()
	in := &s3.PutObjectInput{
		Bucket: s.bucket, Key: &key, StorageClass: s.class, ServerSideEncryption: s.encryption, SSEKMSKeyId: s.kmsKey,
		Body: body, ContentLength: new(int64(len(body.Content))),
	}
	if len(body.Content) >= largeObject && s.checksum.isCRC() {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32c
		in.ChecksumCRC32C = crcOf(body.Content)
	} else {
		in.ContentMD5 = md5Of(body.Content)
	}
	_, err := s.client.PutObject(ctx, in, unsignedPayload)
	return s.explain(err)
}

// Get implements [rsm.Store].
func (s *Store) Get(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	ctx, cancel := s.withCallTimeout(ctx)
	in := &s3.GetObjectInput{Bucket: s.bucket, Key: &key}
	if n >= 0 {
		in.Range = new(fmt.Sprintf("bytes=%d-%d", off, off+n-1))
	}
	out, err := s.client.GetObject(ctx, in)
	if err != nil {
		cancel()
		return nil, s.explain(err)
	}
	body := storehttp.OnClose(out.Body, cancel)
	if off > 0 && !strings.HasPrefix(aws.ToString(out.ContentRange), fmt.Sprintf("bytes %d-", off)) {
		_ = body.Close()
		return nil, fmt.Errorf("bucket %q: the store ignored the range of a read; use one that supports ranges", *s.bucket)
	}
	return body, nil
}

// copySilence is how long a store may work on a copy before it answers.
const copySilence = 5 * time.Minute

// Copy implements [rsm.Store]. One request copies up to 5 GB, which is more than a segment can be.
func (s *Store) Copy(ctx context.Context, from, to string) error {
	if s.callTimeout > 0 {
		// The setting is chosen with one part in mind, and a copy moves a whole segment.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(s.callTimeout, copySilence))
		defer cancel()
	}
	_, err := s.client.CopyObject(ctx, &s3.CopyObjectInput{
		Bucket: s.bucket, Key: &to, CopySource: new(s.copySource(from)),
		StorageClass: s.class, ServerSideEncryption: s.encryption, SSEKMSKeyId: s.kmsKey,
	}, func(o *s3.Options) {
		watchdog := o.HTTPClient.(storehttp.Watchdog)
		watchdog.Silence = max(watchdog.Silence, copySilence)
		o.HTTPClient = watchdog
	})
	return s.explain(err)
}

// copySource names an object as the source of a copy. Behind an access point, that is the object's own ARN.
func (s *Store) copySource(key string) string {
	const escapeSlashes = false
	separator := "/"
	if arn.IsARN(*s.bucket) {
		separator = "/object/"
	}
	return httpbinding.EscapePath(*s.bucket+separator+key, escapeSlashes)
}
