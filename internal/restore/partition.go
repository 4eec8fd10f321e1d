package restore

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/batches"
	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A Partition is its part of a [Plan].
type Partition struct {
	Index    int32 `json:"partition"`
	Segments int   `json:"segments"`
	Bytes    int64 `json:"bytes"`
	// The offsets from Start up to End are restored, and new records begin at Next.
	Start   int64        `json:"startOffset"`
	End     int64        `json:"endOffset"`
	Next    int64        `json:"nextOffset"`
	From    time.Time    `json:"from,omitzero"`
	To      time.Time    `json:"to,omitzero"`
	Gaps    []rlmm.Range `json:"gaps,omitempty"`
	Aborts  []Abort      `json:"aborts,omitempty"`
	Damaged []string     `json:"damaged,omitempty"` // objects that are left out

	parts []part
}

// An Abort is a transaction whose end is not restored.
type Abort struct {
	Producer int64 `json:"producerId"`
	First    int64 `json:"firstOffset"`
	// Outcome is what became of it in the source: aborted, committed or unknown.
	Outcome string `json:"outcome"`
}

// A part becomes one segment of the new topic.
type part struct {
	rlmm.Range
	source       *catalog.Entry // nil for one that only fills a gap
	end          int64          // of the bytes that it keeps
	maxTimestamp int64
	open         []segment.Open // at its end, if the log breaks off there
}

func (p part) cut() bool { return p.Last < p.source.EndOffset }

// A planner works out one partition.
type planner struct {
	reader *fetch.Reader
	Partition
}

// planPartition restores no batch that reaches the offset limit, and none from the first that is newer than until.
func planPartition(ctx context.Context, reader *fetch.Reader, index int32, stored *catalog.Stored, limit, until int64) (Partition, error) {
	p := &planner{reader, Partition{Index: index, Start: stored.End, End: stored.End}}
	for _, err := range stored.Unreadable {
		p.Damaged = append(p.Damaged, err.Error())
	}
	for _, e := range stored.Entries {
		if e.Damage != nil {
			p.Damaged = append(p.Damaged, e.Damage.Error())
		}
	}
	slices.Sort(p.Damaged)

	chain := stored.Chain()
	for i, piece := range chain {
		m := piece.Segment
		if i == 0 {
			p.Start, p.End = piece.First, piece.First
		}
		last := piece.Last
		// An overlap in the same lineage may stay, as it did in the source.
		if i+1 < len(chain) && chain[i+1].Last > m.EndOffset && chain[i+1].First == last+1 && chain[i+1].Segment.MaxTimestamp <= until &&
			segment.EpochAt(chain[i+1].Segment.Epochs, m.EndOffset) == segment.EpochAt(m.Epochs, m.EndOffset) {
			last = m.EndOffset
		}
		next := part{Range: rlmm.Range{First: m.StartOffset, Last: m.EndOffset}, source: stored.Entries[m.ID.UUID], end: math.MaxInt64, maxTimestamp: m.MaxTimestamp}
		if bound := min(last, limit-1); bound < m.EndOffset || m.MaxTimestamp > until {
			if err := p.scan(ctx, &next, bound, until); err != nil {
				return p.Partition, err
			}
		}
		if next.Last >= max(piece.First, p.End) {
			if err := p.add(ctx, next); err != nil {
				return p.Partition, err
			}
		}
		if next.Last < piece.Last {
			break
		}
	}
	return p.Partition, p.breakOff(ctx)
}

// scan cuts next after the last batch that is wanted.
func (p *planner) scan(ctx context.Context, next *part, last, until int64) (err error) {
	open := map[int64]segment.Open{}
	if len(p.parts) > 0 && next.First <= p.End {
		before, err := p.openAt(ctx, p.parts[len(p.parts)-1])
		if err != nil {
			return err
		}
		for _, o := range before {
			open[o.Producer] = o
		}
	}
	next.Last, next.maxTimestamp = next.First-1, -1
	next.end, err = p.reader.Batches(ctx, next.source.Metadata, next.First, func(b segment.Batch, _ []byte) bool {
		if b.LastOffset > last || b.MaxTimestamp > until && b.LastOffset >= p.Start {
			return false
		}
		next.Last, next.maxTimestamp = b.LastOffset, max(next.maxTimestamp, b.MaxTimestamp)
		switch _, isOpen := open[b.Producer]; {
		case len(p.parts) > 0 && b.LastOffset < p.End: // the part before has had it
		case b.Control:
			delete(open, b.Producer)
		case b.Transactional && !isOpen:
			open[b.Producer] = segment.Open{Producer: b.Producer, First: b.FirstOffset}
		}
		return true
	})
	next.open = slices.Collect(maps.Values(open))
	return err
}

func (p *planner) openAt(ctx context.Context, end part) ([]segment.Open, error) {
	if end.cut() {
		return end.open, nil
	}
	snapshot, err := p.reader.Index(ctx, end.source.Metadata, segment.ProducerSnapshot)
	return segment.OpenIn(snapshot), err
}

func (p *planner) add(ctx context.Context, next part) error {
	if next.First > p.End {
		if err := p.breakOff(ctx); err != nil {
			return err
		}
		p.Gaps = append(p.Gaps, rlmm.Range{First: p.End, Last: next.First - 1})
		p.fill(p.End, next.First)
	} else if len(p.parts) > 0 {
		p.parts[len(p.parts)-1].open = nil // they go on
	}
	p.parts, p.End = append(p.parts, next), next.Last+1
	p.Segments, p.Bytes = p.Segments+1, p.Bytes+next.source.Bytes
	from, to := human.Stamp(next.source.MinTimestamp), human.Stamp(next.maxTimestamp)
	if from = cmp.Or(from, to); p.From.IsZero() || !from.IsZero() && from.Before(p.From) {
		p.From = from
	}
	if to.After(p.To) {
		p.To = to
	}
	return nil
}

// breakOff aborts the transactions that are open after the last part so far. Half of one must not be read as all of it.
func (p *planner) breakOff(ctx context.Context) (err error) {
	if len(p.parts) == 0 {
		return nil
	}
	end := &p.parts[len(p.parts)-1]
	if end.open, err = p.openAt(ctx, *end); err != nil {
		return err
	}
	slices.SortFunc(end.open, func(a, b segment.Open) int { return cmp.Compare(a.First, b.First) })
	s, err := p.reader.Open(ctx, end.source.Metadata)
	if err != nil {
		return err
	}
	index, _ := s.Index(segment.TransactionIndex) // none has no entries
	aborted := slices.Collect(segment.AbortedIn(index))
	for _, o := range end.open {
		outcome := "unknown"
		if slices.ContainsFunc(aborted, func(a segment.Aborted) bool {
			return a.Producer == o.Producer && a.Last > end.Last && a.First <= end.Last
		}) {
			outcome = "aborted"
		} else if s.KnowsAborted {
			outcome = "committed"
		}
		p.Aborts = append(p.Aborts, Abort{o.Producer, o.First, outcome})
	}
	return nil
}

// fill covers offsets that hold no records: a broker answers "out of range" for those that no segment covers.
func (p *Partition) fill(from, to int64) {
	for ; from < to; from += batches.MaxSpan {
		p.parts = append(p.parts, part{Range: rlmm.Range{First: from, Last: min(from+batches.MaxSpan, to) - 1}, maxTimestamp: -1})
	}
}

// continueAt makes new records begin at next.
func (p *Partition) continueAt(next int64) {
	if p.Next = next; len(p.parts) == 0 {
		p.Start, p.End = next, next
	}
	p.fill(p.End, next)
}
