// Package repair is the work of `tierd repair`: it finds a topic's damaged segments, and replaces each with a sound one.
//
// Indexes and manifests are made anew from the log. Records that the log has lost are taken from any other copy. What is
// still missing is given up only if the operator accepts that, and the old objects then stay for the unexplained grace.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/command/control"
	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Request says what to repair, and how.
type Request struct {
	Topic string
	// Partition is -1 for all.
	Partition int32
	// Quick reads a log only if the listing, the manifest or the indexes show damage.
	Quick bool
	// AcceptLoss gives up the records that no copy has.
	AcceptLoss bool
	// AllowErased takes records from other copies also for a segment from which some were erased. Those may come back.
	AllowErased bool
	Apply       bool

	// Report is told of each damaged segment, in order, and Progress of how many segments are done, of how many.
	Report   func(Finding)
	Progress func(done, total int)
}

// A Finding is one damaged segment. It is a line of `tierd repair --json`, and its Kind is "segment".
type Finding struct {
	Kind    string       `json:"kind"`
	Topic   string       `json:"topic"`
	Index   int32        `json:"partition"`
	Segment segment.UUID `json:"segmentId"`
	First   int64        `json:"firstOffset"`
	Last    int64        `json:"lastOffset"`
	Damage  string       `json:"damage"`
	// Sources name the other copies that records are taken from.
	Sources []string `json:"sources,omitempty"`
	// Lost are the offsets that no copy has. Undecided counts the transactions whose outcome is lost, which count as aborted.
	Lost      []segment.Range `json:"lost,omitempty"`
	Undecided int             `json:"undecidedTransactions,omitempty"`
	// Remarks say why a copy could not be used.
	Remarks []string `json:"remarks,omitempty"`
	// Obstacle is why the segment cannot be repaired as the request is, or empty.
	Obstacle string `json:"obstacle,omitempty"`
	Repaired bool   `json:"repaired"`
}

// Totals are the last line of `tierd repair --json`. Their Kind is "totals".
type Totals struct {
	Kind     string `json:"kind"`
	Segments int    `json:"segments"`
	Damaged  int    `json:"damagedSegments"`
	// Repairable counts those of the damaged that have no obstacle.
	Repairable int `json:"repairableSegments"`
	Repaired   int `json:"repairedSegments"`
}

type repairer struct {
	*replace.Replacer
	Request
	backups backups
}

// Run returns the totals so far after an error too.
func Run(ctx context.Context, replacer *replace.Replacer, request Request) (Totals, error) {
	totals := Totals{Kind: "totals"}
	partitions, err := replacer.Partitions(ctx, request.Topic)
	if err != nil {
		return totals, err
	}
	if count := len(replacer.Cluster.Topics[request.Topic].Partitions); int(request.Partition) >= count || request.Partition < -1 {
		return totals, fmt.Errorf("%s has no partition %d; use 0 to %d", request.Topic, request.Partition, count-1)
	}
	partitions = slices.DeleteFunc(partitions, func(p segment.Partition) bool { return request.Partition >= 0 && p.Index != request.Partition })
	segments, err := replacer.Segments(partitions)
	if err != nil {
		return totals, err
	}
	r := repairer{Replacer: replacer, Request: request, backups: newBackups(ctx, replacer.Bucket)}
	for finding, err := range ordered.Map(ctx, ordered.Of(slices.Values(segments)), replace.ParallelRewrites, r.visit) {
		if err != nil {
			return totals, err
		}
		totals.add(finding)
		if finding != nil {
			r.Report(*finding)
		}
		r.Progress(totals.Segments, len(segments))
	}
	if totals.Repaired > 0 {
		// A daemon that has answered sends no reader to an old segment. Any other learns of the repair within seconds.
		_, _ = control.CallDaemons(ctx, r.Env, false)
	}
	if !r.Apply {
		return totals, nil
	}
	return totals, r.Metadata.AwaitSettled(ctx, partitions)
}

func (t *Totals) add(f *Finding) {
	t.Segments++
	if f == nil {
		return
	}
	t.Damaged++
	if f.Obstacle == "" {
		t.Repairable++
	}
	if f.Repaired {
		t.Repaired++
	}
}

// visit returns nil for a segment that is sound, or has expired meanwhile.
func (r repairer) visit(ctx context.Context, m segment.Metadata) (*Finding, error) {
	f := &Finding{Kind: "segment", Topic: m.ID.Partition.Topic, Index: m.ID.Partition.Index, Segment: m.ID.UUID, First: m.StartOffset, Last: m.EndOffset}
	err := r.repair(ctx, m, f)
	if f.Repaired || (err == nil && f.Damage == "") {
		return nilIfSound(f), nil
	}
	standing, isReplaced, standingErr := r.Successor(ctx, m)
	switch {
	case standing == nil || standingErr != nil:
		return nil, standingErr
	case isReplaced:
		return r.visit(ctx, *standing)
	case fetch.LacksKeyOrVersion(err), errors.Is(err, rsm.ErrArchived):
		f.Damage = cmp.Or(f.Damage, "it cannot be read, and may be sound")
		f.Obstacle = err.Error()
	case errors.Is(err, rlmm.ErrOvertaken), errors.Is(err, replace.ErrUndecidable):
		f.Obstacle = err.Error()
	case err != nil:
		return nil, err
	}
	return f, nil
}

func nilIfSound(f *Finding) *Finding {
	if f.Damage == "" {
		return nil
	}
	return f
}

func (r repairer) repair(ctx context.Context, m segment.Metadata, f *Finding) error {
	old, err := r.Bucket.Examine(ctx, m)
	if err != nil || (old.Damage == nil && r.Quick) {
		return err
	}
	if old.Damage != nil {
		f.Damage = old.Damage.Error()
	}
	gaps := &gapFiller{repairer: r, old: old.Metadata, finding: f, parts: map[segment.Range][]part{}}
	draft, err := r.Measure(ctx, old, func(ctx context.Context, sink records.Sink) error {
		isDamaged, err := records.Salvage(ctx, old, gaps.before(ctx, sink))
		if isDamaged {
			f.Damage = cmp.Or(f.Damage, "its .log: "+segment.ErrCorrupt.Error())
		}
		return err
	})
	if err != nil || f.Damage == "" {
		return err
	}
	if err := draft.Complete(ctx); err != nil {
		return err
	}
	f.Lost = draft.Lost()
	f.Undecided = draft.Undecided
	if (f.Lost != nil || f.Undecided > 0) && !r.AcceptLoss {
		f.Obstacle = "it needs --accept-loss"
		if gaps.shunsCopies() {
			f.Obstacle = "records were erased from it, so no other copy was looked for; try --allow-erased before --accept-loss, " +
				"and then run `tierd erase` again"
		}
		return nil
	}
	if !r.Apply {
		return nil
	}
	_, err = draft.Store(ctx, 0, nil)
	f.Repaired = err == nil
	return err
}
