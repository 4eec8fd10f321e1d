package rsm

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// Upload copies a segment to the store, and returns its custom metadata, if
// any is configured. It checks the files against the metadata as it goes, so that a damaged
// file does not get a fresh checksum; that error matches [segment.ErrCorrupt].
// After any error, [Bucket.AbortUploads] and [Bucket.Delete] remove what was written.
func (b *Bucket) Upload(ctx context.Context, c Copy) (custom []byte, err error) {
	size, err := b.upload(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("copy %s at offset %d: %w", c.ID.Partition, c.StartOffset, err)
	}
	return b.customMetadata(c.Metadata, size), nil
}

// upload returns the size of the three objects together.
func (b *Bucket) upload(ctx context.Context, c Copy) (int64, error) {
	m := c.Metadata
	if err := m.Validate(); err != nil {
		return 0, err
	}
	files, err := openSource(c)
	if err != nil {
		return 0, err
	}
	defer files.close()

	u := uploader{bucket: b, metadata: m, baseKey: b.baseKey(m)}
	u.extras = extrasJSON{ClusterID: c.source.ClusterID, BlockSize: BlockSize, PreviousEpoch: previousEpoch(m, c.source.LeaderEpochs)}
	compresses := b.compression == CompressAll || (b.compression == CompressPlain && !files.startsCompressed())
	if err := u.setUpCodec(compresses); err != nil {
		return 0, err
	}
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return u.putLog(gctx, files.checkedLog(m)) })
	g.Go(func() error { return u.putIndexFiles(gctx, files) })
	if err := g.Wait(); err != nil {
		return 0, err
	}
	return u.finish(ctx)
}

// An uploader writes the log and the indexes of one copy.
type uploader struct {
	bucket   *Bucket
	metadata segment.Metadata
	baseKey  string
	codec    codec

	// putLog and putIndexes run side by side, and each fills in only its own fields of these.
	manifest manifestJSON
	extras   extrasJSON
	written  Listed
}

// setUpCodec prepares to compress if asked, and to encrypt if there is a key pair. It records both in the manifest.
func (u *uploader) setUpCodec(compresses bool) (err error) {
	b := u.bucket
	if compresses {
		u.manifest.Compression = true
		u.codec.zstd = b.zstd
	}
	u.manifest.Encryption, err = b.keys.newKey(&u.codec)
	return err
}

func (u *uploader) putLog(ctx context.Context, file *checkedLog) error {
	b := u.bucket
	size := u.metadata.Size
	// The checksums of an empty log are stored as "", where a nil slice would give null.
	log := &storedLog{source: file, maxSize: size, blockCRCs: []byte{}}
	var t *transformer
	if u.codec.transforms() {
		var err error
		t, err = b.newTransformer(ctx, u.codec, file)
		if err != nil {
			return err
		}
		defer t.close()
		log.source = t
		log.maxSize = t.maxSize(size)
	}
	if err := b.putLog(ctx, u.baseKey+logSuffix, log); err != nil {
		return err
	}
	var storedSizes []int64
	if t != nil {
		storedSizes = t.storedSizes
	}
	u.manifest.ChunkIndex = newChunkIndex(u.codec, b.chunkSize, size, storedSizes)
	u.extras.BlockCRCs = log.blockCRCs
	u.extras.MinTimestamp = file.checker.OldestTimestamp()
	u.written.Log = log.size
	return nil
}

func (u *uploader) putIndexFiles(ctx context.Context, files *sourceFiles) error {
	b := u.bucket
	memory := min(2*files.indexesSize, indexMemory) // The indexes are in memory as read, and as stored.
	if err := b.indexBudget.Acquire(ctx, memory); err != nil {
		return err
	}
	defer b.indexBudget.Release(memory)
	indexes, err := files.readIndexes(u.metadata)
	if err != nil {
		return err
	}
	return u.putIndexes(ctx, indexes)
}

func (u *uploader) putIndexes(ctx context.Context, indexes [indexCount][]byte) error {
	joined := joinIndexes(indexes, u.codec, &u.manifest, &u.extras)
	u.written.Indexes = int64(len(joined))
	return u.bucket.put(ctx, u.baseKey+indexesSuffix, joined)
}

// finish writes the manifest, and returns the size of the three objects together.
func (u *uploader) finish(ctx context.Context) (size int64, err error) {
	u.written.Manifest, err = u.bucket.putManifest(ctx, u.metadata, u.manifest, u.extras)
	if err != nil {
		return 0, err
	}
	return u.written.Bytes(), u.bucket.checkStored(ctx, u.metadata, u.written)
}

// putManifest writes the manifest of m, and returns its size. The log and the indexes must be stored already.
func (b *Bucket) putManifest(ctx context.Context, m segment.Metadata, manifest manifestJSON, extras extrasJSON) (int64, error) {
	data, err := manifest.encode(m, extras)
	if err != nil {
		return 0, err
	}
	if err := b.put(ctx, b.baseKey(m)+manifestSuffix, data); err != nil {
		return 0, err
	}
	b.notify(m.ID.Partition, SegmentsAdded, m.StartOffset)
	return int64(len(data)), nil
}

// checkStored looks for the objects in a listing, because the broker's own files may be deleted once the upload succeeds.
func (b *Bucket) checkStored(ctx context.Context, m segment.Metadata, written Listed) error {
	l, err := b.listSegment(ctx, m)
	if err != nil {
		return err
	}
	if l.Log != written.Log || l.Indexes != written.Indexes || l.Manifest != written.Manifest {
		return fmt.Errorf("the store took the objects of %s, and does not list them at their sizes; run `tierd doctor`", b.Name(m))
	}
	return nil
}

// previousEpoch returns the leader epoch of the record before m, if m begins a new one.
func previousEpoch(m segment.Metadata, checkpoint []byte) *int32 {
	epochs, _ := segment.ParseCheckpoint(checkpoint) // Without a checkpoint, the previous epoch stays unknown.
	for _, s := range segment.StartsOf(epochs) {
		if s.Start == m.StartOffset && s.Epoch == segment.EpochAt(m.Epochs, m.StartOffset) {
			return &s.Previous
		}
	}
	return nil
}
