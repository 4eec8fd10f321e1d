package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/internal/seed"
)

// An ordinary topic is not tiered. Its records are on the brokers' disks, where the daemons write them before it is created.

const tieringKey = "remote.storage.enable"

// maxOrdinaryPartitions is lower than maxPartitions, as each seed also says which records it holds.
const maxOrdinaryPartitions = 4000

// A Load is what an ordinary topic puts on one broker's disks, with its replicas there.
type Load struct {
	Broker int32 `json:"broker"`
	Bytes  int64 `json:"bytes"`
}

// asksForOrdinary reads the setting as Kafka does.
func (r Request) asksForOrdinary() bool {
	return strings.EqualFold(strings.TrimSpace(r.Settings[tieringKey]), "false")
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

// ordinarySeeds returns the seeds with their records. A later attempt keeps the offsets, and the brokers as far as they are up.
func (p *Plan) ordinarySeeds() []seed.Seed {
	seeds := make([]seed.Seed, len(p.Partitions))
	for i, partition := range p.Partitions {
		seeds[i] = p.seedOf(partition)
		seeds[i].Records = partition.records(seeds[i])
	}
	spreadBySize(seeds, orderAcrossRacks(p.env.Cluster.Brokers))
	return seeds
}

// records returns what a daemon needs to find the same records as the plan has.
func (p Partition) records(s seed.Seed) *seed.Records {
	r := &seed.Records{Bytes: p.logBytes(), Epoch: p.lastEpoch.Epoch, EpochStart: p.lastEpoch.Start}
	for _, gap := range p.Gaps {
		r.Missing += max(min(gap.Last+1, s.End)-max(gap.First, s.Start), 0)
	}
	for _, planned := range p.planned {
		for _, open := range planned.aborts {
			r.CutOff = append(r.CutOff, seed.Transaction{Producer: open.Producer, First: open.First, Last: planned.Last})
		}
	}
	return r
}

// spreadBySize gives each seed whose broker is not among brokers, the largest first, to the one that has the least so far.
func spreadBySize(seeds []seed.Seed, brokers []int32) {
	load := map[int32]int64{}
	var unplaced []*seed.Seed
	for i, s := range seeds {
		if slices.Contains(brokers, s.Broker) {
			load[s.Broker] += s.Records.Bytes + 1
		} else {
			unplaced = append(unplaced, &seeds[i])
		}
	}
	slices.SortStableFunc(unplaced, func(a, b *seed.Seed) int { return cmp.Compare(b.Records.Bytes, a.Records.Bytes) })
	for _, s := range unplaced {
		s.Broker = slices.MinFunc(brokers, func(a, b int32) int { return cmp.Compare(load[a], load[b]) })
		load[s.Broker] += s.Records.Bytes + 1 // The 1 spreads empty partitions too.
	}
}

// planLoads fails if a broker has no room for its replicas. A later attempt does not ask, as its own downloads take room.
func (p *Plan) planLoads(ctx context.Context) error {
	brokers := orderAcrossRacks(p.env.Cluster.Brokers)
	bytes := map[int32]int64{}
	for _, s := range p.ordinarySeeds() {
		for _, broker := range chooseReplicas(brokers, s.Broker, p.Replicas) {
			bytes[broker] += s.Records.Bytes
		}
	}
	for _, broker := range slices.Sorted(slices.Values(brokers)) {
		p.Loads = append(p.Loads, Load{Broker: broker, Bytes: bytes[broker]})
		if p.State == Begun || bytes[broker] == 0 {
			continue
		}
		free, err := p.env.Admin.FreeBytes(ctx, broker)
		if err != nil {
			return fmt.Errorf("ask broker %d for its free space, which needs Describe on the cluster: %w", broker, err)
		}
		if !seed.Fits(bytes[broker], free) {
			return fmt.Errorf("the topic takes %s on broker %d, which has %s free, and a fifth of that must stay so; "+
				"make room, add brokers, or restore less with --replicas or --until",
				human.Bytes(bytes[broker]), broker, human.Bytes(free))
		}
	}
	return nil
}

// createOrdinary has the records downloaded, creates the topic on them, and makes sure that it holds them.
func (p *Plan) createOrdinary(ctx context.Context, lock *restoreLock, progress Progress) error {
	if _, exists := p.env.Cluster.Topics[p.To]; !exists {
		if err := p.download(ctx, lock, progress); err != nil {
			return err
		}
		progress("creating the topic", 0, 0)
		if err := lock.send(ctx, seed.Create); err != nil {
			return err
		}
		if err := p.createTopic(ctx, lock); err != nil {
			return err
		}
	}
	topic := p.env.Cluster.Topics[p.To]
	if lock.command.Target != topic.ID {
		if err := p.checkCreatedByRestore(ctx); err != nil {
			return err
		}
	}
	isConfirmed := lock.command.Step == seed.Remove && lock.command.Target == topic.ID
	if !isConfirmed {
		if err := lock.send(ctx, seed.Confirm); err != nil {
			return err
		}
		if err := retry.Do(ctx, stepTimeout, retryPause, func() error { return p.checkEnds(ctx, lock) }); err != nil {
			return err
		}
		lock.command.Target = topic.ID
	}
	return lock.send(ctx, seed.Remove)
}

// checkCreatedByRestore fails if the topic lacks the settings that a restore creates it with. A topic that
// a client has created adopts the downloads as well, but its retention may have dropped some of them.
func (p *Plan) checkCreatedByRestore(ctx context.Context) error {
	described, err := p.env.Admin.TopicSettings(ctx, admin.AnyBroker, p.To)
	if err := cmp.Or(err, described[p.To].Err); err != nil {
		return fmt.Errorf("ask for the settings of %s: %w", p.To, err)
	}
	own := described[p.To].Own()
	wanted := maps.Clone(unlimitedRetention)
	wanted[tieringKey] = "false"
	for key, value := range wanted {
		if own[key] != value {
			return fmt.Errorf("a client has created the topic %s, which may lack records; "+
				"stop that client and delete the topic to begin anew, or keep it and end the restore with --cancel", p.To)
		}
	}
	return nil
}

func (p *Plan) download(ctx context.Context, lock *restoreLock, progress Progress) error {
	lock.command = seed.Command{
		Version: seed.OrdinaryVersion, Serial: lock.command.Serial, Source: p.TopicID, SourceTopic: p.Topic, Seeds: p.ordinarySeeds(),
	}
	var total int64
	for _, s := range lock.command.Seeds {
		total += s.Records.Bytes
	}
	const step = "downloading the records"
	progress(step, 0, total)
	if err := lock.place(ctx, seed.Download); err != nil {
		return err
	}
	return lock.awaitReplies(ctx, func(bytes int64) { progress(step, min(bytes, total), total) })
}

// checkEnds fails unless each leader serves its log up to where the seed ends.
func (p *Plan) checkEnds(ctx context.Context, lock *restoreLock) error {
	_, ends, err := localOffsets(ctx, p.env, p.env.Cluster.Topics[p.To], len(lock.command.Seeds))
	if err != nil {
		return err
	}
	for i, s := range lock.command.Seeds {
		if ends[i].Offset < s.Next {
			return fmt.Errorf("%s-%d ends at offset %d, not %d; look in its broker's log for why, and delete the topic",
				p.To, i, ends[i].Offset, s.Next)
		}
	}
	return nil
}
