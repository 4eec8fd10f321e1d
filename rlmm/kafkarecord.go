package rlmm

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// A record of Kafka's own metadata manager is a frame version, a type and a
// version, and then its fields in Kafka's flexible encoding.
const (
	kafkaFrame = 1

	kafkaSegment         = 0
	kafkaUpdate          = 1
	kafkaPartitionDelete = 2 // no broker writes it
)

// decodeKafka returns a segment, or the fields of an update to one.
func decodeKafka(value []byte) (kind uint32, m segment.Metadata, err error) {
	r := &kbin.Reader{Src: value}
	frame, kind, version := r.Uvarint(), r.Uvarint(), r.Uvarint()
	if frame != kafkaFrame || version != 0 || kind > kafkaPartitionDelete {
		return kind, m, fmt.Errorf("its type, %d, or its version, %d, is unknown", kind, version)
	}
	if kind == kafkaPartitionDelete {
		return kind, m, nil
	}
	m.ID.Partition = segment.Partition{Topic: r.CompactString(), TopicID: r.Uuid(), Index: r.Int32()}
	kmsg.SkipTags(r)
	m.ID.UUID = r.Uuid()
	kmsg.SkipTags(r)
	if kind == kafkaUpdate {
		m.BrokerID, m.EventTime = r.Int32(), r.Int64()
	} else {
		m.StartOffset, m.EndOffset, m.BrokerID, m.MaxTimestamp, m.EventTime = r.Int64(), r.Int64(), r.Int32(), r.Int64(), r.Int64()
		for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
			m.Epochs = append(m.Epochs, segment.Epoch{Epoch: r.Int32(), Start: r.Int64()})
			kmsg.SkipTags(r)
		}
		m.Size = int64(r.Int32())
	}
	m.Custom, m.State = bytes.Clone(r.CompactNullableBytes()), segment.State(r.Int8())
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag, data := r.Uvarint(), r.Span(int(r.Uvarint()))
		m.TxnIndexEmpty = m.TxnIndexEmpty || kind == kafkaSegment && tag == 0 && bytes.Equal(data, []byte{1})
	}
	switch {
	case !r.Ok() || len(r.Src) > 0 || m.State > segment.DeleteFinished:
		return kind, m, errMalformed
	case kind == kafkaSegment:
		return kind, m, m.Validate()
	}
	return kind, m, nil
}

// applyKafka drops what Kafka drops: updates of unknown segments, and steps out of turn.
func (s *shard) applyKafka(r Record) {
	if r.Value == nil {
		return
	}
	kind, m, err := decodeKafka(r.Value)
	if err != nil {
		s.unreadable[""] = fmt.Errorf("a record in partition %d of %s cannot be read: %w; go back to Kafka's metadata manager", s.number, PredecessorName, err)
		return
	}
	p := s.partitions[keyOf(m.ID.Partition)]
	switch {
	case kind == kafkaSegment:
		s.applyEvent(event{kind: startKind, meta: m})
	case kind != kafkaUpdate || p == nil || p.entries[m.ID.UUID] == nil || m.State == segment.CopyStarted:
	case m.State != segment.DeleteFinished:
		s.applyEvent(event{kind: kindOf(m.State), meta: m})
	case p.entries[m.ID.UUID].state() == segment.DeleteStarted:
		for _, e := range p.tombstones(p.entries[m.ID.UUID]) {
			s.applyEvent(e)
		}
	}
}

// kafkaShard is the partition of its topic in which Kafka keeps the records of p.
func kafkaShard(p segment.Partition, shards int) int {
	id := kbin.Reader{Src: p.TopicID[:]}
	fold := func(half int64) int32 { return int32(half>>32) ^ int32(half) }
	high, low := fold(id.Int64()), fold(id.Int64())
	hash := ((31+low)*31+high)*31 + p.Index
	return kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: kbin.AppendInt32(nil, hash)}, shards)
}
