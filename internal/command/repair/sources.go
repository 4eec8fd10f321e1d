package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

var errOtherEpoch = errors.New("its records are of another leader epoch")

// A part is some offsets that a segment's log has lost. With no source, no other copy has them either.
type part struct {
	segment.Range
	source string
	read   func(ctx context.Context, offsets segment.Range, use func(segment.Batch, []byte) error) error
}

// A gapFiller looks for the records that one segment's log has lost.
type gapFiller struct {
	repairer
	old     segment.Metadata
	finding *Finding
	// parts has those of each gap, so that both readings of the segment take the same.
	parts map[segment.Range][]part
}

// before returns a sink that passes all on to next, with the gaps filled as far as they can be.
func (g *gapFiller) before(ctx context.Context, next records.Sink) records.Sink {
	return filledSink{Sink: next, lose: func(gap segment.Range) error { return g.fill(ctx, gap, next) }}
}

type filledSink struct {
	records.Sink
	lose func(segment.Range) error
}

func (s filledSink) Lose(gap segment.Range) error { return s.lose(gap) }

func (g *gapFiller) fill(ctx context.Context, gap segment.Range, sink records.Sink) (err error) {
	if g.old.IsFiller() { // It had no records.
		return nil
	}
	if g.parts[gap] == nil {
		g.parts[gap], err = g.findParts(ctx, gap)
	}
	for _, p := range g.parts[gap] {
		switch {
		case err != nil:
			return err
		case p.read == nil:
			err = sink.Lose(p.Range)
		default:
			err = g.readPart(ctx, p, sink.Add)
		}
	}
	return err
}

// readPart fails unless the batches have the epochs that the segment has at their offsets. Then they are the same records.
func (g *gapFiller) readPart(ctx context.Context, p part, use func(segment.Batch, []byte) error) error {
	return p.read(ctx, p.Range, func(b segment.Batch, data []byte) error {
		if b.LeaderEpoch >= 0 && b.LeaderEpoch != segment.EpochAt(g.old.Epochs, b.LastOffset) {
			return errOtherEpoch
		}
		return use(b, data)
	})
}

// shunsCopies reports whether another copy might bring erased records back, which the operator has not allowed.
func (g *gapFiller) shunsCopies() bool { return g.old.ID.UUID.Has(segment.Erased) && !g.AllowErased }

// findParts asks each kind of copy for what those before it lack, and tries all that it offers.
func (g *gapFiller) findParts(ctx context.Context, gap segment.Range) ([]part, error) {
	parts := []part{{Range: gap}}
	if g.shunsCopies() {
		return parts, nil
	}
	offers, err := g.offers()
	if err != nil {
		return nil, err
	}
	for _, offer := range offers {
		var next []part
		for _, p := range parts {
			found := []part{p}
			if p.read == nil {
				found, err = g.tryOffer(ctx, offer, p.Range)
			}
			if err != nil {
				return nil, err
			}
			next = append(next, found...)
		}
		parts = next
	}
	return parts, nil
}

// An offer returns the parts of a gap that one copy may have, in order.
type offer func(ctx context.Context, gap segment.Range) ([]part, error)

func (g *gapFiller) offers() (offers []offer, _ error) {
	id := g.old.ID.Partition
	history, err := g.Metadata.HistoryFrom(id, g.old.StartOffset)
	if err != nil {
		return nil, err
	}
	for _, other := range history.Segments {
		if other.StartOffset <= g.old.EndOffset && other.ID != g.old.ID && !other.IsFiller() {
			offers = append(offers, g.segmentOffer(other))
		}
	}
	for _, broker := range g.Cluster.Topics[id.Topic].Partitions[id.Index].Replicas {
		offers = append(offers, g.brokerOffer(broker))
	}
	return append(offers, g.backupOffer), nil
}

// tryOffer returns all of gap, in parts. It fails for an error that may pass, as records must not be given up for that.
func (g *gapFiller) tryOffer(ctx context.Context, o offer, gap segment.Range) (parts []part, _ error) {
	offered, err := o(ctx, gap)
	if err != nil {
		return nil, err
	}
	for _, p := range offered {
		// A copy that begins inside a batch has all of that batch.
		first := p.First
		err := g.readPart(ctx, p, func(b segment.Batch, _ []byte) error {
			first = min(first, b.FirstOffset)
			return nil
		})
		lacksThem := errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, replace.ErrNotOnBroker) || errors.Is(err, errOtherEpoch) || fetch.IsLoss(err)
		if lacksThem || (err == nil && first < gap.First) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%s may have offsets %d to %d of %s: %w", p.source, p.First, p.Last, g.old.ID.Partition, err)
		}
		if first > gap.First {
			parts = append(parts, part{Range: segment.Range{First: gap.First, Last: first - 1}})
		}
		parts = append(parts, p)
		gap.First = p.Last + 1
		if !slices.Contains(g.finding.Sources, p.source) {
			g.finding.Sources = append(g.finding.Sources, p.source)
		}
	}
	if gap.First <= gap.Last {
		parts = append(parts, part{Range: gap})
	}
	return parts, nil
}

func (g *gapFiller) remark(text string) {
	if !slices.Contains(g.finding.Remarks, text) {
		g.finding.Remarks = append(g.finding.Remarks, text)
	}
}

// segmentOffer is that of a stored segment which overlaps the damaged one, as those of two leaders may.
func (g *gapFiller) segmentOffer(other segment.Metadata) offer {
	read := func(ctx context.Context, offsets segment.Range, use func(segment.Batch, []byte) error) error {
		remains, err := g.Bucket.Examine(ctx, other)
		if err != nil {
			return err
		}
		sink := rangeSink{offsets: offsets, use: use}
		for i := 0; remains.Manifest != nil && i < len(remains.Manifest.Lost) && err == nil; i++ {
			err = sink.Lose(remains.Manifest.Lost[i])
		}
		if err == nil {
			_, err = records.Salvage(ctx, remains, sink)
		}
		return err
	}
	return func(_ context.Context, gap segment.Range) ([]part, error) {
		shared := segment.Range{First: max(gap.First, other.StartOffset), Last: min(gap.Last, other.EndOffset)}
		if shared.First > shared.Last {
			return nil, nil
		}
		return []part{{Range: shared, source: "another stored segment", read: read}}, nil
	}
}

// A rangeSink passes on the batches that end within some offsets, and fails if any of those is lost.
type rangeSink struct {
	offsets segment.Range
	use     func(segment.Batch, []byte) error
}

func (s rangeSink) Add(b segment.Batch, data []byte) error {
	if b.LastOffset < s.offsets.First || b.LastOffset > s.offsets.Last {
		return nil
	}
	return s.use(b, data)
}

func (s rangeSink) Lose(lost segment.Range) error {
	if lost.Last < s.offsets.First || lost.First > s.offsets.Last {
		return nil
	}
	return segment.ErrCorrupt
}

// brokerOffer asks only for what is on a broker's disk. Below that, a broker with the plugin would read the damaged segment.
func (g *gapFiller) brokerOffer(broker int32) offer {
	id := g.old.ID.Partition
	read := func(ctx context.Context, offsets segment.Range, use func(segment.Batch, []byte) error) error {
		return g.ReadBroker(ctx, broker, id, offsets, use)
	}
	return func(ctx context.Context, gap segment.Range) ([]part, error) {
		if !g.Cluster.Live(broker) {
			g.remark(fmt.Sprintf("broker %d is down, and its disk may have records that are lost here", broker))
			return nil, nil
		}
		start, err := g.LocalStart(ctx, broker, id)
		gap.First = max(gap.First, start)
		if err != nil || gap.First > gap.Last {
			return nil, err
		}
		return []part{{Range: gap, source: fmt.Sprintf("broker %d", broker), read: read}}, nil
	}
}

func (g *gapFiller) backupOffer(ctx context.Context, gap segment.Range) (parts []part, _ error) {
	lives, err := g.backups()
	if err != nil {
		return nil, err
	}
	for _, life := range lives {
		stretches, err := life.Stretches(ctx, journal.KeyOf(g.old.ID.Partition))
		if err != nil {
			return nil, err
		}
		want := journal.Want{Start: gap.First, Tip: segment.Tip{End: g.old.EndOffset + 1, Epochs: g.old.Epochs}}
		for _, span := range journal.Clip(journal.Holdings{Stretches: stretches}.Log(want), gap.First, gap.Last+1) {
			if span.IsHole() {
				continue
			}
			read := func(ctx context.Context, _ segment.Range, use func(segment.Batch, []byte) error) error {
				return life.Reader().Read(ctx, []journal.Span{span}, func(b journal.Batch) error { return use(b.Batch, b.Data) })
			}
			parts = append(parts, part{Range: span.Range, source: "the backup", read: read})
			gap.First = span.Last + 1
		}
	}
	return parts, nil
}

// backups returns a finder for each life's backup. They are read when they are first needed.
type backups func() ([]*recovery.Finder, error)

func newBackups(ctx context.Context, bucket *rsm.Bucket) backups {
	return ordered.Once(func() ([]*recovery.Finder, error) { return recovery.AllFinders(ctx, bucket) })
}
