package rsm

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/tierd/tierd/segment"
)

// The hints, which are index pages and change lists, are each one zstd frame that holds a JSON object with a checksum.
const (
	packedSuffix = ".json.zst"
	// maxPackedSize bounds a hint, both as it is stored and unpacked.
	maxPackedSize = 16 << 20
)

var packedChecksum = newChecksumField("crc32c", "}")

// putPacked writes a hint. The last field of document must be blankChecksum.
func (b *Bucket) putPacked(ctx context.Context, key string, document any) error {
	data, err := packedChecksum.marshal(document)
	if err != nil {
		return err
	}
	return b.put(ctx, key, b.zstd.EncodeAll(data, nil))
}

// getPacked reads a hint into document.
func (b *Bucket) getPacked(ctx context.Context, key string, document any) error {
	data, err := retryRead(ctx, func() ([]byte, error) {
		frame, err := b.get(ctx, key, maxPackedSize)
		if err != nil {
			return nil, err
		}
		return b.unpack(frame)
	})
	if err != nil {
		return fmt.Errorf("read %s: %w", b.shown(key), err)
	}
	if err := json.Unmarshal(data, document); err != nil {
		return fmt.Errorf("read %s: %w: %w", b.shown(key), segment.ErrCorrupt, err)
	}
	return nil
}

func (b *Bucket) unpack(frame []byte) ([]byte, error) {
	var header zstd.Header
	if err := header.Decode(frame); err != nil || header.FrameContentSize > maxPackedSize {
		return nil, fmt.Errorf("%w: it is no zstd frame of up to %d bytes", segment.ErrCorrupt, maxPackedSize)
	}
	data, err := b.zstd.DecodeAll(frame, make([]byte, 0, header.FrameContentSize))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	hasChecksum, err := packedChecksum.check(data)
	if err != nil || !hasChecksum {
		return nil, fmt.Errorf("%w: it fails its checksum", segment.ErrCorrupt)
	}
	return data, nil
}
