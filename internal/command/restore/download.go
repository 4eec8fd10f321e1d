package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/seed"
)

// The seeds of an ordinary topic hold all its records, and those of a tiered topic with a backup hold its tail. The daemons download them.

const (
	// maxDownloadedPartitions is lower than maxPartitions, as each seed also says which records it holds.
	maxDownloadedPartitions = 4000
	// maxCommandSize leaves room in one record of the metadata topic.
	maxCommandSize = 1_000_000
)

// A Load is what a restore puts on one broker's disks, with the replicas there.
type Load struct {
	Broker int32 `json:"broker"`
	Bytes  int64 `json:"bytes"`
}

// logBytes returns the size of the planned segments' logs, which the new topic's do not exceed.
func (p Partition) logBytes() (bytes int64) {
	for _, s := range p.planned {
		if s.holdsRecords() {
			bytes += min(s.source.Size, s.endPosition)
		}
	}
	return bytes
}

// records returns what a daemon needs to find the same records as the plan has.
func (p *Plan) records(partition Partition, s seed.Seed) *seed.Records {
	r := &seed.Records{
		Bytes: partition.TailBytes, Epoch: partition.lastEpoch.Epoch, EpochStart: partition.lastEpoch.Start,
		Tail: partition.tail, Shared: p.backup.isShared(),
	}
	if p.Ordinary {
		r.Bytes += partition.logBytes()
	}
	for _, gap := range partition.Gaps {
		r.Missing += max(min(gap.Last+1, s.End)-max(gap.First, s.Start), 0)
	}
	for _, planned := range partition.planned {
		for _, open := range planned.aborts {
			r.CutOff = append(r.CutOff, journal.Part{Producer: open.Producer, First: open.First, Last: planned.Last})
		}
	}
	return r
}

// loads spreads the seeds of one or more plans over the brokers.
type loads struct {
	env     *env.Env
	brokers []int32
	// seeded is what each broker downloads, and 1 more for each seed, which spreads empty ones too.
	seeded map[int32]int64
	// all counts the replicas too. unbegun leaves out the plans of later attempts, whose own downloads take room already.
	all, unbegun map[int32]int64
}

func newLoads(e *env.Env) *loads {
	return &loads{
		env: e, brokers: orderAcrossRacks(e.Cluster.Brokers),
		seeded: map[int32]int64{}, all: map[int32]int64{}, unbegun: map[int32]int64{},
	}
}

// place gives p its seeds. A later attempt keeps the offsets, and the brokers as far as they are up.
func (l *loads) place(p *Plan) error {
	p.seeds = make([]seed.Seed, len(p.Partitions))
	for i, partition := range p.Partitions {
		p.seeds[i] = p.seedOf(partition)
		p.seeds[i].Records = p.records(partition, p.seeds[i])
	}
	spreadBySize(p.seeds, l.brokers, l.seeded)
	for _, s := range p.seeds {
		for _, broker := range chooseReplicas(l.brokers, s.Broker, p.Replicas) {
			l.all[broker] += s.Records.Bytes
			if p.State == New {
				l.unbegun[broker] += s.Records.Bytes
			}
		}
	}
	if size := len(p.downloadCommand().Encode()); size > maxCommandSize {
		return fmt.Errorf("the partitions and open transactions of %s take %s to describe, and a restore takes up to %s; choose another time with --until",
			p.Topic, human.Bytes(int64(size)), human.Bytes(maxCommandSize))
	}
	return nil
}

// spreadBySize gives each seed whose broker is not among brokers, the largest first, to the one that has the least so far.
func spreadBySize(seeds []seed.Seed, brokers []int32, load map[int32]int64) {
	var unplaced []*seed.Seed
	for i, s := range seeds {
		if slices.Contains(brokers, s.Broker) {
			load[s.Broker] += s.Records.Bytes + 1
		} else {
			unplaced = append(unplaced, &seeds[i])
		}
	}
	// No broker gets more than its share of one topic's partitions, whose new records may be many even if the old ones are few.
	share := (len(unplaced) + len(brokers) - 1) / len(brokers)
	count := map[int32]int{}
	slices.SortStableFunc(unplaced, func(a, b *seed.Seed) int { return cmp.Compare(b.Records.Bytes, a.Records.Bytes) })
	for _, s := range unplaced {
		s.Broker = slices.MinFunc(brokers, func(a, b int32) int {
			return cmp.Or(cmp.Compare(count[a]/share, count[b]/share), cmp.Compare(load[a], load[b]))
		})
		load[s.Broker] += s.Records.Bytes + 1
		count[s.Broker]++
	}
}

func (l *loads) list() (list []Load) {
	for _, broker := range slices.Sorted(slices.Values(l.brokers)) {
		list = append(list, Load{Broker: broker, Bytes: l.all[broker]})
	}
	return list
}

func (l *loads) most() (bytes int64) {
	for _, load := range l.all {
		bytes = max(bytes, load)
	}
	return bytes
}

// checkRoom fails if a broker has no room for its replicas.
func (l *loads) checkRoom(ctx context.Context) error {
	for _, broker := range slices.Sorted(slices.Values(l.brokers)) {
		bytes := l.unbegun[broker]
		if bytes == 0 {
			continue
		}
		free, err := l.env.Admin.FreeBytes(ctx, broker)
		if err != nil {
			return fmt.Errorf("ask broker %d for its free space, which needs Describe on the cluster: %w", broker, err)
		}
		if !seed.Fits(bytes, free) {
			return fmt.Errorf("the restore takes %s on broker %d, which has %s free, and a fifth of that must stay so; "+
				"make room, add brokers, or restore less with --replicas or --until",
				human.Bytes(bytes), broker, human.Bytes(free))
		}
	}
	return nil
}

func (p *Plan) downloadCommand() seed.Command {
	c := seed.Command{Version: seed.OrdinaryVersion, Source: p.TopicID, SourceTopic: p.Topic, Seeds: p.seeds}
	if p.backup != nil {
		c.Version = seed.BackupVersion
		c.Backup = &p.backup.command
	}
	return c
}

// downloadBytes returns the most that the daemons download.
func (p *Plan) downloadBytes() (total int64) {
	for _, s := range p.seeds {
		total += s.Records.Bytes
	}
	return total
}

// downloadStep is the step of a [Progress] that counts bytes.
const downloadStep = "downloading the records"

func (p *Plan) download(ctx context.Context, lock *restoreLock, progress Progress) error {
	serial := lock.command.Serial
	lock.command = p.downloadCommand()
	lock.command.Serial = serial
	total := p.downloadBytes()
	progress(downloadStep, 0, total)
	if err := lock.place(ctx, seed.Download); err != nil {
		return err
	}
	return lock.awaitReplies(ctx, func(bytes int64) { progress(downloadStep, min(bytes, total), total) })
}
