package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

// smallLog is the size up to which a log that is new to the backup goes into the journal whole. So many small logs take few requests.
const smallLog = 4 << 20

// A led is a partition that this broker leads.
type led struct {
	id          segment.Partition
	leaderEpoch int32
	compacted   bool
	// tombstoneRetention is the topic's delete.retention.ms.
	tombstoneRetention time.Duration
}

// A localLog is the part of a log that is on its leader's disk.
type localLog struct {
	start, end int64
	epochs     []segment.Epoch
	size       int64
	// dirs are the broker's log directories.
	dirs []string
}

func (l localLog) cursorAt(offset int64) journal.Cursor {
	return journal.Cursor{Offset: offset, Epoch: segment.EpochAt(l.epochs, offset-1)}
}

// look brings the follower's partitions in line with the cluster, and tells the filler of them.
func (f *follower) look(ctx context.Context) {
	f.needsLook = false
	f.lookErr = f.adopt(ctx)
	f.looked = time.Now()
	f.filler.assign(f.partitions)
}

func (f *follower) adopt(ctx context.Context) error {
	leads, settingsErr := f.leaderships(ctx)
	if leads == nil {
		return settingsErr
	}
	maps.DeleteFunc(f.partitions, func(id segment.Partition, _ *followed) bool {
		_, stays := leads[id]
		return !stays
	})
	ids := slices.Collect(maps.Keys(leads))
	var unbegun []led
	for i, start := range f.localStarts(ctx, ids) {
		p := f.partitions[ids[i]]
		// Below the local log start, a broker with the plugin would read the bucket for us.
		if p == nil || (start.Err == nil && p.fetched.Offset < start.Offset) {
			delete(f.partitions, ids[i])
			unbegun = append(unbegun, leads[ids[i]])
			continue
		}
		p.led = leads[ids[i]]
		p.paused = false
	}
	return cmp.Or(settingsErr, f.begin(ctx, unbegun))
}

// leaderships returns the partitions to follow, or nil if the cluster does not say. It may return them with an error about one topic.
func (f *follower) leaderships(ctx context.Context) (map[segment.Partition]led, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	cluster, err := f.Broker.Admin.Describe(ctx)
	if err != nil {
		return nil, err
	}
	locks, err := f.Metadata.RecentRestoreLocks(ctx)
	if err != nil {
		return nil, err
	}
	leads := map[segment.Partition]led{}
	names := map[string]bool{}
	for name, topic := range cluster.Topics {
		for _, p := range topic.Partitions {
			if p.Leader == f.Broker.ID && isBackedUp(name, locks) {
				leads[topic.Partition(p.Partition)] = led{id: topic.Partition(p.Partition), leaderEpoch: p.LeaderEpoch}
				names[name] = true
			}
		}
	}
	settings, err := f.Broker.Admin.TopicSettings(ctx, f.Broker.ID, slices.Collect(maps.Keys(names))...)
	if err != nil {
		return nil, err
	}
	for id, l := range leads {
		topic := settings[id.Topic]
		if topic.Err != nil {
			err = fmt.Errorf("read the settings of %s: %w%s", id.Topic, topic.Err, remedyFor(topic.Err))
			delete(leads, id)
			continue
		}
		l.compacted = topic.Compacted()
		ms, _ := strconv.ParseInt(topic.Get("delete.retention.ms"), 10, 64) // If it is missing, 0 is the safe value.
		l.tombstoneRetention = time.Duration(min(ms, weekLong.Milliseconds())) * time.Millisecond
		leads[id] = l
	}
	return leads, err
}

// localStarts returns the first offset of each partition that is on this broker's disk, and is not deleted.
func (s *service) localStarts(ctx context.Context, partitions []segment.Partition) []admin.Offset {
	starts := s.offsets(ctx, s.Broker.ID, admin.LogStart, partitions)
	if place := s.Broker.Mode.LocalStart(); place != admin.LogStart {
		for i, local := range s.offsets(ctx, s.Broker.ID, place, partitions) {
			starts[i] = admin.Offset{Offset: max(starts[i].Offset, local.Offset), Err: cmp.Or(starts[i].Err, local.Err)}
		}
	}
	return starts
}

// localLogs returns, for each partition, its log or why that cannot be told now.
func (s *service) localLogs(ctx context.Context, partitions ...led) ([]localLog, []error) {
	ids := make([]segment.Partition, len(partitions))
	for i, p := range partitions {
		ids[i] = p.id
	}
	starts := s.localStarts(ctx, ids)
	ends := s.offsets(ctx, s.Broker.ID, admin.LogEnd, ids)
	dirs, dirsErr := s.logDirs(ctx)
	logs := make([]localLog, len(partitions))
	errs := make([]error, len(partitions))
	for i, p := range partitions {
		logs[i] = localLog{start: starts[i].Offset, end: ends[i].Offset, dirs: dirs}
		errs[i] = cmp.Or(dirsErr, starts[i].Err, ends[i].Err)
		if errs[i] == nil {
			errs[i] = logs[i].readFiles(p)
		}
	}
	return logs, errs
}

func (s *service) logDirs(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	settings, err := s.Broker.Admin.BrokerSettings(ctx, s.Broker.ID)
	return settings.LogDirs(), err
}

func (l *localLog) readFiles(p led) error {
	files, err := logdir.Read(l.dirs, p.id)
	if err != nil {
		return err
	}
	l.epochs = files.Epochs
	for _, s := range files.Segments {
		l.size += s.Size
	}
	// A leader writes its epoch to the checkpoint before it serves anything.
	if len(l.epochs) == 0 || l.epochs[len(l.epochs)-1].Epoch != p.leaderEpoch {
		return errOtherEpoch
	}
	return nil
}

// begin chooses where the journal takes up each of some partitions.
func (f *follower) begin(ctx context.Context, partitions []led) (err error) {
	if len(partitions) == 0 {
		return nil
	}
	covered, err := f.coveredTo(ctx)
	if err != nil {
		return err
	}
	logs, errs := f.localLogs(ctx, partitions...)
	for i, p := range partitions {
		if errs[i] != nil {
			if !isChange(errs[i]) {
				err = fmt.Errorf("%s: %w%s", p.id, errs[i], remedyFor(errs[i]))
			}
			continue
		}
		log := logs[i]
		from, isCovered := covered[journal.KeyOf(p.id)]
		continuesLog := isCovered && log.start <= from.Offset && from.Offset <= log.end &&
			(from.Offset == log.start || from == log.cursorAt(from.Offset))
		jumps := !continuesLog && log.size > smallLog
		switch {
		case jumps:
			from = log.cursorAt(log.end)
		case !continuesLog || from.Offset == log.start:
			from = log.cursorAt(log.start)
		}
		f.partitions[p.id] = &followed{led: p, fetched: from, stored: from}
		if jumps {
			f.filler.hurry(p.id, from.Offset)
		}
	}
	return err
}

// coveredTo returns where each log ends in the newest complete point, unless that is so old that the journal is far behind.
func (f *follower) coveredTo(ctx context.Context) (map[journal.Key]journal.Cursor, error) {
	newest, err := journal.NewestPoint(ctx, f.backup)
	if err != nil || time.Since(newest.Complete.Time()) > f.SegmentAge {
		return nil, err
	}
	point, err := journal.FindPoint(ctx, f.backup, newest.Complete)
	if fetch.IsDamage(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	covered := map[journal.Key]journal.Cursor{}
	for _, t := range point.Topics {
		for i, p := range t.Partitions {
			if !p.Unknown {
				covered[journal.KeyOf(t.Partition(i))] = journal.Cursor{Offset: p.Reach, Epoch: p.LastEpoch}
			}
		}
	}
	return covered, nil
}
