package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// staleBackup is how long after a backup's last point tiering may have gone on. If it has for longer, that backup was turned off.
const staleBackup = time.Hour

// A backupSource is a topic of a restore point. Its methods work on nil too, where they say so.
type backupSource struct {
	*recovery.Source
	topic *journal.Topic
	// command is what the daemons are told of it.
	command seed.Backup
	// logs are those of a whole cluster. They are nil for a single topic.
	logs map[journal.Key]*recovery.Log
	// newerPoint is why a restore point after the source's could not be read, or nil.
	newerPoint error
	// until is the time at which the restore ends, or zero if it takes all.
	until time.Time
}

// isWholeCluster is false for nil.
func (b *backupSource) isWholeCluster() bool { return b != nil && b.command.WholeCluster }

// isShared reports whether a share group reads the topic. It is false for nil.
func (b *backupSource) isShared() bool {
	return b != nil && slices.ContainsFunc(b.topic.Positions, func(p clusterstate.Position) bool { return p.Share })
}

func (b *backupSource) partitionCount(tiered catalog.Topic) int32 {
	if b.isWholeCluster() {
		return int32(len(b.topic.Partitions))
	}
	return max(int32(len(b.topic.Partitions)), tiered.Count())
}

func (b *backupSource) descriptor() *rsm.Descriptor {
	return &rsm.Descriptor{Partitions: int32(len(b.topic.Partitions)), Replicas: b.topic.Replicas, Settings: b.topic.Settings}
}

// useBackup makes a topic of a restore point the source of p.
func (p *Plan) useBackup(source *recovery.Source, topic *journal.Topic, r Request) error {
	p.Life = source.Life
	p.Point = source.Point.Name.Time()
	p.backup = &backupSource{Source: source, topic: topic, until: r.Until}
	if p.State == Begun {
		p.backup.command = *p.command.Backup
		return nil
	}
	if topic.Compacted && r.asksFor(true) {
		return fmt.Errorf("a compacted topic cannot be tiered; leave out --set %s", tieringKey)
	}
	p.Ordinary = p.Ordinary || (!topic.Tiered && !r.asksFor(true))
	p.backup.command = seed.Backup{
		Life: source.Life, Point: source.Point.Name.PointID, Window: source.Window, Tiered: !p.Ordinary, Compacted: topic.Compacted,
	}
	return nil
}

// A candidate is a topic that has had the name, as the newest point of one life has it.
type candidate struct {
	life  recovery.Life
	topic *journal.Topic
}

// findBackup sets p.backup if the source has one, and then returns what tiering has stored of that topic.
func (p *Plan) findBackup(ctx context.Context, r Request) (catalog.Topic, error) {
	if err := segment.CheckTopicName(r.Topic); err != nil || (p.State == Begun && p.command.Backup == nil) {
		return catalog.Topic{}, err
	}
	candidates, err := p.candidates(ctx, r)
	if err != nil || len(candidates) == 0 {
		return catalog.Topic{}, err
	}
	tiered, err := catalog.Topics(ctx, p.env.Bucket, r.Topic)
	if err != nil {
		return catalog.Topic{}, err
	}
	if p.State == New && r.TopicID == "" {
		if err := checkUnambiguous(r.Topic, candidates, tiered); err != nil {
			return catalog.Topic{}, err
		}
	}
	chosen := candidates[0]
	if isUsable, err := p.isUsable(ctx, chosen, tiered); err != nil || !isUsable {
		return catalog.Topic{}, err
	}
	source, err := recovery.Open(ctx, p.env.Bucket, p.reader, chosen.life.ID, chosen.life.Point, tiered)
	if err != nil {
		return catalog.Topic{}, err
	}
	err = p.useBackup(source, chosen.topic, r)
	p.backup.newerPoint = chosen.life.Damage
	return source.Tiered(chosen.topic), err
}

// candidates returns the topics that the request may mean, those of the newest life first.
func (p *Plan) candidates(ctx context.Context, r Request) (candidates []candidate, err error) {
	lives, err := p.livesFor(ctx, r)
	if p.State == Begun {
		r.TopicID = p.command.Source.String()
	}
	for _, life := range lives {
		if life.Point == nil {
			p.remark("The backup of the life %s is not used: %v.", life.ID, life.Damage)
			continue
		}
		for i, topic := range life.Point.Topics {
			if topic.Name == r.Topic && (r.TopicID == "" || r.TopicID == topic.ID.String()) {
				candidates = append(candidates, candidate{life: life, topic: &life.Point.Topics[i]})
			}
		}
	}
	mustHaveOne := p.State == Begun || r.Life != ""
	if err == nil && candidates == nil && mustHaveOne {
		return nil, fmt.Errorf("the backup of the life %s has no such topic %s", lives[0].ID, r.Topic)
	}
	return candidates, err
}

func (p *Plan) livesFor(ctx context.Context, r Request) ([]recovery.Life, error) {
	if p.State == Begun {
		begun := p.command.Backup
		point, err := journal.FindPoint(ctx, p.env.Bucket.Backup(begun.Life), begun.Point)
		if err != nil {
			return nil, fmt.Errorf("read the restore point that this restore began with: %w; if that is gone, end the restore with --cancel", err)
		}
		return []recovery.Life{{ID: begun.Life, Point: point}}, nil
	}
	lives, err := recovery.Lives(ctx, p.env.Bucket)
	if err != nil || r.Life == "" {
		return lives, err
	}
	life, err := recovery.FindLife(lives, r.Life)
	if err != nil {
		return nil, err
	}
	return []recovery.Life{life}, nil
}

// checkUnambiguous fails if several topics have had the name, and lists them.
func checkUnambiguous(name string, candidates []candidate, tiered []catalog.Topic) error {
	listed := map[segment.UUID]bool{}
	var list strings.Builder
	for _, c := range candidates {
		if listed[c.topic.ID] {
			continue
		}
		listed[c.topic.ID] = true
		fmt.Fprintf(&list, "\n  %s  %s, in the backup of %s",
			c.topic.ID, human.Count(len(c.topic.Partitions), "partition"), human.Time(c.life.Point.Name.Time()))
		if c.topic.IsDeleted() {
			list.WriteString(", deleted " + human.Time(c.topic.Deleted))
		}
	}
	for _, t := range tiered {
		if !listed[t.ID] {
			listed[t.ID] = true
			fmt.Fprintf(&list, "\n  %s  %s, in no backup", t.ID, human.Count(t.Count(), "partition"))
		}
	}
	if len(listed) > 1 {
		return fmt.Errorf("%d topics have had the name %s; choose one with --topic-id:%s", len(listed), name, &list)
	}
	return nil
}

// isUsable reports false for a tiered topic that is better restored from its finished segments alone.
func (p *Plan) isUsable(ctx context.Context, c candidate, tiered []catalog.Topic) (bool, error) {
	i := slices.IndexFunc(tiered, func(t catalog.Topic) bool { return t.ID == c.topic.ID })
	if i < 0 || p.State == Begun {
		return true, nil
	}
	if !p.Ordinary && c.topic.Tiered && len(c.topic.Partitions) > maxDownloadedPartitions {
		p.remark("The backup is not used, as a restore takes the tails of up to %d partitions.", maxDownloadedPartitions)
		return false, nil
	}
	pointTime := c.life.Point.Name.Time()
	if time.Since(pointTime) < staleBackup {
		return true, nil
	}
	lastUpload, err := tiered[i].LastWritten(ctx, p.env.Bucket)
	isStale := lastUpload.Sub(pointTime) > staleBackup
	if isStale {
		p.remark("The backup is not used, as it ends at %s, and tiering has gone on since.", human.Time(pointTime))
	}
	return !isStale, err
}
