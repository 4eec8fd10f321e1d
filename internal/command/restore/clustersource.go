package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/rsm"
)

// openSource chooses the life and the restore point. Unless the request names a time, a later run takes those of the earlier ones.
func (p *ClusterPlan) openSource(ctx context.Context, r ClusterRequest) (err error) {
	p.reader, err = newReader(p.env)
	if err != nil {
		return err
	}
	tiered, err := catalog.Topics(ctx, p.env.Bucket, "")
	if err != nil {
		return err
	}
	p.AllRecords = r.AllRecords
	begun := p.begunWith(r.Life)
	if begun != nil && r.Until.IsZero() {
		point, err := journal.FindPoint(ctx, p.env.Bucket.Backup(begun.Life), begun.Point)
		if err == nil {
			p.AllRecords = p.AllRecords || begun.AllRecords
			p.source, err = recovery.Open(ctx, p.env.Bucket, p.reader, begun.Life, point, tiered)
			return err
		}
		if !errors.Is(err, rsm.ErrNoObject) {
			return err
		}
	} else if begun != nil {
		r.Life = begun.Life.String()
	}
	life, err := p.chooseLife(ctx, r.Life)
	if err != nil {
		return err
	}
	if life.Point == nil {
		return life.Damage
	}
	if r.AllRecords {
		p.source, err = recovery.Open(ctx, p.env.Bucket, p.reader, life.ID, life.Point, tiered)
		return err
	}
	return p.openComplete(ctx, life, r, tiered)
}

// begunWith returns the point of an earlier run whose topics are locked or exist, or nil. If life is not empty, it must be of that life.
func (p *ClusterPlan) begunWith(life string) *seed.Backup {
	for _, topic := range slices.Sorted(maps.Keys(p.locks)) {
		if b := p.locks[topic].Backup; b != nil && b.WholeCluster && (life == "" || life == b.Life.String()) {
			return b
		}
	}
	var newest *seed.Backup
	for _, t := range p.earlier.Topics {
		if (life == "" || life == t.Life.String()) && (newest == nil || t.Point.TimeMs > newest.Point.TimeMs) {
			newest = &seed.Backup{Life: t.Life, Point: t.Point}
		}
	}
	return newest
}

func (p *ClusterPlan) chooseLife(ctx context.Context, id string) (recovery.Life, error) {
	lives, err := recovery.Lives(ctx, p.env.Bucket)
	if err != nil {
		return recovery.Life{}, err
	}
	if id != "" {
		return recovery.FindLife(lives, id)
	}
	return recovery.ChooseLife(ctx, p.env.Bucket, lives, p.env.Metadata.Life())
}

// openComplete fails if the user must choose between a complete point and all records.
func (p *ClusterPlan) openComplete(ctx context.Context, life recovery.Life, r ClusterRequest, tiered []catalog.Topic) error {
	const allRecords = "--all-records takes each partition as far as the bucket has it, but may tear transactions and make groups skip records"
	source, isComplete, err := recovery.OpenComplete(ctx, p.env.Bucket, p.reader, life.ID, r.Until, tiered)
	if err != nil {
		return err
	}
	p.source = source
	pointTime := source.Point.Name.Time()
	if !isComplete {
		return fmt.Errorf("the backup has no complete restore point up to %s; `tierd verify` names what is missing, and %s", human.Time(pointTime), allRecords)
	}
	if newer := source.MuchNewer(); r.Until.IsZero() && !newer.IsZero() {
		return fmt.Errorf("the newest complete restore point is of %s, and the bucket has records up to %s; --until %s takes that point, and %s",
			human.Time(pointTime), human.Time(newer), human.Time(pointTime.Add(untilPrecision)), allRecords)
	}
	return nil
}
