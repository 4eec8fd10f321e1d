package s3store

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Every store checks an MD5, but that is most of the CPU that an upload takes.
// A CRC32C costs next to nothing, but some stores accept any. So parts carry a
// CRC32C only where the store has been seen to refuse a wrong one.

// mismatches are the codes by which a store says that a body is not what was sent.
var mismatches = map[string]struct{}{"BadDigest": {}, "XAmzContentChecksumMismatch": {}}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func md5Of(content []byte) *string {
	sum := md5.Sum(content)
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}

func crcOf(content []byte) *string {
	return new(base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(content, castagnoli))))
}

// partsCarryCRC finds out once, with an upload of key that it then aborts. The first answer stays.
func (s *Store) partsCarryCRC(ctx context.Context, key string) (bool, error) {
	if s.checksCRC.Load() == nil {
		err := s.sendWrongCRC(ctx, key)
		_, refused := mismatches[errorCode(err)]
		answer, answered := errors.AsType[*awshttp.ResponseError](err)
		unsupported := answered && (answer.HTTPStatusCode() == http.StatusBadRequest || answer.HTTPStatusCode() == http.StatusNotImplemented)
		if err != nil && !refused && !unsupported {
			return false, err
		}
		if err := s.abortOthers(ctx, key, ""); err != nil {
			return false, err
		}
		s.checksCRC.CompareAndSwap(nil, &refused)
	}
	return *s.checksCRC.Load(), nil
}

func (s *Store) sendWrongCRC(ctx context.Context, key string) error {
	out, err := s.create(ctx, key, true)
	if err != nil {
		return err
	}
	_, err = s.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: s.bucket, Key: &key, UploadId: out.UploadId, PartNumber: aws.Int32(1),
		Body: strings.NewReader("this"), ChecksumAlgorithm: types.ChecksumAlgorithmCrc32c, ChecksumCRC32C: crcOf([]byte("that")),
	}, unsignedPayload, func(o *s3.Options) { o.Retryer = newRetryer(nil) })
	return err
}
