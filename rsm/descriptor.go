package rsm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/segment"
)

// A partition's descriptor is named <prefix>tierd-topics/<topic>-<topic id>/<partition>.json.
const (
	descriptorsFolder = "tierd-topics/"
	descriptorSuffix  = ".json"
	maxDescriptorSize = 1 << 20
)

// A Descriptor is a partition descriptor. It holds what a restore needs to know of a partition, and manifests lack.
type Descriptor struct {
	ClusterID string `json:"clusterId"`
	// Partitions and Replicas are the topic's partition count and replication factor. Each is 0 if it is not known.
	Partitions int32 `json:"partitions"`
	Replicas   int16 `json:"replicas"`
	// Settings are those that the topic sets itself, and its retention even if it inherits that.
	Settings map[string]string `json:"settings"`
	LogStart int64             `json:"logStartOffset"`
	// Gaps has the first and the last offset of each range that was lost before it was copied.
	Gaps    [][2]int64 `json:"gaps,omitempty"`
	Deleted time.Time  `json:"deleted,omitzero"`
	// Life names the life of the cluster that wrote the descriptor. It is zero if the writer did not say.
	Life segment.UUID `json:"life,omitzero"`
	// EpochStarts say how the epochs of the leader's log began.
	EpochStarts []segment.EpochStart `json:"epochStarts,omitempty"`
	// StartEpoch is the leader epoch of the record at LogStart. It is set if the leader knows that epoch, but no longer how it began.
	StartEpoch *int32 `json:"logStartEpoch,omitempty"`
}

type descriptorJSON struct {
	Version int `json:"version"`
	Descriptor
	Checksum string `json:"crc32c"`
}

var descriptorChecksum = newChecksumField("crc32c", "}")

func (b *Bucket) descriptorKey(p segment.Partition) string {
	return b.prefix + descriptorsFolder + partitionPath(p) + descriptorSuffix
}

// WriteDescriptor replaces the descriptor of p.
func (b *Bucket) WriteDescriptor(ctx context.Context, p segment.Partition, d Descriptor) error {
	data, err := descriptorChecksum.marshal(descriptorJSON{Version: DescriptorVersion, Descriptor: d, Checksum: blankChecksum})
	if err != nil {
		return err
	}
	if err := b.put(ctx, b.descriptorKey(p), data); err != nil {
		return err
	}
	b.notify(p, DescriptorChanged, 0)
	return nil
}

// ReadDescriptor returns the descriptor of p, or nil if it has none.
func (b *Bucket) ReadDescriptor(ctx context.Context, p segment.Partition) (*Descriptor, error) {
	key := b.descriptorKey(p)
	d, err := retryRead(ctx, func() (*Descriptor, error) {
		data, err := b.get(ctx, key, maxDescriptorSize)
		if err != nil {
			return nil, err
		}
		return parseDescriptor(data)
	})
	if errors.Is(err, ErrNoObject) {
		return nil, nil
	}
	return d, readError(b.shown(key), err)
}

var errBadDescriptor = fmt.Errorf("%w: it fails its checksum", segment.ErrCorrupt)

func parseDescriptor(data []byte) (*Descriptor, error) {
	hasChecksum, err := descriptorChecksum.check(data)
	if err != nil || !hasChecksum {
		return nil, errBadDescriptor
	}
	var stored descriptorJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, errBadDescriptor
	}
	if stored.Version != DescriptorVersion {
		return nil, fmt.Errorf("%w: version %d; upgrade tierd", errors.ErrUnsupported, stored.Version)
	}
	return &stored.Descriptor, nil
}

// HasDescriptor reports whether p has a descriptor, which shows that tierd has kept its metadata.
func (b *Bucket) HasDescriptor(ctx context.Context, p segment.Partition) (bool, error) {
	d, err := b.ReadDescriptor(ctx, p)
	return d != nil, err
}

// MarkTopicDeleted adds to the descriptor of p that its topic was deleted, in the given life of its cluster.
func (b *Bucket) MarkTopicDeleted(ctx context.Context, p segment.Partition, life segment.UUID, at time.Time) error {
	d, err := b.ReadDescriptor(ctx, p)
	if err != nil {
		return err
	}
	if d == nil {
		d = &Descriptor{}
	}
	d.Life = life
	d.Deleted = at.UTC().Truncate(time.Second)
	return b.WriteDescriptor(ctx, p, *d)
}

// DeleteDescriptors removes the indexes of partitions, and then their descriptors. It succeeds for those that have none.
func (b *Bucket) DeleteDescriptors(ctx context.Context, partitions ...segment.Partition) error {
	if err := b.deleteIndexes(ctx, partitions); err != nil {
		return err
	}
	keys := make([]string, len(partitions))
	for i, p := range partitions {
		keys[i] = b.descriptorKey(p)
	}
	if err := b.store.Delete(ctx, keys); err != nil {
		return fmt.Errorf("delete the descriptors of partitions: %w", err)
	}
	return nil
}
