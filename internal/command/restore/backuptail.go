package restore

import (
	"context"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/segment"
)

// planFromBackup plans the finished segments that a partition begins with, and then its tail.
func (p *Plan) planFromBackup(ctx context.Context, source catalog.Partition, r Request) (Partition, error) {
	log, err := p.backupLog(ctx, source, r)
	if err != nil {
		return Partition{}, err
	}
	s := scope{from: log.Start, limit: log.Finished.End, until: unbounded, knownTip: &log.Finished}
	partition, err := planSegments(ctx, p.reader, source.Index, log.Stored, s)
	if err != nil {
		return Partition{}, err
	}
	if p.backup.topic.Compacted || p.backup.isWholeCluster() {
		partition.Expired = 0 // No flag brings them back.
	}
	partition.reachedUntil = log.ReachedUntil
	partition.continueTransactions(log.Continues)
	for _, gap := range log.Gaps {
		if gap.Last >= partition.End {
			partition.Gaps = append(partition.Gaps, segment.Range{First: max(gap.First, partition.End), Last: gap.Last})
		}
	}
	partition.planTail(log, p.backup.until)
	partition.keepFrom = p.backup.keepFrom(partition)
	partition.continueAt(p.nextOffset(r, partition.End, max(log.Used, usedIn(log.Stored))))
	return partition, nil
}

func (p *Plan) backupLog(ctx context.Context, source catalog.Partition, r Request) (*recovery.Log, error) {
	b := p.backup
	if b.isWholeCluster() {
		return b.logs[journal.KeyOf(source.Partition)], nil
	}
	scope := recovery.Scope{IncludeExpired: r.IncludeExpired, Until: r.Until}
	if b.topic.Tiered {
		scope.LogStart = source.LogStart()
	}
	return b.Furthest(ctx, b.topic, int(source.Index), scope)
}

// keepFrom returns the first offset that the source's retention must not drop at once. Of a single topic, that is all. A whole cluster
// is to be as it was, where retention drops something at any moment. So there it is what a group has yet to read, and the newest record.
func (b *backupSource) keepFrom(p Partition) int64 {
	if !b.isWholeCluster() {
		return 0
	}
	from := p.End - 1
	for _, position := range b.topic.Positions {
		// A group before the log start has been losing records to retention all along.
		if position.Index == p.Index && position.Offset >= p.Start {
			from = min(from, position.Offset)
		}
	}
	return from
}

// continueTransactions takes back the aborts at the end of the planned segments, as far as those transactions are known to go on.
// The segment's own index says whether they were aborted after all, unless another plugin has written it.
func (p *Partition) continueTransactions(continues func(segment.OpenTransaction) bool) {
	if len(p.planned) == 0 {
		return
	}
	last := &p.planned[len(p.planned)-1]
	if !last.source.KnowsAborted {
		return
	}
	for _, open := range last.aborts {
		if continues(open) {
			p.Aborts = slices.DeleteFunc(p.Aborts, func(a Abort) bool { return a.Producer == open.Producer && a.First == open.First })
		}
	}
	last.aborts = slices.DeleteFunc(last.aborts, continues)
}

// planTail adds what a log has after the planned segments.
func (p *Partition) planTail(log *recovery.Log, until time.Time) {
	spans := journal.Clip(log.Spans, p.End, log.End)
	if len(spans) == 0 {
		return
	}
	if len(p.planned) == 0 && spans[0].IsHole() {
		spans = spans[1:]
		p.Start = spans[0].First
		p.End = p.Start
	}
	last := spans[len(spans)-1].LastEpoch()
	tail := &seed.Tail{End: log.End, Epoch: last.Epoch, Beyond: max(log.End-log.Cut, 0)}
	for _, t := range log.Kept {
		tail.Kept = append(tail.Kept, t.Part())
	}
	for _, t := range log.CutOff {
		tail.CutOff = append(tail.CutOff, t.Part())
		isListed := slices.ContainsFunc(p.Aborts, func(a Abort) bool { return a.Producer == t.Producer && t.First <= max(a.First, p.End) })
		if !isListed {
			p.Aborts = append(p.Aborts, Abort{Producer: t.Producer, First: t.First, Outcome: outcomeOf(t)})
		}
	}
	p.setTail(tail, spans, until)
}

func outcomeOf(t journal.Transaction) string {
	switch t.Outcome {
	case journal.Committed:
		return "committed"
	case journal.Aborted:
		return "aborted"
	}
	return "unknown"
}

func (p *Partition) setTail(tail *seed.Tail, spans []journal.Span, until time.Time) {
	tail.Missing = journal.Missing(spans)
	tail.Gaps = segment.Range{}
	if holes := journal.Holes(spans); len(holes) > 0 {
		tail.Gaps = segment.Range{First: holes[0].First, Last: holes[len(holes)-1].Last}
	}
	p.tail = tail
	p.tailSpans = spans
	p.segmentsEnd = p.End
	p.End = tail.End
	for _, s := range spans {
		p.TailBytes += s.Size()
		if s.Stretch == nil {
			continue
		}
		newest := s.Stretch.MaxTimestamp
		if s.Last < s.Stretch.Last && !until.IsZero() { // The stretch's later records are not restored.
			newest = max(min(newest, until.UnixMilli()), s.Stretch.MinTimestamp)
		}
		p.addTimes(s.Stretch.MinTimestamp, newest)
	}
	p.Bytes += p.TailBytes
}

// replanTail is for a later attempt. It takes the tail and the transactions that the first has chosen, and returns the tail's gaps.
func (p *Plan) replanTail(ctx context.Context, partition *Partition, chosen seed.Seed) ([]segment.Range, error) {
	if partition.End == chosen.End {
		partition.continueTransactions(func(open segment.OpenTransaction) bool {
			return !slices.ContainsFunc(chosen.Records.CutOff, func(t journal.Part) bool { return t.Producer == open.Producer && t.First == open.First })
		})
	}
	if chosen.Tail() == nil {
		partition.keepFrom = p.backup.keepFrom(*partition)
		return nil, nil
	}
	partition.addFillers(partition.End, chosen.End)
	partition.End = chosen.End
	spans, err := p.backup.Spans(ctx, p.backup.topic, int(partition.Index), p.backup.command.Want(chosen))
	if err != nil {
		return nil, err
	}
	partition.setTail(new(*chosen.Tail()), spans, p.backup.until)
	partition.keepFrom = p.backup.keepFrom(*partition)
	gaps := journal.Holes(spans)
	// A topic that exists has its tail already, whatever the backup has lost or regained since.
	first := chosen.Tail()
	hasChanged := partition.tail.Missing != first.Missing || partition.tail.Gaps != first.Gaps
	if p.targetExists() && hasChanged {
		gaps = nil
		if first.Missing > 0 {
			gaps = []segment.Range{first.Gaps}
		}
	}
	partition.Gaps = append(partition.Gaps, gaps...)
	return gaps, nil
}
