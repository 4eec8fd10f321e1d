package inventory

import (
	"context"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Backup is what one life's backup takes. It is a line of `tierd ls --json`, and its Kind is "backup".
type Backup struct {
	Kind      string       `json:"kind"`
	Life      segment.UUID `json:"life"`
	ClusterID string       `json:"clusterId,omitempty"`
	Topics    int          `json:"topics"`
	Objects   int64        `json:"objects"`
	Bytes     int64        `json:"bytes"`
	// Oldest is the time of the oldest restore point, and Newest that of the newest one which is known to be complete.
	Oldest time.Time `json:"oldestRestorePoint,omitzero"`
	Newest time.Time `json:"restorePoint,omitzero"`
	Cost   float64   `json:"monthlyCost"`
	// Damage is why its newest restore point cannot be read, or nil.
	Damage error `json:"-"`
}

// Backups returns those in the bucket, the one with the newest restore point first. It leaves Cost to the caller.
func Backups(ctx context.Context, bucket *rsm.Bucket) (backups []Backup, _ error) {
	lives, err := recovery.Lives(ctx, bucket)
	if err != nil {
		return nil, err
	}
	for _, life := range lives {
		b := Backup{Kind: "backup", Life: life.ID, Newest: life.Newest.Complete.Time(), Damage: life.Damage}
		if life.Point != nil {
			b.ClusterID = life.Point.ClusterID
			for _, topic := range life.Point.Topics {
				if !topic.IsDeleted() {
					b.Topics++
				}
			}
		}
		if err := b.measure(ctx, bucket.Backup(life.ID)); err != nil {
			return nil, err
		}
		backups = append(backups, b)
	}
	return backups, nil
}

func (b *Backup) measure(ctx context.Context, backup rsm.Backup) error {
	for o, err := range backup.List(ctx, "", "") {
		if err != nil {
			return err
		}
		b.Objects++
		b.Bytes += o.Size
		if name, isPoint := journal.ParsePointName(o); isPoint && (b.Oldest.IsZero() || name.Time().Before(b.Oldest)) {
			b.Oldest = name.Time()
		}
	}
	return nil
}
