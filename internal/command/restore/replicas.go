package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/retry"
)

// slowestReplication is the least speed, in bytes a second, at which a broker is expected to copy downloaded records.
const slowestReplication = 5 << 20

// syncTimeout returns how long the added replicas may take to come into sync.
func (p *Plan) syncTimeout() time.Duration {
	return 10*stepTimeout + time.Duration(p.syncBytes/slowestReplication)*time.Second
}

// addReplicas brings each restored partition up to the planned number of replicas, and waits until they are in sync.
// They need no seeds, as a follower starts where its leader's disk does.
func (p *Plan) addReplicas(ctx context.Context, lock *restoreLock) error {
	reachErr := p.env.Reach(ctx)
	checkErr := lock.checkTopic(ctx)
	if err := cmp.Or(reachErr, checkErr); err != nil {
		return err
	}
	brokers := orderAcrossRacks(p.env.Cluster.Brokers)
	needsMove := func(partition kmsg.MetadataResponseTopicPartition) bool {
		return len(partition.Replicas) < p.Replicas && p.Replicas <= len(brokers)
	}
	moves := map[int32][]int32{}
	for _, partition := range p.seededPartitions(lock) {
		if needsMove(partition) {
			moves[partition.Partition] = chooseReplicas(brokers, partition.Leader, p.Replicas)
		}
	}
	if len(moves) > 0 {
		if err := p.env.Admin.Reassign(ctx, p.To, moves); err != nil {
			return fmt.Errorf("add the replicas of %s: %w", p.To, err)
		}
	}
	// A move that was already under way may end with fewer replicas than it had meanwhile. Then all this is done again.
	var hasShrunk bool
	err := retry.Do(ctx, p.syncTimeout(), retryPause, func() error {
		err := p.env.Reach(ctx)
		for _, partition := range p.seededPartitions(lock) {
			_, isMoved := moves[partition.Partition]
			if !isMoved && needsMove(partition) {
				hasShrunk = true
				return nil
			}
			if len(partition.ISR) < p.Replicas {
				err = fmt.Errorf("%s-%d has only the replicas %v in sync; check the other brokers", p.To, partition.Partition, partition.ISR)
			}
		}
		return err
	})
	if hasShrunk {
		return p.addReplicas(ctx, lock)
	}
	return err
}

// seededPartitions returns the new topic's partitions as the cluster last described them, without any that were added since.
func (p *Plan) seededPartitions(lock *restoreLock) []kmsg.MetadataResponseTopicPartition {
	all := p.env.Cluster.Topics[p.To].Partitions
	return all[:min(len(all), len(lock.command.Seeds))]
}

// chooseReplicas returns count brokers: the leader, and those that follow it in brokers. With no such leader, it begins at the first.
func chooseReplicas(brokers []int32, leader int32, count int) []int32 {
	first := max(0, slices.Index(brokers, leader))
	return slices.Concat(brokers[first:], brokers[:first])[:count]
}

// orderAcrossRacks returns the first broker of each rack, then the second of each, and so on.
// So neighbours are in different racks, as far as that goes.
func orderAcrossRacks(brokers []kmsg.MetadataResponseBroker) []int32 {
	var ids []int32
	rackOf := map[int32]string{}
	placeInRack := map[int32]int{}
	rackSize := map[string]int{}
	for _, b := range brokers {
		var rack string
		if b.Rack != nil {
			rack = *b.Rack
		}
		ids = append(ids, b.NodeID)
		rackOf[b.NodeID] = rack
		placeInRack[b.NodeID] = rackSize[rack]
		rackSize[rack]++
	}
	slices.SortFunc(ids, func(a, b int32) int {
		return cmp.Or(cmp.Compare(placeInRack[a], placeInRack[b]), cmp.Compare(rackOf[a], rackOf[b]))
	})
	return ids
}
