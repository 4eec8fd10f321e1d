package rsm

import (
	"cmp"
	"crypto/rsa"
	"fmt"
	"strings"
	"sync/atomic"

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
	// uploadMemory is for the parts of all uploads together. There is always room for minPartBuffers of them.
	uploadMemory   = 64 << 20
	minPartBuffers = 2
)

// Options configure a [Bucket]. The zero value works.
type Options struct {
	// Prefix is put before every key as it is.
	Prefix string
	// Location names the store, such as by its endpoint and bucket. A copy of the store has another.
	Location string
	// MaskPrefix keeps Prefix out of errors and names.
	MaskPrefix bool
	// ChunkSize is the unit of compression and encryption in new segments. The default is 4 MiB.
	ChunkSize int64
	// PartSize is the unit of upload. The default is 8 MiB. All uploads
	// together hold 64 MiB, or two parts if that is more.
	PartSize int64
	// UploadRate limits all uploads together, in bytes per second. 0 is no limit.
	UploadRate int64
	// Compression applies to new segments. Stored ones are read however they were written.
	Compression Compression
	// KeyPairs, by id, open encrypted segments.
	KeyPairs map[string]*rsa.PrivateKey
	// KeyPair, if set, is the id of the pair that encrypts new segments.
	KeyPair string
	// Custom selects the fields of the custom metadata that [Bucket.Upload] returns.
	Custom CustomFields
}

// A Bucket reads and writes segments. It is safe for concurrent use.
type Bucket struct {
	store      Store
	prefix     string
	maskPrefix bool
	location   string
	custom     CustomFields

	chunkSize   int64
	compression Compression
	zstd        *compressor
	keys        keyRing

	observer atomic.Pointer[func(Change)]

	// All uploads share the limits below.
	buffers *buffers
	// indexBudget counts the bytes of index files that are in memory.
	indexBudget *semaphore.Weighted
	// chunkSlots counts the chunks that are being compressed or encrypted.
	chunkSlots *semaphore.Weighted
	limiter    *rate.Limiter
	// backupBuffers are apart from the others, so that a backup never makes a segment wait.
	backupBuffers *buffers
}

// New returns a Bucket on store. It makes no request.
func New(store Store, o Options) (*Bucket, error) {
	chunk := cmp.Or(o.ChunkSize, defaultChunkSize)
	part := cmp.Or(o.PartSize, defaultPartSize)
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
		store:       store,
		prefix:      o.Prefix,
		maskPrefix:  o.MaskPrefix,
		location:    o.Location,
		custom:      o.Custom,
		chunkSize:   chunk,
		compression: o.Compression,
		zstd:        newCompressor(),
		keys:        keyRing{current: o.KeyPair, pairs: o.KeyPairs},
		buffers:     newBuffers(part, max(minPartBuffers, uploadMemory/part)),
		indexBudget: semaphore.NewWeighted(indexMemory),
		chunkSlots:  semaphore.NewWeighted(max(1, transformMemory/(2*chunk))), // A chunk is in memory as read, and as stored.
		limiter:     newLimiter(o.UploadRate),

		backupBuffers: newBuffers(framedBufferSize, framedBuffers),
	}, nil
}
