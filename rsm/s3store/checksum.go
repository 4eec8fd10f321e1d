package s3store

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/tierd/tierd/rsm/internal/storehttp"
)

// Every store checks an MD5, but that is most of the CPU that an upload takes.
// A CRC32C costs next to nothing, but some stores accept any. So parts, and large objects
// that are sent whole, carry a CRC32C only where the store has been seen to refuse a part with a wrong one.

// largeObject is the size from which the MD5 of an object is worth saving.
const largeObject = 1 << 20

// A checksumKind says which checksum the parts of an upload carry.
type checksumKind string

const (
	checksumMD5    checksumKind = "MD5"
	checksumCRC32C checksumKind = "CRC32C"
)

// refusalTTL is how long a refusal of the trial counts. Stores word that in many ways, and some of them may have a passing cause.
const refusalTTL = 10 * time.Minute

// A verdict is which checksum new uploads get, and why.
type verdict struct {
	checksum checksumKind
	reason   string
	// until is zero if the verdict is for good.
	until time.Time
}

func (v *verdict) holds() bool { return v != nil && (v.until.IsZero() || time.Now().Before(v.until)) }

type checksumChoice struct {
	// trial is held while the store is tried.
	trial  sync.Mutex
	latest atomic.Pointer[verdict]
}

func (c *checksumChoice) isCRC() bool {
	v := c.latest.Load()
	return v.holds() && v.checksum == checksumCRC32C
}

// isMismatch reports whether the store says that a body is not what was sent.
func isMismatch(err error) bool {
	code := errorCode(err)
	return code == "BadDigest" || code == "XAmzContentChecksumMismatch"
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func md5Of(content []byte) *string {
	sum := md5.Sum(content)
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}

func crcOf(content []byte) *string {
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(content, castagnoli))
	return new(base64.StdEncoding.EncodeToString(sum))
}

// PartChecksum says, for a log, which checksum parts carry and why. It is empty until an upload has found that out.
func (s *Store) PartChecksum() string {
	v := s.checksum.latest.Load()
	if v == nil {
		return ""
	}
	return fmt.Sprintf("%s, as %s", v.checksum, v.reason)
}

// choosePartChecksum returns the checksum for a new upload. If no verdict holds, it tries the store with an upload of key.
func (s *Store) choosePartChecksum(ctx context.Context, key string) (checksumKind, error) {
	if v := s.checksum.latest.Load(); v.holds() {
		return v.checksum, nil
	}
	if !s.checksum.trial.TryLock() {
		return checksumMD5, nil // An MD5 is always safe, so no upload waits for another's trial.
	}
	defer s.checksum.trial.Unlock()
	if v := s.checksum.latest.Load(); v.holds() {
		return v.checksum, nil
	}
	v, err := s.tryCRC(ctx, key)
	if err != nil {
		return "", err
	}
	s.checksum.latest.Store(v)
	return v.checksum, nil
}

// tryCRC sends a part with the CRC32C of other bytes, in an upload that it then aborts.
func (s *Store) tryCRC(ctx context.Context, key string) (*verdict, error) {
	u, err := s.createUpload(ctx, key, checksumCRC32C)
	if err != nil {
		return verdictOfRefusal(err)
	}
	_, answer := s.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: s.bucket, Key: &key, UploadId: &u.id, PartNumber: aws.Int32(1),
		Body: strings.NewReader("this"), ChecksumAlgorithm: types.ChecksumAlgorithmCrc32c, ChecksumCRC32C: crcOf([]byte("that")),
	}, unsignedPayload, s3.WithAPIOptions(attempts{failureOfTrial}.replace))
	var v *verdict
	switch {
	case answer == nil:
		v = &verdict{checksum: checksumMD5, reason: "the store accepts a wrong CRC32C"}
	case isMismatch(answer):
		v = &verdict{checksum: checksumCRC32C, reason: "the store refuses a wrong one"}
	default:
		v, err = verdictOfRefusal(answer)
	}
	abortErr := s.abortOwn(ctx, func(other upload) bool { return other == u })
	return v, cmp.Or(err, abortErr)
}

// failureOfTrial does not repeat a mismatch, which is the expected answer.
func failureOfTrial(err error) storehttp.Failure {
	if isMismatch(err) {
		return storehttp.Final
	}
	return failureOf(err)
}

// verdictOfRefusal returns err itself if that says nothing about checksums.
func verdictOfRefusal(err error) (*verdict, error) {
	if !mayRefuseHeader(err) {
		return nil, err
	}
	reason := fmt.Sprintf("the store answered a CRC32C with %d %.60q", statusOf(err), errorCode(err))
	return &verdict{checksum: checksumMD5, reason: reason, until: time.Now().Add(refusalTTL)}, nil
}
