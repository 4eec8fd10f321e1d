package gc

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A BackupTally is the verdict on one life's backup. It is a line of `tierd gc --backup --json`.
type BackupTally struct {
	Life    segment.UUID `json:"life"`
	Garbage bool         `json:"garbage"`
	Reason  string       `json:"reason"`
	Objects int          `json:"objects"`
	Bytes   int64        `json:"bytes"`
}

// CollectBackup decides on the backup of a life that the user has named, and with Apply removes it. It stays while anything
// writes to it, while its cluster runs, unless that is this one, and while a restore reads it.
func (c *Collector) CollectBackup(ctx context.Context, life segment.UUID) (BackupTally, error) {
	tally := BackupTally{Life: life}
	backup := c.Bucket.Backup(life)
	var points, others []string
	var lastWrite time.Time
	for o, err := range backup.List(ctx, "", "") {
		if err != nil {
			return tally, err
		}
		tally.Objects++
		tally.Bytes += o.Size
		written := o.Modified
		if name, isPoint := journal.ParsePointName(o); isPoint {
			points = append(points, o.Key)
			written = slices.MaxFunc([]time.Time{written, name.Time()}, time.Time.Compare)
		} else {
			others = append(others, o.Key)
		}
		lastWrite = slices.MaxFunc([]time.Time{lastWrite, written}, time.Time.Compare)
	}
	if tally.Objects == 0 {
		return tally, fmt.Errorf("the bucket holds no backup of the life %s%s; `tierd ls` shows those that it does", life, c.Bucket.Where())
	}
	topics, err := topicsOf(ctx, backup)
	if err != nil {
		return tally, err
	}
	// The points go first, so that none is left without its records. The verdict is made anew before each delete.
	for names := range slices.Chunk(append(points, others...), roundSize) {
		if err := c.readLives(ctx); err != nil {
			return tally, err
		}
		v := c.backupVerdict(life, lastWrite, topics)
		tally.Garbage = v.garbage
		tally.Reason = v.reason
		if !v.garbage || !c.Apply {
			break
		}
		if err := backup.Delete(ctx, names...); err != nil {
			return tally, err
		}
	}
	return tally, nil
}

// topicsOf returns the ids of the topics that have backup segments, or are in the backup's newest
// point. It fails if that cannot be read, as a restore may be reading them.
func topicsOf(ctx context.Context, backup rsm.Backup) (ids []segment.UUID, _ error) {
	for ofTopic, err := range journal.ListAllSegments(ctx, backup) {
		if err != nil {
			return nil, err
		}
		for key := range ofTopic {
			ids = append(ids, key.TopicID)
		}
	}
	newest, err := journal.ReadNewest(ctx, backup)
	if err != nil || newest == nil {
		return ids, err
	}
	for _, topic := range newest.Topics {
		ids = append(ids, topic.ID)
	}
	return ids, nil
}

func (c *Collector) backupVerdict(life segment.UUID, lastWrite time.Time, topics []segment.UUID) verdict {
	silence := human.Seconds(int64(c.requiredSilence().Seconds()))
	kept := c.protections.KeptSources()
	switch heartbeat := c.protections.Lives[life]; {
	case time.Since(lastWrite) < c.requiredSilence():
		return stays(fmt.Sprintf("it was written to at %s; wait until it has been silent for %s", human.Time(lastWrite), silence))
	case life != c.life && heartbeat != nil && c.isAlive(heartbeat):
		return stays(fmt.Sprintf("its cluster was running at %s; run this with the settings of that cluster", human.Time(heartbeat.Heartbeat)))
	case slices.ContainsFunc(topics, func(id segment.UUID) bool { return kept[id] }):
		return restoreSource
	case slices.ContainsFunc(topics, c.protections.Holds.Has):
		return stays("it has a topic that is on hold; `tierd hold --off` lifts that")
	}
	return verdict{garbage: true, reason: "named by --backup"}
}
