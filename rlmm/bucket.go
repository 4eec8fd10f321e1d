package rlmm

import (
	"context"
	"iter"
	"time"

	"github.com/tierd/tierd/segment"
)

// A Bucket holds the segments' objects. Package rsm has one.
type Bucket interface {
	// Segments yields the segments of p that have a manifest, or ends with an error.
	Segments(ctx context.Context, p segment.Partition) iter.Seq2[segment.UUID, error]
	// Has reports whether any object of m is there, and whether its manifest is.
	Has(ctx context.Context, m segment.Metadata) (some, manifest bool, err error)
	// Whole yields the segments of p that have all their objects, or ends with an error.
	Whole(ctx context.Context, p segment.Partition) iter.Seq2[segment.UUID, error]
	// Stands reports whether a reader of the bucket alone would take m, and no other segment of its family.
	Stands(ctx context.Context, m segment.Metadata) (bool, error)
	// ConfirmReplacement makes m stand in the place of the earlier segments of its family. It fails unless m is whole.
	ConfirmReplacement(ctx context.Context, m segment.Metadata) error
	// KeyPairs returns a digest of each pair in the key ring, by id.
	KeyPairs() map[string]string
	// CheckKey returns a refusal if the key ring cannot open m.
	CheckKey(ctx context.Context, m segment.Metadata) (refusal, err error)
	// AbortUploads discards the open multipart uploads of the segments, and can be repeated.
	AbortUploads(ctx context.Context, segments ...segment.Metadata) error
	// Delete removes the objects of the segments, and can be repeated.
	Delete(ctx context.Context, segments ...segment.Metadata) error
	// HasDescriptor reports whether p has a partition descriptor, which shows that tierd has served it.
	HasDescriptor(ctx context.Context, p segment.Partition) (bool, error)
	// PartitionsWithDescriptors returns all partitions that have a descriptor.
	PartitionsWithDescriptors(ctx context.Context) (map[segment.Partition]bool, error)
	// MarkTopicDeleted makes the descriptor of p say that its topic was deleted, in the given life.
	MarkTopicDeleted(ctx context.Context, p segment.Partition, life segment.UUID, at time.Time) error
	// DeleteDescriptors removes what partitions have left besides segments, and can be repeated.
	DeleteDescriptors(ctx context.Context, partitions ...segment.Partition) error

	// Location names the store, as far as the settings tell.
	Location() string
	// PutLifeObject writes an empty object of a [Life], in a folder that is only for such objects.
	PutLifeObject(ctx context.Context, name string) error
	// LifeObjects returns the names of the life objects that start with prefix, in order.
	LifeObjects(ctx context.Context, prefix string) ([]string, error)
	// DeleteLifeObjects removes life objects, and can be repeated.
	DeleteLifeObjects(ctx context.Context, names ...string) error
}
