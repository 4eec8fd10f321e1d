package config

import (
	"cmp"
	"path"
	"time"
)

const (
	defaultBackupIntervalMs = 10_000
	minBackupIntervalMs     = 500
	maxBackupIntervalMs     = 600_000
	// A record stays in the journal for at least minSegmentIntervals, or the backup segments would be as small as its stretches.
	minSegmentIntervals = 5
)

// Backup is what the backup.* keys say.
type Backup struct {
	Enabled bool
	// Interval is the time between two restore points, and SegmentAge is how old records get before they go into backup segments.
	Interval, SegmentAge time.Duration
	// PositionTopics and SchemaTopics are patterns for [path.Match].
	PositionTopics, SchemaTopics []string
}

func (k *keys) backup() (b Backup) {
	b.Enabled = k.flag("backup.enable", false)
	intervalMs := k.number("backup.interval.ms", defaultBackupIntervalMs, minBackupIntervalMs, maxBackupIntervalMs)
	b.Interval = milliseconds(intervalMs)
	b.SegmentAge = milliseconds(k.number("backup.segment.ms", time.Hour.Milliseconds(), minSegmentIntervals*intervalMs, (24 * time.Hour).Milliseconds()))
	b.PositionTopics = k.patterns("backup.position.topics", "*offsets*")
	b.SchemaTopics = k.patterns("backup.schema.topics", "_schemas")
	return b
}

func (k *keys) patterns(key, fallback string) []string {
	patterns := splitList(cmp.Or(k.text(key), fallback))
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			k.badValue(key, "list the names of topics, in which * stands for any text")
		}
	}
	return patterns
}

// defaultGraceMs is a day with backup on, as the grace is how far back a restore can go.
func (b Backup) defaultGraceMs() int64 {
	if b.Enabled {
		return (24 * time.Hour).Milliseconds()
	}
	return 0
}
