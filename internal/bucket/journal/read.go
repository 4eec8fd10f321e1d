package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// readAhead is about how many bytes of stretches one reading holds, with up to maxReadsAhead requests at once.
	readAhead     = 6 * rsm.FramedSize
	maxReadsAhead = 32
	// spansAtOnce is how many spans are read ahead by one measure of their sizes.
	spansAtOnce = 256
)

// A Reader reads the batches of spans.
type Reader struct {
	Backup rsm.Backup
	// Finished reads the finished segments.
	Finished *fetch.Reader
	// Pace, if set, returns when so many bytes of the backup may be downloaded.
	Pace func(ctx context.Context, bytes int64) error
}

// A Batch is a whole batch. Its Data may be changed, and is valid only until the next batch is read.
type Batch struct {
	segment.Batch
	Data []byte
}

// Read passes the batches of spans to use, in order, until that fails. It skips the holes.
func (r Reader) Read(ctx context.Context, spans []Span, use func(Batch) error) error {
	type downloaded struct {
		Span
		payloads [][]byte
	}
	download := func(ctx context.Context, s Span) (d downloaded, err error) {
		d.Span = s
		if s.Stretch != nil {
			d.payloads, err = r.download(ctx, *s.Stretch)
		}
		return d, err
	}
	for some := range slices.Chunk(spans, spansAtOnce) {
		for d, err := range ordered.Map(ctx, ordered.Of(slices.Values(some)), readsAhead(some), download) {
			if err == nil && d.Finished != nil {
				err = r.readFinished(ctx, d.Span, use)
			}
			if err == nil {
				err = readPayloads(d.Span, d.payloads, use)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Check reads the stretches of spans, and tells damaged of each that needs an operator. It fails for an error that may pass.
func (r Reader) Check(ctx context.Context, spans []Span, damaged func(Span, error)) error {
	type checked struct {
		Span
		err error
	}
	check := func(ctx context.Context, s Span) (checked, error) {
		err := r.Read(ctx, []Span{s}, func(Batch) error { return nil })
		if fetch.IsDamage(err) {
			return checked{s, err}, nil
		}
		return checked{}, err
	}
	for some := range slices.Chunk(spans, spansAtOnce) {
		for c, err := range ordered.Map(ctx, ordered.Of(slices.Values(some)), readsAhead(some), check) {
			if err != nil {
				return err
			}
			if c.err != nil {
				damaged(c.Span, c.err)
			}
		}
	}
	return nil
}

// CheckOldest is Check for only the table of contents of the oldest backup segment. That is the likeliest to need a key pair that was dropped.
func (r Reader) CheckOldest(ctx context.Context, spans []Span, damaged func(Span, error)) error {
	segments := slices.DeleteFunc(slices.Clone(spans), func(s Span) bool { return s.Stretch == nil || s.Stretch.object.framed != nil })
	if len(segments) == 0 {
		return nil
	}
	oldest := slices.MinFunc(segments, func(a, b Span) int { return a.Stretch.object.Written.Compare(b.Stretch.object.Written) })
	_, _, err := r.Backup.Open(ctx, oldest.Stretch.object.Object)
	if errors.Is(err, rsm.ErrNoObject) { // Its cluster has replaced it since the listing.
		return nil
	}
	if fetch.IsDamage(err) {
		damaged(oldest, err)
		return nil
	}
	return err
}

func readsAhead(spans []Span) int {
	largest := int64(1)
	for _, s := range spans {
		if s.Stretch != nil {
			largest = max(largest, s.Stretch.Size)
		}
	}
	return int(min(max((readAhead+largest/2)/largest, 1), maxReadsAhead))
}

func (r Reader) download(ctx context.Context, s Stretch) ([][]byte, error) {
	if r.Pace != nil {
		if err := r.Pace(ctx, s.Size); err != nil {
			return nil, err
		}
	}
	if s.object.framed != nil {
		return s.object.framed.Read(ctx, s.extent)
	}
	data, payloads, err := r.Backup.ReadWhole(ctx, s.object.Object)
	if err != nil {
		return nil, err
	}
	var contents contentsJSON
	if err := decode(r.Backup, s.object.Key, data, &contents, &contents.Version); err != nil {
		return nil, err
	}
	key, named, _ := parseSegment(s.object.Object)
	named.object = nil
	if len(contents.Stretches) != 1 || contents.Stretches[0].Key != key || contents.Stretches[0].Stretch != named {
		return nil, fmt.Errorf("read %s: %w: it holds other records than its name says", r.Backup.Key(s.object.Key), segment.ErrCorrupt)
	}
	return payloads, nil
}

func readPayloads(s Span, payloads [][]byte, use func(Batch) error) error {
	for _, data := range payloads {
		for len(data) > 0 {
			b, err := segment.ParseBatch(data)
			if err != nil || b.Size > int64(len(data)) {
				return fmt.Errorf("read %s: %w: a frame ends inside a batch", s.Stretch.object.Key, segment.ErrCorrupt)
			}
			if s.First <= b.LastOffset && b.LastOffset <= s.Last {
				if err := use(Batch{Batch: b, Data: data[:b.Size]}); err != nil {
					return err
				}
			}
			data = data[b.Size:]
		}
	}
	return nil
}

func (r Reader) readFinished(ctx context.Context, s Span, use func(Batch) error) error {
	var data []byte
	var useErr error
	_, err := r.Finished.Scan(ctx, *s.Finished, s.First, func(b fetch.Batch) bool {
		if b.LastOffset > s.Last {
			return false
		}
		data, useErr = b.AppendTo(data[:0])
		if useErr == nil {
			useErr = use(Batch{Batch: b.Batch, Data: data})
		}
		return useErr == nil
	})
	if useErr != nil {
		return useErr
	}
	return err
}
