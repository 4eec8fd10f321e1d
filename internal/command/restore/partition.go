package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/segment"
)

// unknownTail is how many offsets a source is taken to have used at most beyond those that the bucket knows of.
const unknownTail = 1_000_000_000

// A Partition is what a [Plan] restores of one partition.
type Partition struct {
	Index    int32 `json:"partition"`
	Segments int   `json:"segments"`
	Bytes    int64 `json:"bytes"`
	// TailBytes is the part of Bytes that comes from a backup, after the segments.
	TailBytes int64 `json:"tailBytes,omitempty"`
	// The offsets from Start up to End are restored, and new records begin at Next.
	Start  int64           `json:"startOffset"`
	End    int64           `json:"endOffset"`
	Next   int64           `json:"nextOffset"`
	From   time.Time       `json:"from,omitzero"`
	To     time.Time       `json:"to,omitzero"`
	Gaps   []segment.Range `json:"gaps,omitempty"`
	Aborts []Abort         `json:"aborts,omitempty"`
	// Damaged says what is wrong with each damaged segment. Those are left out.
	Damaged []string `json:"damaged,omitempty"`
	// Expired counts the segments that are left out as they lie before the log start.
	Expired int `json:"expiredSegments,omitempty"`
	// NotUploaded are the offsets that the request asks for, and that a running source has only on its brokers.
	NotUploaded *segment.Range `json:"notUploaded,omitempty"`

	// The planned segments end at segmentsEnd, but for any fillers. The tail follows, if there is one, and lies in tailSpans.
	planned     []plannedSegment
	segmentsEnd int64
	// emptyEnd are the offsets after the last batch of the segments, if they end with none. It may be nil.
	emptyEnd  *segment.Range
	tail      *seed.Tail
	tailSpans []journal.Span
	// keepFrom is the first offset that the new topic's retention must not drop at once.
	keepFrom int64
	// lastEpoch is the last leader epoch of the source's log.
	lastEpoch segment.Epoch
	// reachedUntil says that the bucket has a record from after the request's time.
	reachedUntil bool
	// earlierFollow says that a segment after that record has one from before the request's time.
	earlierFollow bool
}

func (p *Plan) planPartitions(ctx context.Context, source catalog.Topic, r Request) error {
	count := source.Count()
	if p.backup != nil {
		count = p.backup.partitionCount(source)
	}
	if p.State == Begun {
		count = int32(len(p.command.Seeds))
	}
	limit := int32(maxPartitions)
	if p.downloads() {
		limit = maxDownloadedPartitions
	}
	if count > limit {
		return fmt.Errorf("%s has %d partitions, and this restore takes up to %d; read it with `tierd replica`", p.Topic, count, limit)
	}
	var sources []catalog.Partition
	for i := range count {
		sources = append(sources, source.Partition(i))
	}
	plan := func(ctx context.Context, source catalog.Partition) (Partition, error) {
		return p.planPartition(ctx, source, r)
	}
	for partition, err := range ordered.Map(ctx, ordered.Of(slices.Values(sources)), parallelPartitions, plan) {
		if err != nil {
			return err
		}
		p.Partitions = append(p.Partitions, partition)
	}
	return nil
}

func (p *Plan) planPartition(ctx context.Context, source catalog.Partition, r Request) (Partition, error) {
	if p.backup != nil && p.State == New {
		return p.planFromBackup(ctx, source, r)
	}
	if source.DescriptorError != nil && p.backup == nil {
		return Partition{}, fmt.Errorf("%w; or delete it, to restore without the log start and the settings", source.DescriptorError)
	}
	stored, err := catalog.Load(ctx, p.env.Bucket, source, nil)
	if err != nil {
		return Partition{}, err
	}
	s := requestedScope(r, stored.History.LogStart)
	if p.State == Begun {
		return p.replanPartition(ctx, source.Index, stored, s)
	}
	partition, err := planSegments(ctx, p.reader, source.Index, stored, s)
	if err != nil {
		return Partition{}, err
	}
	if len(partition.planned) == 0 {
		partition.End = max(partition.End, source.LogStart())
	}
	partition.continueAt(p.nextOffset(r, partition.End, usedIn(stored)))
	return partition, nil
}

// replanPartition is for a later attempt. It restores the offsets that the first has chosen, from the source and from the copies so far.
func (p *Plan) replanPartition(ctx context.Context, index int32, stored *catalog.Stored, s scope) (Partition, error) {
	chosen := p.command.Seeds[index]
	target := p.env.Cluster.Topics[p.To].Partition(index)
	s.from = chosen.Start
	s.limit = chosen.End
	s.until = unbounded
	s.copies = &catalog.Stored{}
	if p.backup != nil {
		s.knownTip = &segment.Tip{End: chosen.End, Epochs: []segment.Epoch{{Epoch: chosen.Records.Epoch, Start: chosen.Records.EpochStart}}}
	}
	if p.targetExists() && !p.Ordinary {
		copies, err := catalog.Load(ctx, p.env.Bucket, catalog.Partition{Partition: target}, nil)
		if err != nil {
			return Partition{}, err
		}
		s.copies = copies
	}
	partition, err := planSegments(ctx, p.reader, index, stored, s)
	if err != nil {
		return Partition{}, err
	}
	if partition.End < chosen.End {
		partition.Gaps = append(partition.Gaps, segment.Range{First: partition.End, Last: chosen.End - 1})
	}
	var tailGaps []segment.Range
	if p.backup != nil {
		tailGaps, err = p.replanTail(ctx, &partition, chosen)
		if err != nil {
			return Partition{}, err
		}
	}
	partition.continueAt(chosen.Next)
	if !p.targetExists() {
		return partition, nil
	}
	// A partition that is served keeps its gaps, whatever the source has regained since.
	recorded, served, err := p.env.Metadata.ServedCopies(ctx, target)
	if served {
		partition.Gaps = append(gapsIn(recorded, segment.Range{First: chosen.Start, Last: chosen.End - 1}), tailGaps...)
	}
	return partition, err
}

// nextOffset returns where new records are to begin. By default, no offset that the source may have used is used again under its name.
func (p *Plan) nextOffset(r Request, end, used int64) int64 {
	if r.Skip != nil {
		return end + *r.Skip
	}
	if p.To != p.Topic {
		return end
	}
	return max(end, used) + unknownTail
}

// usedIn returns the offset after all that tiering knows of. Offsets that are cut off, undone or damaged have been used too.
func usedIn(stored *catalog.Stored) int64 {
	used := stored.History.LogStart
	for _, entry := range stored.Entries {
		used = max(used, entry.EndOffset+1)
	}
	for _, entry := range stored.Unreadable {
		used = max(used, entry.StartOffset+1)
	}
	for _, gap := range stored.History.Gaps {
		used = max(used, gap.Last+1)
	}
	return used
}

// continueAt makes new records begin at next. Fillers cover the unused offsets, as a consumer may resume anywhere before next.
func (p *Partition) continueAt(next int64) {
	p.Next = next
	if p.emptyEnd != nil {
		p.addFillers(p.emptyEnd.First, p.emptyEnd.Last+1)
	}
	if p.tail != nil { // Its last batch covers them.
		return
	}
	p.segmentsEnd = p.End
	if len(p.planned) == 0 {
		p.Start = p.End
	}
	p.addFillers(p.End, next)
}

// localStart returns the first offset on the disk of a tiered topic's broker.
func (p *Partition) localStart() int64 {
	if p.tail != nil {
		return p.segmentsEnd
	}
	return p.Next
}

// addFillers covers the offsets from first up to end, which hold no records. A broker answers "out of range" where no segment is.
func (p *Partition) addFillers(first, end int64) {
	for ; first < end; first += batch.MaxSpan {
		offsets := segment.Range{First: first, Last: min(first+batch.MaxSpan, end) - 1}
		p.planned = append(p.planned, plannedSegment{Range: offsets, maxTimestamp: noTimestamp})
	}
}

// emptyOffsets returns the partition's gaps, its empty end, and the fillers that the source has from a restore of its own, by first offset.
func (p *Partition) emptyOffsets() []segment.Range {
	empty := slices.Clone(p.Gaps)
	if p.emptyEnd != nil {
		empty = append(empty, *p.emptyEnd)
	}
	for _, s := range p.planned {
		if s.source != nil && s.source.IsFiller() {
			empty = append(empty, s.Range)
		}
	}
	slices.SortFunc(empty, func(a, b segment.Range) int { return cmp.Compare(a.First, b.First) })
	return empty
}

// gapsIn returns those of the offsets that are in no finished segment with records. It overwrites recorded.
func gapsIn(recorded []segment.Metadata, offsets segment.Range) []segment.Range {
	holdsNothing := func(m segment.Metadata) bool { return m.State != segment.CopyFinished || m.IsFiller() }
	h := segment.History{Segments: slices.DeleteFunc(recorded, holdsNothing)}
	slices.SortFunc(h.Segments, func(a, b segment.Metadata) int { return cmp.Compare(a.StartOffset, b.StartOffset) })
	return h.Missing(offsets)
}
