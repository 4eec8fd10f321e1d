package rsm

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tierd/tierd/segment"
)

const (
	indexCount = 5
	// maxIndexesSize bounds a segment's indexes together. Kafka's defaults
	// allow 10 MiB each for the two large ones.
	maxIndexesSize = 256 << 20
	indexMemory    = 32 << 20
)

// ErrNoIndex means that the segment was uploaded without the index. Only the
// transaction index can be absent. A lost object is [ErrNoObject] instead.
var ErrNoIndex = errors.New("the segment has no such index")

// Index returns one of the segment's indexes, which must not be changed.
func (s *Segment) Index(kind segment.Index) ([]byte, error) {
	if s.indexes[kind] == nil {
		return nil, ErrNoIndex
	}
	return s.indexes[kind], nil
}

// splitIndexes verifies the stored indexes against the manifest. It also
// checks that nothing follows the last: a manifest with no checksum of its own
// must not be believed that there is no transaction index.
func splitIndexes(all []byte, j *manifestJSON, m segment.Metadata) (indexes [indexCount][]byte, err error) {
	for i, e := range j.Indexes.list() {
		kind := segment.Index(i)
		if e == nil {
			continue
		}
		if e.Size > int64(len(all)) {
			return indexes, fmt.Errorf("%w: it ends before the %s does", segment.ErrCorrupt, kind)
		}
		indexes[kind], all = all[:e.Size], all[e.Size:]
		if x := j.Segment.Extras; x == nil {
			err = segment.CheckIndex(m, kind, indexes[kind])
		} else if crc32.Checksum(indexes[kind], castagnoli) != x.IndexCRCs[kind] {
			err = fmt.Errorf("%w: the %s fails its checksum", segment.ErrCorrupt, kind)
		}
		if err != nil {
			return indexes, err
		}
	}
	if len(all) > 0 {
		return indexes, fmt.Errorf("%w: it has %d bytes more than the manifest says", segment.ErrCorrupt, len(all))
	}
	return indexes, nil
}
