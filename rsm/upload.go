package rsm

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// abortTimeout bounds the cleanup after a failed upload. Delete repeats it.
const abortTimeout = 5 * time.Second

// Upload copies a segment to the store. It checks the files against m as it
// goes, so that a rotten file does not get a fresh checksum; that error matches
// [segment.ErrCorrupt]. After any error, [Bucket.Delete] removes what was written.
func (b *Bucket) Upload(ctx context.Context, m segment.Metadata, src Source) error {
	if err := b.upload(ctx, m, src); err != nil {
		return fmt.Errorf("copy %s at offset %d: %w", m.ID.Partition, m.StartOffset, err)
	}
	return nil
}

func (b *Bucket) upload(ctx context.Context, m segment.Metadata, src Source) error {
	if err := m.Validate(); err != nil {
		return err
	}
	f, err := openSource(m, src)
	if err != nil {
		return err
	}
	defer f.close()

	stem, x := b.stem(m), extras{ClusterID: src.ClusterID}
	log := &logReader{file: f.log, left: m.Size, checker: segment.NewChecker(m, 0), crcs: []byte{}}
	var indexes indexesJSON
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		if m.Size > b.buffers.size {
			return b.putParts(gctx, stem+logSuffix, m.Size, log.fill)
		}
		return b.withPart(gctx, m.Size, log.fill, func(data []byte) error { return b.put(gctx, stem+logSuffix, data) })
	})
	g.Go(func() error {
		weight := min(f.indexSize, indexMemory)
		err := b.indexes.Acquire(gctx, weight)
		if err != nil {
			return err
		}
		defer b.indexes.Release(weight)
		var all []byte
		if all, indexes, err = f.readIndexes(m, &x); err != nil {
			return err
		}
		return b.put(gctx, stem+indexesSuffix, all)
	})
	if err := g.Wait(); err != nil {
		return err
	}
	x.BlockCRCs, x.MinTimestamp = log.crcs, log.checker.OldestTimestamp()
	manifest, err := encodeManifest(m, b.chunk, indexes, x)
	if err != nil {
		return err
	}
	return b.put(ctx, stem+manifestSuffix, manifest)
}

// withPart fills a buffer of n bytes and passes it to use.
func (b *Bucket) withPart(ctx context.Context, n int64, fill, use func([]byte) error) error {
	data, err := b.buffers.get(ctx, n)
	if err != nil {
		return err
	}
	defer b.buffers.put(data)
	if err := fill(data); err != nil {
		return err
	}
	return use(data)
}

// putParts writes an object of size bytes by multipart upload. Parts are
// filled in order and sent side by side, as far as the memory budget allows.
func (b *Bucket) putParts(ctx context.Context, key string, size int64, fill func([]byte) error) (err error) {
	defer func() {
		if err != nil {
			// S3 bills for abandoned parts, so abort even on shutdown.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
			defer cancel()
			_ = b.store.Abort(ctx, key)
			err = fmt.Errorf("write %s: %w", key, err)
		}
	}()
	upload, err := b.store.Begin(ctx, key)
	if err != nil {
		return err
	}
	part := b.buffers.size
	tags := make([]string, (size+part-1)/part)
	g, gctx := errgroup.WithContext(ctx)
	for i := range tags {
		filled := make(chan struct{})
		g.Go(func() error {
			return b.withPart(gctx, min(part, size-int64(i)*part), fill, func(data []byte) error {
				close(filled)
				return b.send(gctx, data, func(body Body) (err error) {
					tags[i], err = b.store.PutPart(gctx, key, upload, i+1, body)
					return err
				})
			})
		})
		select {
		case <-filled:
		case <-gctx.Done():
			cause := context.Cause(gctx)
			_ = g.Wait() // its first error is the cause
			return cause
		}
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return b.store.Complete(ctx, key, upload, tags)
}

// A logReader reads a log file in order, checks its batches, and takes the
// checksum of each block.
type logReader struct {
	file    *os.File
	left    int64
	checker *segment.Checker

	crcs    []byte
	crc     uint32
	inBlock int
}

func (r *logReader) fill(p []byte) error {
	// A block at a time, so that both checks find it in the CPU's cache.
	for len(p) > 0 {
		piece := p[:min(len(p), BlockSize-r.inBlock)]
		_, err := io.ReadFull(r.file, piece)
		if err == nil {
			_, err = r.checker.Write(piece)
		}
		if r.left -= int64(len(piece)); err == nil && r.left == 0 {
			err = r.checker.Close()
		}
		if err != nil {
			return rotten(r.file.Name(), err)
		}
		r.crc = crc32.Update(r.crc, castagnoli, piece)
		if r.inBlock += len(piece); r.inBlock == BlockSize || r.left == 0 {
			r.crcs = binary.BigEndian.AppendUint32(r.crcs, r.crc)
			r.crc, r.inBlock = 0, 0
		}
		p = p[len(piece):]
	}
	return nil
}
