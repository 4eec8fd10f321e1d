// Package verify compares the bucket with its own manifests, and with the metadata, to find what is damaged
// or missing. It changes nothing.
//
// Uploads and retention go on meanwhile. So what looks wrong is looked at again before it is reported.
//
// Partitions are read side by side (partition.go), and what they show is taken in one partition after another.
// So problems come in a fixed order, only one whole history is in memory, and one goroutine alone uses the metadata.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// The kinds of problem.
const (
	kindMissing    = "missing"
	kindCorrupt    = "corrupt"
	kindUnreadable = "unreadable"
	kindGap        = "gap"
	// kindLost is for a loss that an operator has accepted. It is told as a fact, and not counted.
	kindLost = "lost"
)

// A Problem is one line of `tierd verify --json`.
type Problem struct {
	// Kind is missing, corrupt, unreadable, gap or lost. For a whole backup it is backup, and no partition is named.
	Kind    string       `json:"kind"`
	Topic   string       `json:"topic"`
	TopicID segment.UUID `json:"topicId"`
	Index   int32        `json:"partition"`
	// First and Last are offsets, or -1 if they are not known.
	First  int64  `json:"firstOffset"`
	Last   int64  `json:"lastOffset"`
	Detail string `json:"detail"`
}

// Totals are the last line of `tierd verify --json`. Their Kind is "totals".
type Totals struct {
	Kind     string `json:"kind"`
	Segments int64  `json:"segments"`
	Bytes    int64  `json:"bytes"`
	Problems int64  `json:"problems"`
	// Losses counts the lines of the kind lost.
	Losses int64 `json:"acceptedLosses,omitempty"`
	// Metadata says whether the segments were compared with the metadata.
	Metadata bool `json:"metadata"`
}

// A Verifier finds the damaged and missing segments of topics.
type Verifier struct {
	Bucket *rsm.Bucket
	// Metadata may be nil. If it is not, it must have been loaded.
	Metadata *rlmm.Client
	// Deep downloads and checks every byte, and not only the manifests and the listing.
	Deep bool
	// Read is told of the bytes that are downloaded. Calls may overlap.
	Read   func(bytes int)
	Report func(Problem)
	// Progress may be nil. It is called after each segment and each partition, and never beside Report.
	Progress func(Progress)

	totals   Totals
	progress Progress
	holes    []holes
	// checks and scans bound the work on segments, over all partitions.
	checks, scans *semaphore.Weighted
	// reloads counts the readings of the metadata that have begun.
	reloads atomic.Int64
	// deleted has the partitions whose topics were deleted, as of the last of those readings.
	deleted map[segment.Partition]bool
}

// Progress says how far a check has come.
type Progress struct {
	// Done counts the partitions that have been checked, of so many Partitions.
	Done, Partitions int
	Segments         int64
	// Waiting says that all is read, and that missing offsets are given time to turn out expired.
	Waiting bool
}

// Verify checks the given topics, and also the partitions that only the metadata knows, if they match.
func (v *Verifier) Verify(ctx context.Context, topics []catalog.Topic, match func(segment.Partition) bool) (Totals, error) {
	v.totals = Totals{Kind: "totals", Metadata: v.Metadata != nil}
	summaries, err := v.summaries()
	if err != nil {
		return v.totals, err
	}
	partitions := partitionsToVerify(topics, summaries, match)
	v.checks = semaphore.NewWeighted(parallelChecks)
	v.scans = semaphore.NewWeighted(scanBudget)
	v.progress = Progress{Partitions: len(partitions)}
	v.showProgress()
	takeIn := func(p *partitionCheck, segments iter.Seq2[checkedSegment, error]) error {
		return v.verifyPartition(ctx, p, segments)
	}
	for group := range groups(partitions, summaries) {
		if err := ordered.Pipe(ctx, v.newChecks(group), rsm.ParallelListings, segmentsAhead, v.readPartition, takeIn); err != nil {
			return v.totals, err
		}
	}
	err = v.confirmHoles(ctx)
	return v.totals, err
}

// summaries returns none if there is no metadata.
func (v *Verifier) summaries() (map[segment.Partition]rlmm.Summary, error) {
	if v.Metadata == nil {
		return nil, nil
	}
	return v.Metadata.Summaries()
}

func partitionsToVerify(
	topics []catalog.Topic, summaries map[segment.Partition]rlmm.Summary, match func(segment.Partition) bool,
) (partitions []catalog.Partition) {
	for _, topic := range topics {
		partitions = append(partitions, topic.Partitions...)
	}
	unlisted := maps.Clone(summaries)
	for _, p := range partitions {
		delete(unlisted, p.Partition)
	}
	// The partitions that are left have no object in the bucket.
	for _, p := range slices.SortedFunc(maps.Keys(unlisted), byName) {
		if unlisted[p].Segments > 0 && match(p) {
			partitions = append(partitions, catalog.Partition{Partition: p})
		}
	}
	return partitions
}

func byName(a, b segment.Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), slices.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Index, b.Index))
}

func (v *Verifier) showProgress() {
	if v.Progress != nil {
		v.progress.Segments = v.totals.Segments
		v.Progress(v.progress)
	}
}

func (v *Verifier) report(p segment.Partition, problem Problem) {
	problem.Topic = p.Topic
	problem.TopicID = p.TopicID
	problem.Index = p.Index
	if problem.Kind == kindLost {
		v.totals.Losses++
	} else {
		v.totals.Problems++
	}
	v.Report(problem)
}

// findings are what the checks of one partition have shown so far.
type findings struct {
	// history has the segments whose manifests are there.
	history segment.History
	// reported has the offsets of the segments that were reported and are not in the history. They are not reported again as holes.
	reported []segment.Range
}

func (f *findings) isReported(offset int64) bool {
	return slices.ContainsFunc(f.reported, func(r segment.Range) bool {
		last := max(r.First, r.Last) // Last is -1 if it is not known.
		return r.First <= offset && offset <= last
	})
}

// verifyPartition reports the problems of p, and notes its holes.
func (v *Verifier) verifyPartition(ctx context.Context, p *partitionCheck, segments iter.Seq2[checkedSegment, error]) error {
	if p.DescriptorError != nil {
		v.report(p.id(), Problem{Kind: kindCorrupt, First: -1, Last: -1, Detail: p.DescriptorError.Error()})
	}
	found := &findings{history: p.History()}
	for checked, err := range segments {
		if err != nil {
			return err
		}
		v.addSegment(checked, found)
		v.showProgress()
	}
	found.history.Segments = append(found.history.Segments, p.elsewhere...)
	if err := v.confirmMissing(ctx, p, found); err != nil {
		return err
	}
	slices.SortStableFunc(found.history.Segments, byStartOffset)
	v.noteHoles(p.id(), found)
	v.progress.Done++
	v.showProgress()
	return nil
}

func byStartOffset(a, b segment.Metadata) int { return cmp.Compare(a.StartOffset, b.StartOffset) }

func (v *Verifier) addSegment(checked checkedSegment, found *findings) {
	if checked.problem != nil {
		v.report(checked.ID.Partition, *checked.problem)
	}
	if checked.manifest != nil {
		for _, lost := range checked.manifest.Lost {
			if lost.Last >= found.history.LogStart {
				v.report(checked.ID.Partition, Problem{Kind: kindLost, First: lost.First, Last: lost.Last, Detail: "that was accepted, and readers go on past them"})
			}
		}
		v.totals.Segments++
		v.totals.Bytes += checked.Bytes()
		found.history.Segments = append(found.history.Segments, checked.manifest.Metadata)
		found.history.EpochStarts = append(found.history.EpochStarts, checked.manifest.EpochStarts...)
	} else if checked.problem != nil {
		found.reported = append(found.reported, segment.Range{First: checked.problem.First, Last: checked.problem.Last})
	}
}

// confirmMissing reports the missing segments, but for those that retention, or the deletion of their topic, has removed meanwhile.
func (v *Verifier) confirmMissing(ctx context.Context, p *partitionCheck, found *findings) error {
	if len(p.missing) == 0 {
		return nil
	}
	// A reading for an earlier partition will do, if it began after these segments were found missing.
	if v.reloads.Load() == p.reloadsBefore {
		if err := v.reload(ctx); err != nil {
			return err
		}
	}
	if v.deleted[p.id()] {
		return nil
	}
	stillFinished, err := v.finishedSegments(p.id())
	if err != nil {
		return err
	}
	for _, m := range p.missing {
		if _, ok := stillFinished[m.ID.UUID]; !ok {
			found.reported = append(found.reported, segment.Range{First: m.StartOffset, Last: m.EndOffset}) // It has expired, or been replaced.
			continue
		}
		detail := fmt.Sprintf("%s.rsm-manifest: %v, though the metadata has the segment", v.Bucket.Name(m), rsm.ErrNoObject)
		v.report(p.id(), Problem{Kind: kindMissing, First: m.StartOffset, Last: m.EndOffset, Detail: detail})
		found.reported = append(found.reported, segment.Range{First: m.StartOffset, Last: m.EndOffset})
	}
	return nil
}

// reload reads the metadata anew.
func (v *Verifier) reload(ctx context.Context) error {
	v.reloads.Add(1)
	if err := v.Metadata.Load(ctx); err != nil {
		return err
	}
	summaries, err := v.Metadata.Summaries()
	v.deleted = map[segment.Partition]bool{}
	for p, summary := range summaries {
		if !summary.Deleted.IsZero() {
			v.deleted[p] = true
		}
	}
	return err
}
