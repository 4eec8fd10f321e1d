package tiering

import (
	"context"
	"fmt"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// In offload mode the broker's log start is only where tierd has trimmed it to. The metadata has the real one.
type offloadMode struct{}

// sameAsRetention is the value by which local.retention.ms follows retention.ms.
const sameAsRetention = "-2"

func (offloadMode) Tiers(topic admin.Settings) bool {
	offloaded, _ := topic.Offloaded() // Package rlm logs why a topic cannot be.
	return offloaded
}

func (offloadMode) TurnOn(settings map[string]string) {
	if settings["local.retention.ms"] == "" && settings["local.retention.bytes"] == "" {
		settings["local.retention.ms"] = sameAsRetention
	}
}

func (offloadMode) TurnOff(settings map[string]string) {
	settings[enableKey] = "false"
	settings[admin.CopyDisableKey] = "true"
}

func (offloadMode) Wrote(d rsm.Descriptor) bool { return !Plugin.Wrote(d) }

func (offloadMode) LocalStart() admin.Place { return admin.LogStart }

func (offloadMode) LogStart(_ context.Context, _ admin.Client, _ segment.Partition, recorded int64) (int64, error) {
	return recorded, nil
}

func (m offloadMode) FirstKept(topic admin.Settings, brokerStart int64, recorded rlmm.Summary) (int64, bool) {
	if topic.Compacted() { // Its stored records are not served.
		return brokerStart, true
	}
	isKnown := recorded.Served || brokerStart == 0 || (!m.Tiers(topic) && recorded.Segments == 0)
	return max(firstOffset(brokerStart, recorded), recorded.LogStart), isKnown
}

// firstOffset returns the first offset that is on the leader's disk, or is stored and not deleted.
func firstOffset(brokerStart int64, recorded rlmm.Summary) int64 {
	if recorded.Segments == 0 {
		return brokerStart
	}
	return min(brokerStart, max(recorded.Offsets.First, recorded.LogStart))
}

// SetLogStart has nothing to tell the leader, whose log begins with its disk.
func (offloadMode) SetLogStart(context.Context, admin.Client, segment.Partition, int64, func() error) error {
	return nil
}

// StoredOnly takes the log start from the partition's descriptor.
func (offloadMode) StoredOnly(ctx context.Context, client admin.Client, bucket *rsm.Bucket, p segment.Partition) (segment.Range, error) {
	start := askLeader(ctx, client, p, admin.LogStart)
	if start.Err != nil {
		return segment.Range{}, fmt.Errorf("ask the leader of %s where its log starts: %w", p, start.Err)
	}
	if start.Offset == 0 {
		return segment.Range{First: 0, Last: -1}, nil
	}
	trimmed := segment.Range{First: -1, Last: start.Offset - 1}
	descriptor, err := bucket.ReadDescriptor(ctx, p)
	if descriptor != nil {
		trimmed.First = descriptor.LogStart
	}
	return trimmed, err
}

// servesUntiered is true for a topic that was tiered before: it keeps its history, under its retention.
func (offloadMode) servesUntiered(ctx context.Context, metadata Metadata, p segment.Partition) bool {
	known, _ := metadata.Knows(ctx, p) // With no metadata topic, it has no history.
	return known
}

// complete also asks for the share groups, as they read only from the broker's disk, and so hold trims back.
func (offloadMode) complete(ctx context.Context, client admin.Client, partitions []*Partition) {
	if len(partitions) == 0 {
		return
	}
	groups, err := client.ShareGroups(ctx)
	for _, p := range partitions {
		p.RecordedEpochs = p.History.EpochStarts
		p.Compacted = p.Settings.Compacted()
		p.ShareGroup = groups[p.ID]
		p.ShareGroupsError = err
		p.LogStart = max(p.Summary.LogStart, 0)
		p.FirstOffset = firstOffset(p.Start, p.Summary)
	}
}

// checkServed has nothing to check, as the broker never looks a stored segment up.
func (offloadMode) checkServed(context.Context, Broker, Metadata, *Partition) error { return nil }
