package sizing

import (
	"context"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

const (
	shards = 8
	// recordsPerPage is about what one fetch of the real topic returns.
	recordsPerPage = 40_000

	// These are from docs/formats.md.
	claimKind, startKind, finishKind = 1, 3, 4
	recordVersion, pluginMode        = 1, 1
)

// A metadataLog is the metadata topic. Each shard begins with the cluster's past, which is made up as it is read,
// so that it takes no memory. What daemons append follows in a [fake.Log], whose shards are all led by ourBroker.
type metadataLog struct {
	*fake.Log
	cluster     *cluster
	segmentSize int64
	byShard     [shards][]*partition
}

func newMetadataLog(c *cluster, segmentSize int64) *metadataLog {
	l := &metadataLog{Log: fake.NewClusterLog(clusterID, shards), cluster: c, segmentSize: segmentSize}
	for _, p := range c.partitions {
		shard := crc32.ChecksumIEEE(kbin.AppendInt32(p.id.TopicID[:], p.id.Index)) % shards
		l.byShard[shard] = append(l.byShard[shard], p)
	}
	return l
}

// pastEnd returns the offset after a shard's past: a claim for each partition, and a start and a finish for each segment.
func (l *metadataLog) pastEnd(shard int32) int64 {
	return int64(len(l.byShard[shard])) * (1 + 2*l.cluster.segments)
}

// pastRecord lets the partitions take turns, as they do in a real cluster.
func (l *metadataLog) pastRecord(shard int32, offset int64) rlmm.Record {
	partitions := l.byShard[shard]
	count := int64(len(partitions))
	if offset < count {
		return claimRecord(l.cluster.segmentAt(partitions[offset], 0))
	}
	serial, step := (offset-count)/2, (offset-count)%2
	m := l.cluster.segmentAt(partitions[serial%count], serial/count)
	m.Size = l.segmentSize
	if step == 0 {
		return startRecord(m)
	}
	return finishRecord(m)
}

// newRecord returns what all kinds of record begin with.
func newRecord(kind byte, m segment.Metadata) rlmm.Record {
	const room = 100
	key := append(make([]byte, 0, room), kind)
	key = kbin.AppendUuid(key, m.ID.Partition.TopicID)
	key = kbin.AppendInt32(key, m.ID.Partition.Index)
	value := append(make([]byte, 0, room), recordVersion)
	value = kbin.AppendInt32(value, m.BrokerID)
	value = kbin.AppendInt64(value, m.EventTime)
	return rlmm.Record{Key: key, Value: value}
}

func claimRecord(m segment.Metadata) rlmm.Record {
	const shardStart = 0
	r := newRecord(claimKind, m)
	r.Value = kbin.AppendString(r.Value, m.ID.Partition.Topic)
	r.Value = kbin.AppendInt8(r.Value, pluginMode)
	r.Value = kbin.AppendInt64(r.Value, shardStart)
	return r
}

func startRecord(m segment.Metadata) rlmm.Record {
	r := newRecord(startKind, m)
	r.Key = kbin.AppendUuid(r.Key, m.ID.UUID)
	v := kbin.AppendString(r.Value, m.ID.Partition.Topic)
	v = kbin.AppendInt64(v, m.StartOffset)
	v = kbin.AppendInt64(v, m.EndOffset)
	v = kbin.AppendInt64(v, m.MaxTimestamp)
	v = kbin.AppendInt32(v, int32(m.Size))
	v = kbin.AppendBool(v, m.TxnIndexEmpty)
	v = kbin.AppendArrayLen(v, len(m.Epochs))
	for _, epoch := range m.Epochs {
		v = kbin.AppendInt32(v, epoch.Epoch)
		v = kbin.AppendInt64(v, epoch.Start)
	}
	r.Value = kbin.AppendNullableBytes(v, nil)
	return r
}

func finishRecord(m segment.Metadata) rlmm.Record {
	r := newRecord(finishKind, m)
	r.Key = kbin.AppendUuid(r.Key, m.ID.UUID)
	r.Value = kbin.AppendNullableBytes(r.Value, nil)
	return r
}

func (l *metadataLog) End(ctx context.Context, shard int32) (int64, error) {
	end, err := l.Log.End(ctx, shard)
	return l.pastEnd(shard) + end, err
}

func (l *metadataLog) Append(ctx context.Context, topic segment.UUID, shard int32, records []rlmm.Record) (int64, error) {
	end, err := l.Log.Append(ctx, topic, shard, records)
	return l.pastEnd(shard) + end, err
}

func (l *metadataLog) Read(ctx context.Context, topic segment.UUID, shard int32, from rlmm.Cursor) (rlmm.Page, error) {
	pastEnd := l.pastEnd(shard)
	if from.Offset >= pastEnd {
		from.Offset -= pastEnd
		page, err := l.Log.Read(ctx, topic, shard, from)
		page.Next.Offset += pastEnd
		return page, err
	}
	end := min(from.Offset+recordsPerPage, pastEnd)
	page := rlmm.Page{Records: make([]rlmm.Record, 0, end-from.Offset), Next: rlmm.Cursor{Offset: end}}
	for offset := from.Offset; offset < end; offset++ {
		page.Records = append(page.Records, l.pastRecord(shard, offset))
	}
	return page, nil
}

// noTopic stands for the topic of Kafka's own metadata manager, which never ran.
type noTopic struct{ rlmm.Log }

func (noTopic) Describe(context.Context) (rlmm.Shape, error) { return rlmm.Shape{}, rlmm.ErrNoTopic }
