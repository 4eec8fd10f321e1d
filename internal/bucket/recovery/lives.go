package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// pointsTried is how many restore points are looked into, before one that is known to serve is taken in their place.
	pointsTried   = 8
	parallelLives = 8
)

// ErrNoBackup means that the bucket has no backup that could be restored.
var ErrNoBackup = errors.New("the bucket holds no backup")

// A Life is one whose backup has a restore point.
type Life struct {
	ID     segment.UUID
	Newest journal.PointName
	// Point is the newest that can be read. If it is nil, Damage says why.
	Point  *journal.Point
	Damage error
}

func (l Life) String() string {
	if l.Point == nil {
		return fmt.Sprintf("%s  last point %s, which cannot be read: %v", l.ID, human.Time(l.Newest.Time()), l.Damage)
	}
	return fmt.Sprintf("%s  cluster %.60s, %s, last point %s", l.ID, l.Point.ClusterID, human.Count(len(l.Point.Topics), "topic"), human.Time(l.Newest.Time()))
}

// Lives returns those with a restore point, the one with the newest first.
func Lives(ctx context.Context, bucket *rsm.Bucket) (lives []Life, _ error) {
	ids, err := bucket.BackupLives(ctx)
	if err != nil {
		return nil, err
	}
	read := func(ctx context.Context, id segment.UUID) (Life, error) { return readLife(ctx, bucket.Backup(id), id) }
	for life, err := range ordered.Map(ctx, ordered.Of(slices.Values(ids)), parallelLives, read) {
		if err != nil {
			return nil, err
		}
		if !life.Newest.IsZero() {
			lives = append(lives, life)
		}
	}
	slices.SortFunc(lives, func(a, b Life) int { return b.Newest.Time().Compare(a.Newest.Time()) })
	return lives, nil
}

func readLife(ctx context.Context, b rsm.Backup, id segment.UUID) (Life, error) {
	life := Life{ID: id}
	tried := 0
	for name, err := range journal.ListPoints(ctx, b) {
		if err != nil {
			return life, err
		}
		if life.Newest.IsZero() {
			life.Newest = name
		}
		life.Point, err = journal.ReadPoint(ctx, b, name)
		if !fetch.IsDamage(err) {
			return life, err
		}
		life.Damage = err
		tried++
		if tried == pointsTried {
			break
		}
	}
	return life, nil
}

// FindLife returns the life with the id that a user has given.
func FindLife(lives []Life, id string) (Life, error) {
	if i := slices.IndexFunc(lives, func(l Life) bool { return l.ID.String() == id }); i >= 0 {
		return lives[i], nil
	}
	return Life{}, fmt.Errorf("%w of the life %.40q; `tierd ls` shows those that it does", ErrNoBackup, id)
}

// ChooseLife returns the one life that a cluster is to be restored from. The restoring cluster's own is passed over,
// and so are those that have no topic, and those that a later life has taken the place of.
func ChooseLife(ctx context.Context, bucket *rsm.Bucket, lives []Life, own segment.UUID) (Life, error) {
	succeeded, err := Succeeded(ctx, bucket, lives, own)
	if err != nil {
		return Life{}, err
	}
	candidates := slices.DeleteFunc(slices.Clone(lives), func(l Life) bool {
		return l.ID == own || succeeded[l.ID] || (l.Point != nil && len(l.Point.Topics) == 0)
	})
	switch {
	case len(candidates) == 1:
		return candidates[0], nil
	case len(candidates) > 1:
		return Life{}, fmt.Errorf("the bucket has the backups of %d lives; choose one with --life:%s", len(candidates), list(candidates))
	case len(lives) > 0:
		return Life{}, fmt.Errorf("%w of another cluster with a topic%s; --life chooses one of these all the same:%s",
			ErrNoBackup, bucket.Where(), list(lives))
	}
	return Life{}, fmt.Errorf("%w%s; check the bucket and key.prefix, or restore tiered topics one by one, by their names", ErrNoBackup, bucket.Where())
}

func list(lives []Life) string {
	var text strings.Builder
	for _, life := range lives {
		fmt.Fprintf(&text, "\n  %s", life)
	}
	return text.String()
}

// Succeeded returns the lives that have been restored into another than except, and have written no point
// since. That other life must have a complete point from after the restore.
func Succeeded(ctx context.Context, bucket *rsm.Bucket, lives []Life, except segment.UUID) (map[segment.UUID]bool, error) {
	newestSerial := map[segment.UUID]int64{}
	for _, life := range lives {
		newestSerial[life.ID] = life.Newest.Serial
	}
	succeeded := map[segment.UUID]bool{}
	for _, life := range lives {
		if life.ID == except {
			continue
		}
		restores, err := journal.ReadRestores(ctx, bucket.Backup(life.ID))
		if err != nil {
			return nil, err
		}
		for _, r := range restores.Finished {
			if r.NewestSerial == newestSerial[r.Life] && life.Newest.Complete.TimeMs > r.TimeMs {
				succeeded[r.Life] = true
			}
		}
	}
	return succeeded, nil
}
