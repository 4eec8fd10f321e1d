package rsm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tierd/tierd/segment"
)

// These functions store a replacement, under an id from [segment.UUID.Successor]. Each returns its custom metadata.

// A Rewrite is the content of a replacement whose log is written anew.
type Rewrite struct {
	Log     io.Reader
	Indexes [indexCount][]byte
	// Lost are the offsets whose records are newly given up.
	Lost []segment.Range
	// ClusterID is recorded if the old manifest is lost.
	ClusterID string
}

// Rewrite stores m as the replacement of old, under the current key pair. It is compressed if old was.
func (b *Bucket) Rewrite(ctx context.Context, old *Remains, m segment.Metadata, r Rewrite) (custom []byte, err error) {
	if err := b.CheckRewrite(old); err != nil {
		return nil, err
	}
	u := uploader{bucket: b, metadata: m, baseKey: b.baseKey(m), extras: extrasJSON{ClusterID: r.ClusterID, BlockSize: BlockSize, Lost: r.Lost}}
	if old.IsRestored() {
		u.extras.RestoredEnd = &m.Size
	}
	compresses := b.compression == CompressAll
	if old.Manifest != nil {
		compresses = old.Manifest.Compressed
		u.extras.inherit(old.Manifest.json.Segment.Extras)
		// The manifest dates the upload of the records, which a replacement does not change.
		u.metadata.EventTime = old.Manifest.EventTime
	}
	if !m.IsFiller() {
		if err := u.setUpCodec(compresses); err != nil {
			return nil, err
		}
	}
	log := &checkedLog{source: r.Log, left: m.Size, checker: segment.NewChecker(m, 0), explain: func(err error) error { return err }}
	if err := u.putLog(ctx, log); err != nil {
		return nil, err
	}
	if err := u.putIndexes(ctx, r.Indexes); err != nil {
		return nil, err
	}
	size, err := u.finish(ctx)
	return b.customMetadata(m, size), err
}

// CheckRewrite fails if a rewrite would store the records of an encrypted segment plain.
func (b *Bucket) CheckRewrite(old *Remains) error {
	if old.Manifest != nil && old.Manifest.KeyPair != "" && b.keys.current == "" {
		return errors.New("it is encrypted, and these settings would store it plain; set encryption.enabled and encryption.key.pair.id")
	}
	return nil
}

// inherit takes over what a rewrite does not change. old is nil if another plugin wrote the segment.
func (x *extrasJSON) inherit(old *extrasJSON) {
	if old == nil {
		return
	}
	x.ClusterID = old.ClusterID
	x.Open = old.Open
	x.Sources = old.Sources
	x.PreviousEpoch = old.PreviousEpoch
	x.Lost = segment.Union(slices.Concat(old.Lost, x.Lost))
}

// Rewrap stores m as the replacement of old, which must be encrypted and show no damage. The
// segment keeps its own key, which the current pair then wraps, so its objects are copied inside the store.
func (b *Bucket) Rewrap(ctx context.Context, old *Remains, m segment.Metadata) (custom []byte, err error) {
	manifest := *old.Manifest.json
	manifest.Encryption, err = b.keys.rewrap(manifest.Encryption)
	if err != nil {
		return nil, err
	}
	for _, suffix := range []string{logSuffix, indexesSuffix} {
		if err := b.store.Copy(ctx, old.opened.baseKey+suffix, b.baseKey(m)+suffix); err != nil {
			return nil, fmt.Errorf("copy %s: %w", b.shown(old.opened.baseKey+suffix), err)
		}
	}
	manifest.Segment.ID.UUID = m.ID.UUID
	data, err := manifest.marshal()
	if err != nil {
		return nil, err
	}
	if err := b.put(ctx, b.baseKey(m)+manifestSuffix, data); err != nil {
		return nil, err
	}
	written := Listed{Log: old.Manifest.StoredSize, Indexes: old.Manifest.IndexesSize, Manifest: int64(len(data))}
	return b.customMetadata(m, written.Bytes()), b.checkStored(ctx, m, written)
}
