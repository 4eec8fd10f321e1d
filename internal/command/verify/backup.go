package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// kindBackup is that of a problem with a whole backup, and not with one of its partitions.
const kindBackup = "backup"

// parallelLogs is how many partitions of a backup are read whole side by side.
const parallelLogs = 2

// A CheckedBackup is the line of `tierd verify --json` for one life's backup. Its Kind is "restorePoint".
type CheckedBackup struct {
	Kind  string       `json:"kind"`
	Life  segment.UUID `json:"life"`
	Point time.Time    `json:"restorePoint,omitzero"`
	// Partitions and Bytes are what a restore would take from the backup, beside the finished segments.
	Partitions int      `json:"partitions"`
	Bytes      int64    `json:"bytes"`
	Problems   int64    `json:"problems"`
	Warnings   []string `json:"warnings,omitempty"`
}

// A BackupVerifier plans the restore of each backup from the bucket alone, and names what that would lack.
type BackupVerifier struct {
	Bucket *rsm.Bucket
	Reader *fetch.Reader
	// Deep reads every byte that the restore would take from the backup.
	Deep bool
	// Expected, if it is not zero, is a life that must have a backup.
	Expected segment.UUID
	// IsWanted chooses the partitions. With Whole, it chooses all.
	IsWanted func(segment.Partition) bool
	Whole    bool
	Report   func(Problem)

	checked CheckedBackup
}

// Verify leaves out the lives that a restore has put another in the place of. Tiered has the catalog's topics that are wanted.
func (v *BackupVerifier) Verify(ctx context.Context, tiered []catalog.Topic) (all []CheckedBackup, _ error) {
	lives, err := recovery.Lives(ctx, v.Bucket)
	if err != nil {
		return nil, err
	}
	succeeded, err := recovery.Succeeded(ctx, v.Bucket, lives, segment.UUID{})
	if err != nil {
		return nil, err
	}
	lacksExpected := !slices.ContainsFunc(lives, func(l recovery.Life) bool { return l.ID == v.Expected })
	if v.Whole && v.Expected != (segment.UUID{}) && lacksExpected {
		lives = append(lives, recovery.Life{ID: v.Expected, Damage: errors.New("it has no restore point; `tierd doctor` checks the set-up")})
	}
	for _, life := range lives {
		if succeeded[life.ID] {
			continue
		}
		v.checked = CheckedBackup{Kind: "restorePoint", Life: life.ID}
		err := life.Damage
		if life.Point != nil {
			err = v.verifyLife(ctx, life.ID, tiered)
		}
		if err != nil && life.Point != nil && !fetch.IsDamage(err) {
			return all, err
		}
		if err != nil {
			v.reportOfLife(err.Error())
		}
		if v.Whole || v.checked.Partitions > 0 || v.checked.Problems > 0 {
			all = append(all, v.checked)
		}
	}
	return all, nil
}

func (v *BackupVerifier) report(p Problem) {
	v.checked.Problems++
	v.Report(p)
}

func (v *BackupVerifier) reportOfLife(detail string) {
	v.report(Problem{Kind: kindBackup, Index: -1, First: -1, Last: -1, Detail: fmt.Sprintf("of the life %s: %s", v.checked.Life, detail)})
}

func (v *BackupVerifier) verifyLife(ctx context.Context, life segment.UUID, tiered []catalog.Topic) error {
	source, isComplete, err := recovery.OpenComplete(ctx, v.Bucket, v.Reader, life, time.Time{}, tiered)
	if err != nil {
		return err
	}
	point := source.Point
	v.checked.Point = point.Name.Time()
	v.checked.Warnings = point.Warnings
	point.Topics = slices.DeleteFunc(point.Topics, func(t journal.Topic) bool { return t.IsDeleted() || !v.IsWanted(t.Partition(0)) })
	cluster, err := source.AtCut(ctx)
	if err != nil {
		return err
	}
	if err := v.verifyLogs(ctx, source, cluster); err != nil || !v.Whole {
		return err
	}
	for _, damage := range source.Damage() {
		v.reportOfLife(damage.Error())
	}
	if !isComplete {
		v.reportOfLife("it has no complete restore point")
	} else if newer := source.MuchNewer(); !newer.IsZero() {
		v.reportOfLife(fmt.Sprintf("it has records up to %s, and no complete restore point after %s; `tierd status` shows what holds one up",
			human.Time(newer), human.Time(v.checked.Point)))
	}
	return nil
}

func (v *BackupVerifier) verifyLogs(ctx context.Context, source *recovery.Source, cluster recovery.Cluster) error {
	var partitions []segment.Partition
	for _, topic := range source.Point.Topics {
		for i := range topic.Partitions {
			partitions = append(partitions, topic.Partition(i))
		}
	}
	check := func(ctx context.Context, p segment.Partition) ([]Problem, error) {
		return v.problemsOf(ctx, source.Reader, p, cluster.Logs[journal.KeyOf(p)])
	}
	atOnce := rsm.ParallelListings
	if v.Deep {
		atOnce = parallelLogs
	}
	for problems, err := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), atOnce, check) {
		if err != nil {
			return err
		}
		for _, problem := range problems {
			v.report(problem)
		}
	}
	v.checked.Partitions = len(partitions)
	for _, log := range cluster.Logs {
		for _, span := range inBackup(log) {
			v.checked.Bytes += span.Size()
		}
	}
	return nil
}

// inBackup leaves out the finished segments, which are checked by themselves.
func inBackup(log *recovery.Log) []journal.Span {
	return slices.DeleteFunc(log.Tail(), func(s journal.Span) bool { return s.Stretch == nil })
}

func (v *BackupVerifier) problemsOf(ctx context.Context, reader journal.Reader, p segment.Partition, log *recovery.Log) (problems []Problem, _ error) {
	add := func(kind string, offsets segment.Range, detail string) {
		problems = append(problems, Problem{Kind: kind, Topic: p.Topic, TopicID: p.TopicID, Index: p.Index, First: offsets.First, Last: offsets.Last, Detail: detail})
	}
	for _, gap := range log.Gaps {
		if !log.Stored.History.Lost(gap) {
			add(kindGap, gap, "the restore point needs them, and neither the backup nor a finished segment has them")
		}
	}
	check := reader.CheckOldest
	if v.Deep {
		check = reader.Check
	}
	err := check(ctx, inBackup(log), func(span journal.Span, damage error) {
		switch {
		case errors.Is(damage, segment.ErrCorrupt):
			add(kindCorrupt, span.Range, damage.Error()+"; if its cluster runs, delete the object, and the records are backed up again")
		case errors.Is(damage, rsm.ErrNoObject):
			add(kindMissing, span.Range, damage.Error())
		default:
			add(kindUnreadable, span.Range, damage.Error())
		}
	})
	return problems, err
}
