package restore

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/segment"
)

const (
	// unbounded is the value of a limit on offsets, times or bytes that does not apply.
	unbounded = math.MaxInt64
	// firstStored is the start of a scope that ignores the log start.
	firstStored = -1
	// noTimestamp is Kafka's value for a missing one.
	noTimestamp = -1
)

// A scope says how much of a partition is restored. Its times are in Unix milliseconds.
type scope struct {
	// from is the first offset, or firstStored.
	from int64
	// limit is an offset that no restored batch reaches.
	limit int64
	// until ends the restore before the first batch that is newer.
	until int64
	// asOf chooses the log of the last leader that had written by then, whatever an unclean election has undone since.
	asOf int64
	// knownTip, if set, is the end and the epoch of the source's log, as a backup tells them.
	knownTip *segment.Tip
	// copies are those that earlier attempts have made. It is nil in the first attempt.
	copies *catalog.Stored
}

func requestedScope(r Request, logStart int64) scope {
	s := scope{from: logStart, limit: unbounded, until: unbounded, asOf: unbounded}
	if !r.Until.IsZero() {
		s.until = r.Until.UnixMilli()
	}
	if r.IncludeExpired {
		s.from = firstStored
		s.asOf = s.until
	}
	return s
}

// tip returns the end and the epochs of the source's log as of s.asOf.
func (s scope) tip(source segment.History, entries map[segment.UUID]*catalog.Entry) segment.Tip {
	if s.knownTip != nil {
		return *s.knownTip
	}
	if s.asOf == unbounded {
		return source.Tip()
	}
	then := segment.History{LogStart: s.from}
	for _, m := range source.Segments {
		if entries[m.ID.UUID].MinTimestamp <= s.asOf {
			then.Segments = append(then.Segments, m)
		}
	}
	return then.Tip()
}

// spans returns the source's log, with the holes filled from earlier copies as far as they go.
func (s scope) spans(source segment.History, tip segment.Tip) []segment.Span {
	if s.copies == nil {
		return source.Log(tip)
	}
	// The first attempt's end stands, though the source may have grown or lost its tail since.
	tip.End = s.limit
	copies := segment.History{Segments: slices.DeleteFunc(slices.Clone(s.copies.History.Segments), segment.Metadata.IsFiller)}
	var spans []segment.Span
	for _, span := range source.Log(tip) {
		if span.Segment != nil {
			spans = append(spans, span)
			continue
		}
		// All copies are in leader epoch 0.
		copies.LogStart = span.First
		endOfHole := segment.Tip{End: span.Last + 1, Epochs: []segment.Epoch{{Epoch: 0, Start: 0}}}
		spans = append(spans, copies.Log(endOfHole)...)
	}
	return spans
}

// A planner works out the segments of one partition, from the oldest on.
type planner struct {
	Partition
	reader *fetch.Reader
	stored *catalog.Stored
	scope  scope
}

// planSegments returns what is restored of a partition. The caller says where new records begin, with continueAt.
func planSegments(ctx context.Context, reader *fetch.Reader, index int32, stored *catalog.Stored, s scope) (Partition, error) {
	p := &planner{Partition: Partition{Index: index}, reader: reader, stored: stored, scope: s}
	p.countLeftOut(stored)
	if s.copies != nil {
		p.countLeftOut(s.copies)
	}
	slices.Sort(p.Damaged)

	source := stored.History
	source.LogStart = s.from
	tip := s.tip(source, stored.Entries)
	p.lastEpoch = tip.Epochs[len(tip.Epochs)-1]
	spans := slices.DeleteFunc(s.spans(source, tip), func(span segment.Span) bool { return span.Segment == nil })
	p.Start = max(s.from, 0)
	if len(spans) > 0 {
		p.Start = spans[0].First
		if s.from >= 0 && p.Start > s.from {
			p.Gaps = append(p.Gaps, segment.Range{First: s.from, Last: p.Start - 1})
		}
	}
	p.End = p.Start
	for i, span := range spans {
		next, err := p.planSpan(ctx, span, spans[i+1:])
		if err != nil {
			return Partition{}, withAdvice(err)
		}
		addsOffsets := next.Last >= max(span.First, p.End)
		if addsOffsets {
			if err := p.add(ctx, next); err != nil {
				return Partition{}, withAdvice(err)
			}
		}
		if next.Last < span.Last {
			p.earlierFollow = p.reachedUntil && slices.ContainsFunc(spans[i+1:], p.hasEarlierRecord)
			break // The scope ends within this span.
		}
	}
	if err := p.end(ctx); err != nil {
		return Partition{}, withAdvice(err)
	}
	return p.Partition, nil
}

// end makes the last planned segment end with a batch, and leaves the rest to a filler. Where an erasure or a loss has emptied the last offsets of the last stored
// segment, a broker with the plugin would never take a reader past them.
func (p *planner) end(ctx context.Context) error {
	if len(p.planned) == 0 {
		return nil
	}
	last := &p.planned[len(p.planned)-1]
	mayEndEmpty := last.holdsRecords() && (last.source.ID.UUID.Has(segment.Erased|segment.Lossy) || last.source.IsRestored())
	if mayEndEmpty {
		if err := p.cutAfterLastBatch(ctx, last); err != nil {
			return err
		}
	}
	if last.Last+1 < p.End {
		p.emptyEnd = &segment.Range{First: last.Last + 1, Last: p.End - 1}
	}
	return p.abortOpen(ctx)
}

func (p *planner) cutAfterLastBatch(ctx context.Context, s *plannedSegment) error {
	var endsWithBatch bool
	_, err := p.reader.Scan(ctx, s.source.Metadata, s.Last, func(fetch.Batch) bool {
		endsWithBatch = true
		return false
	})
	if err != nil || endsWithBatch {
		return err
	}
	_, err = p.reader.Scan(ctx, s.source.Metadata, s.First, func(b fetch.Batch) bool {
		s.Last = b.LastOffset
		return true
	})
	return err
}

// hasEarlierRecord reports whether the segment of span lies after the planned offsets, and has a record from before the scope's time.
func (p *planner) hasEarlierRecord(span segment.Span) bool {
	entry := p.stored.Entries[span.Segment.ID.UUID]
	isDated := entry != nil && entry.MinTimestamp > 0
	return isDated && entry.StartOffset >= p.End && entry.MinTimestamp <= p.scope.until
}

// countLeftOut adds the damaged and the expired segments to the plan's account of them.
func (p *planner) countLeftOut(stored *catalog.Stored) {
	for _, entry := range stored.Unreadable {
		p.Damaged = append(p.Damaged, entry.Damage.Error())
	}
	for _, entry := range stored.Entries {
		if entry.Damage != nil {
			p.Damaged = append(p.Damaged, entry.Damage.Error())
		} else if entry.EndOffset < p.scope.from {
			p.Expired++
		}
	}
}

// planSpan returns the segment of span, cut where its records stop being the log or leave the scope.
func (p *planner) planSpan(ctx context.Context, span segment.Span, later []segment.Span) (plannedSegment, error) {
	m := span.Segment
	next := plannedSegment{
		Range:        segment.Range{First: m.StartOffset, Last: m.EndOffset},
		source:       p.stored.Entries[m.ID.UUID],
		endPosition:  unbounded,
		maxTimestamp: m.MaxTimestamp,
	}
	last := span.Last
	if next.source == nil {
		next.source = p.scope.copies.Entries[m.ID.UUID]
		next.sourceIsCopy = true
		last = m.EndOffset
	} else if len(later) > 0 && mayOverlap(span, later[0], p.scope.until) {
		last = m.EndOffset
	}
	last = min(last, p.scope.limit-1)
	staysWhole := last >= m.EndOffset && m.MaxTimestamp <= p.scope.until
	if staysWhole {
		return next, nil
	}
	err := p.cut(ctx, &next, last)
	return next, err
}

// mayOverlap reports whether the segment of span can stay whole, as it did in the source, because next holds its last records too.
func mayOverlap(span, next segment.Span, until int64) bool {
	end := span.Segment.EndOffset
	continues := next.First == span.Last+1 && next.Last > end && next.Segment.MaxTimestamp <= until
	return continues && segment.EpochAt(next.Segment.Epochs, end) == segment.EpochAt(span.Segment.Epochs, end)
}

// cut reads the batches of next, and ends it before the first that goes beyond the offset last or is too new.
func (p *planner) cut(ctx context.Context, next *plannedSegment, last int64) (err error) {
	open := openTransactions{}
	continuesPlanned := len(p.planned) > 0 && next.First <= p.End
	if continuesPlanned {
		open, err = p.openAfterPlanned(ctx)
		if err != nil {
			return err
		}
	}
	next.Last = next.First - 1
	next.maxTimestamp = noTimestamp
	next.endPosition, err = p.reader.Scan(ctx, next.source.Metadata, next.First, func(b fetch.Batch) bool {
		// A transaction marker bears the broker's time, which says nothing of its records' times.
		tooNew := !b.Control && b.MaxTimestamp > p.scope.until && b.LastOffset >= p.Start
		if tooNew {
			p.reachedUntil = true
		}
		if b.LastOffset > last || tooNew {
			return false
		}
		next.Last = b.LastOffset
		next.maxTimestamp = max(next.maxTimestamp, b.MaxTimestamp)
		inSegmentBefore := len(p.planned) > 0 && b.LastOffset < p.End
		if !inSegmentBefore {
			open.follow(b.Batch)
		}
		return true
	})
	if next.maxTimestamp < 0 { // Kafka dates a segment with no timestamps by its file.
		next.maxTimestamp = next.source.MaxTimestamp
	}
	next.scannedOpen = knownOpen(open.list())
	return err
}

// add appends next to the plan. If offsets are missing before it, they become a gap, which fillers cover.
func (p *planner) add(ctx context.Context, next plannedSegment) error {
	if next.First > p.End {
		if err := p.abortOpen(ctx); err != nil {
			return err
		}
		p.Gaps = append(p.Gaps, segment.Range{First: p.End, Last: next.First - 1})
		p.addFillers(p.End, next.First)
	}
	p.planned = append(p.planned, next)
	p.End = next.Last + 1
	if !next.holdsRecords() {
		return nil
	}
	p.Segments++
	p.Bytes += next.source.Bytes
	p.addTimes(next.source.MinTimestamp, next.maxTimestamp)
	return nil
}

// addTimes makes From and To span two of Kafka's timestamps.
func (p *Partition) addTimes(least, greatest int64) {
	newest := human.Stamp(greatest)
	oldest := cmp.Or(human.Stamp(least), newest)
	if p.From.IsZero() || (!oldest.IsZero() && oldest.Before(p.From)) {
		p.From = oldest
	}
	if newest.After(p.To) {
		p.To = newest
	}
}
