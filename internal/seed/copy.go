package seed

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

// A download has a cache of its own, in memory, so that it pushes nothing out of the consumers'.
const (
	cacheSize   = 64 << 20
	readAhead   = 32 << 20
	indexMemory = 8 << 20
)

// copy writes one segment for each span, and then the tail.
func (d *download) copy(ctx context.Context, seed Seed, spans []segment.Span, tail []journal.Span, w *logdir.Writer) error {
	cache, err := chunkcache.Open(chunkcache.Options{Limit: cacheSize, Rate: d.rate})
	if err != nil {
		return err
	}
	defer cache.Close()
	reader := fetch.New(d.bucket, cache, fetch.Options{ReadAhead: readAhead, IndexMemory: indexMemory})
	defer reader.Close()
	reader.Follow(successors(spans))

	c := &copier{reader: reader, writer: w, cutOff: seed.Records.aborted(), bytes: &d.bytes}
	for i, span := range spans {
		w.Roll()
		if err := c.copySpan(ctx, span, spans[i+1:]); err != nil {
			return err
		}
	}
	if tail == nil {
		return nil
	}
	w.Roll()
	tailReader := journal.Reader{Backup: d.bucket.Backup(d.command.Backup.Life), Finished: reader, Pace: pacer(d.rate)}
	return c.copyTail(ctx, tailReader, tail, seed.Tail())
}

// A copier passes the committed batches of one partition to its new log.
type copier struct {
	reader *fetch.Reader
	writer *logdir.Writer
	cutOff []segment.AbortedTransaction
	bytes  *atomic.Int64

	// next is the offset after the last batch that has been written.
	next   int64
	buffer []byte
	// writeErr ends the copy, as the writer may have lost a batch.
	writeErr error
}

func (c *copier) copySpan(ctx context.Context, span segment.Span, later []segment.Span) error {
	err := c.persist(ctx, func() error {
		return records.CommittedBatches(ctx, c.reader, span, c.next, segment.SegmentsOf(later), c.cutOff, c.writeStored)
	})
	if fetch.IsDamage(err) {
		return fmt.Errorf("%w; or delete its manifest, to restore the rest with a gap there", err)
	}
	return err
}

// persist goes on after a failure of the store, unless that lets no batch through for storeTimeout.
func (c *copier) persist(ctx context.Context, copyRest func() error) error {
	for {
		before := c.next
		err := withStore(ctx, copyRest)
		mayGoOn := c.writeErr == nil && c.next > before && ctx.Err() == nil && !fetch.IsDamage(err)
		if err == nil || !mayGoOn {
			return err
		}
	}
}

func (c *copier) writeStored(b fetch.Batch) (err error) {
	c.buffer, err = b.AppendTo(c.buffer[:0])
	if err != nil {
		return err
	}
	return c.write(b.Batch, c.buffer)
}

// write may change data.
func (c *copier) write(b segment.Batch, data []byte) error {
	if b.Producer >= 0 {
		batch.RemoveProducer(data)
	}
	c.writeErr = c.writer.Append(data)
	c.next = b.LastOffset + 1
	c.bytes.Add(b.Size)
	return retry.Permanent(c.writeErr)
}

// successors returns what tells read-ahead the segment after each of the spans'.
func successors(spans []segment.Span) func(segment.Metadata) (segment.Metadata, bool) {
	next := map[segment.ID]segment.Metadata{}
	for i := 1; i < len(spans); i++ {
		next[spans[i-1].Segment.ID] = *spans[i].Segment
	}
	return func(m segment.Metadata) (segment.Metadata, bool) {
		following, found := next[m.ID]
		return following, found
	}
}
