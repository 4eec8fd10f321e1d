package rsm

import (
	"cmp"
	"crypto/rsa"
	"fmt"
	"strings"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// Limits of [Options].
const (
	MinChunkSize = 4 << 10
	MaxChunkSize = 64 << 20
	MaxPartSize  = 1 << 30
)

const (
	defaultChunkSize = 4 << 20
	defaultPartSize  = 8 << 20
	uploadMemory     = 64 << 20
)

// Options configure a [Bucket]. The zero value works.
type Options struct {
	// Prefix is put before every key as it is.
	Prefix string
	// Location names the store, such as by its endpoint and bucket. A copy of the store has another.
	Location string
	// MaskPrefix keeps it out of errors and names.
	MaskPrefix bool
	// ChunkSize is the unit of compression and encryption in new segments. The default is 4 MiB.
	ChunkSize int64
	// PartSize is the unit of upload. The default is 8 MiB. All uploads
	// together hold 64 MiB, or two parts if that is more.
	PartSize int64
	// UploadRate limits all uploads together, in bytes per second. 0 is no limit.
	UploadRate int64
	// Compression applies to new segments. Any can be read.
	Compression Compression
	// KeyPairs, by id, open encrypted segments.
	KeyPairs map[string]*rsa.PrivateKey
	// KeyPair, if set, is the id of the one that encrypts new segments.
	KeyPair string
	// Custom is what Upload returns.
	Custom CustomFields
}

// A Bucket reads and writes segments. It is safe for concurrent use.
type Bucket struct {
	store    Store
	prefix   string
	location string
	chunk    int64
	buffers  *buffers
	indexes  *semaphore.Weighted // bytes of index files in memory
	limiter  *rate.Limiter

	mask        bool
	custom      CustomFields
	compression Compression
	zstd        *compressor
	keys        keyRing
	lanes       *semaphore.Weighted // chunks being encoded
}

// New returns a Bucket on store. It makes no request.
func New(store Store, o Options) (*Bucket, error) {
	chunk, part := cmp.Or(o.ChunkSize, defaultChunkSize), cmp.Or(o.PartSize, defaultPartSize)
	switch {
	case chunk < MinChunkSize || chunk > MaxChunkSize:
		return nil, fmt.Errorf("chunk size %d: use %d to %d", chunk, MinChunkSize, MaxChunkSize)
	case part < MinPartSize || part > MaxPartSize:
		return nil, fmt.Errorf("part size %d: use %d to %d", part, MinPartSize, MaxPartSize)
	case o.UploadRate < 0:
		return nil, fmt.Errorf("upload rate %d: use a positive number, or 0 for no limit", o.UploadRate)
	case o.KeyPair != "" && (o.KeyPairs[o.KeyPair] == nil || strings.Contains(o.KeyPair, ":")):
		return nil, fmt.Errorf("key pair %q: use the id of one of the pairs, with no colon", o.KeyPair)
	}
	return &Bucket{
		store: store, prefix: o.Prefix, location: o.Location, chunk: chunk,
		buffers: newBuffers(part, max(2, uploadMemory/part)),
		indexes: semaphore.NewWeighted(indexMemory),
		limiter: newLimiter(o.UploadRate),
		mask:    o.MaskPrefix, custom: o.Custom, compression: o.Compression, keys: keyRing{o.KeyPair, o.KeyPairs},
		zstd: newCompressor(), lanes: semaphore.NewWeighted(max(1, transformMemory/(2*chunk))),
	}, nil
}
