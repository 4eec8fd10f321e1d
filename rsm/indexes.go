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

// joinIndexes returns the object that holds the indexes, and describes it in j and x.
func joinIndexes(indexes [indexCount][]byte, c codec, j *manifestJSON, x *extras) []byte {
	size := indexCount * sealOverhead
	for _, index := range indexes {
		size += len(index)
	}
	all := make([]byte, 0, size)
	var e [indexCount]*extent
	for kind, index := range indexes {
		if index == nil && segment.Index(kind) == segment.TransactionIndex {
			continue
		}
		at := len(all)
		all = c.sealIndex(all, index)
		e[kind], x.IndexCRCs[kind] = &extent{Position: int64(at), Size: int64(len(all) - at)}, crc32.Checksum(all[at:], castagnoli)
	}
	j.Indexes = indexesJSON{e[0], e[1], e[2], e[3], e[4]}
	return all
}

// splitIndexes verifies the stored indexes against the manifest. It also
// checks that nothing follows the last: a manifest with no checksum of its own
// must not be believed that there is no transaction index.
func (s *Segment) splitIndexes(all []byte) error {
	x := s.json.Segment.Extras
	for i, e := range s.json.Indexes.list() {
		kind := segment.Index(i)
		if e == nil {
			continue
		}
		if e.Size > int64(len(all)) {
			return fmt.Errorf("%w: it ends before the %s does", segment.ErrCorrupt, kind)
		}
		stored := all[:e.Size]
		if all = all[e.Size:]; x != nil && crc32.Checksum(stored, castagnoli) != x.IndexCRCs[kind] {
			return fmt.Errorf("%w: the %s fails its checksum", segment.ErrCorrupt, kind)
		}
		index, err := s.codec.openIndex(stored)
		if err != nil {
			return fmt.Errorf("%w: the %s: %w", segment.ErrCorrupt, kind, err)
		}
		if s.indexes[kind] = index; x == nil {
			if err := segment.CheckIndex(s.Metadata, kind, index); err != nil {
				return err
			}
		}
	}
	if len(all) > 0 {
		return fmt.Errorf("%w: it has %d bytes more than the manifest says", segment.ErrCorrupt, len(all))
	}
	return nil
}
