package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/rsm"
)

// unlimited is the topic's retention until all is in place.
var unlimited = map[string]string{"retention.ms": "-1", "retention.bytes": "-1"}

func (p *Plan) remark(format string, args ...any) {
	p.Remarks = append(p.Remarks, fmt.Sprintf(format, args...))
}

// planTopic chooses the replicas and the settings, and has the cluster check them.
func (p *Plan) planTopic(ctx context.Context, source catalog.Topic, r Request) error {
	note := &rsm.Note{Replicas: 3}
	if i := slices.IndexFunc(source.Partitions, func(p catalog.Partition) bool { return p.Note != nil && p.Note.Partitions > 0 }); i >= 0 {
		note = source.Partitions[i].Note
	} else {
		p.remark("The bucket has no note of this topic's settings, partition count or log start. Records that DeleteRecords removed may come back.")
	}
	brokers := len(p.site.Cluster.Brokers)
	if p.Replicas = cmp.Or(r.Replicas, min(int(note.Replicas), brokers)); p.Replicas < 1 || p.Replicas > brokers {
		return fmt.Errorf("cannot have %d replicas; use 1 to %d, as many as there are brokers", p.Replicas, brokers)
	} else if r.Replicas == 0 && note.Partitions > 0 && p.Replicas < int(note.Replicas) {
		p.remark("The source had %d replicas, and this cluster has room for %d.", note.Replicas, p.Replicas)
	}

	p.Settings = maps.Clone(unlimited)
	maps.Copy(p.Settings, note.Settings)
	for _, key := range []string{"remote.storage.enable", "remote.log.copy.disable", "remote.log.delete.on.disable",
		"leader.replication.throttled.replicas", "follower.replication.throttled.replicas"} {
		delete(p.Settings, key)
	}
	if policy, noted := note.Settings["cleanup.policy"]; noted && policy == "" {
		p.keepForEver()
	}
	p.keepAll("retention.ms", func(partition Partition, limit int64) bool {
		return slices.ContainsFunc(partition.parts, func(part part) bool {
			return part.source != nil && time.Now().UnixMilli()-part.maxTimestamp > limit
		})
	})
	p.keepAll("retention.bytes", func(partition Partition, limit int64) bool {
		var size int64
		for i, part := range partition.parts {
			if i > 0 && part.source != nil {
				size += part.source.Size
			}
		}
		return len(partition.parts) > 0 && size >= limit
	})
	if isr, _ := strconv.Atoi(p.Settings["min.insync.replicas"]); isr > p.Replicas {
		p.Settings["min.insync.replicas"] = strconv.Itoa(p.Replicas)
	}
	maps.Copy(p.Settings, r.Settings)
	p.Settings["cleanup.policy"] = "delete"
	if !p.site.Offload {
		p.Settings["remote.storage.enable"] = "true"
	} else if p.Settings["local.retention.ms"]+p.Settings["local.retention.bytes"] == "" {
		p.Settings["local.retention.ms"] = "-2" // the same as retention.ms, and it turns tiering on
	}
	if _, exists := p.site.Cluster.Topics[p.To]; exists {
		return nil
	}
	if err := p.site.Admin.ValidateTopic(ctx, p.To, len(p.Partitions), p.Replicas, p.Settings); err != nil {
		return fmt.Errorf("the cluster would refuse the topic %s: %w; --set changes a setting", p.To, err)
	}
	return nil
}

// keepForEver is for a source whose retention did not apply. The new topic has cleanup.policy=delete, under which it would.
func (p *Plan) keepForEver() {
	maps.Copy(p.Settings, unlimited)
	p.remark("The source's cleanup.policy is empty, so it kept its records for ever. The new topic does so by retention.ms=-1 and retention.bytes=-1.")
}

// keepAll lifts a limit that would drop restored records at once. The brokers' disks keep it.
func (p *Plan) keepAll(key string, drops func(Partition, int64) bool) {
	limit, err := strconv.ParseInt(p.Settings[key], 10, 64)
	if err != nil || limit < 0 || !slices.ContainsFunc(p.Partitions, func(partition Partition) bool { return drops(partition, limit) }) {
		return
	}
	if local := p.Settings["local."+key]; local == "" || local == "-2" {
		p.Settings["local."+key] = p.Settings[key]
	}
	p.Settings[key] = "-1"
	p.remark("The source's %s=%d would drop restored records at once, so it is not applied.", key, limit)
}

// inTurns returns the brokers so that neighbours are in different racks, as far as that goes.
func inTurns(brokers []kmsg.MetadataResponseBroker) (ids []int32) {
	turn, seen := map[int32]int{}, map[string]int{}
	rack := map[int32]string{}
	for _, b := range brokers {
		rack[b.NodeID] = *cmp.Or(b.Rack, new(""))
		ids, turn[b.NodeID] = append(ids, b.NodeID), seen[rack[b.NodeID]]
		seen[rack[b.NodeID]]++
	}
	slices.SortFunc(ids, func(a, b int32) int { return cmp.Or(cmp.Compare(turn[a], turn[b]), cmp.Compare(rack[a], rack[b])) })
	return ids
}
