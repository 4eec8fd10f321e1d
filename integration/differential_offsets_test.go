package integration

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type offsetAnswer = kmsg.ListOffsetsResponseTopicPartition

// someTime is mostly that of a record, or next to it.
func (s *subject) someTime(p int32) int64 {
	near := s.logs[p].between(s.someOffset(p), math.MaxInt64)
	if len(near) == 0 || len(near[0].records) == 0 || s.random.IntN(3) == 0 {
		const unknown = -9
		return oneOf[int64](s.random, latest, earliest, earliest, maxTimestamp, maxTimestamp, maxTimestamp, unknown, 0, 1, 9_223_372_036_855, math.MaxInt64)
	}
	return max(oneOf(s.random, near[0].records...).Timestamp+oneOf[int64](s.random, -1, 0, 0, 1), 0)
}

func (s *subject) randomListOffsets(version int16, partitions []int32) (kmsg.Request, func() error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.TimeoutMillis = version, 30_000
	if version >= 2 {
		req.IsolationLevel = oneOf[int8](s.random, 0, 1)
	}
	same := *req
	req.Topics, same.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: s.twin}}, []kmsg.ListOffsetsRequestTopic{{Topic: s.topic}}
	for _, index := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp, p.CurrentLeaderEpoch = index, s.someTime(index), s.someLeaderEpoch(index)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
		p.Timestamp = s.tieredTime(index, p.Timestamp)
		same.Topics[0].Partitions = append(same.Topics[0].Partitions, p)
	}
	return req, func() error {
		twin := s.direct[s.leader].ask(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions
		reply := s.wires[partitions[0]].ask(&same).(*kmsg.ListOffsetsResponse).Topics[0].Partitions
		for _, p := range req.Topics[0].Partitions {
			isAsked := func(a offsetAnswer) bool { return a.Partition == p.Partition }
			got := reply[slices.IndexFunc(reply, isAsked)]
			if notYet(got.ErrorCode) {
				return fmt.Errorf("%w: %+v", errNotYet, got)
			}
			if allowed := s.allowedOffsets(req, p, twin[slices.IndexFunc(twin, isAsked)], got); !slices.ContainsFunc(allowed, func(a offsetAnswer) bool { return reflect.DeepEqual(a, got) }) {
				return fmt.Errorf("got %+v\nwant one of %+v", got, allowed)
			}
		}
		return nil
	}
}

// allowedOffsets returns the twin's answer as the subject would give it, and any other that is intended.
func (s *subject) allowedOffsets(req *kmsg.ListOffsetsRequest, p kmsg.ListOffsetsRequestTopicPartition, twin, got offsetAnswer) []offsetAnswer {
	l, allowed := s.logs[p.Partition], []offsetAnswer{twin}
	switch {
	case twin.ErrorCode != 0:
		return allowed
	case p.Timestamp == latest && s.onlyStored():
		allowed[0].Offset, allowed[0].LeaderEpoch = s.ends[p.Partition], -1
	case p.Timestamp == earliest && s.kind == replicaKind && l.start == s.ends[p.Partition]: // It has no record that could tell the epoch.
		allowed[0].LeaderEpoch = got.LeaderEpoch
	case p.Timestamp == earliest && len(l.written) > 0 && l.written[0].FirstOffset > l.start:
		// Intended: a replica that has copied a compacted log does not know the epoch before its first record, and either's may have answered.
		allowed = []offsetAnswer{twin, twin}
		allowed[0].LeaderEpoch, allowed[1].LeaderEpoch = -1, 0
	case p.Timestamp == latest || p.Timestamp == earliest:
	default:
		allowed = s.allowedMatches(req, p, twin, got)
	}
	for i, a := range allowed {
		allowed[i].Timestamp = s.tieredTime(p.Partition, a.Timestamp)
		if s.kind == restoredKind && a.Offset >= 0 {
			allowed[i].LeaderEpoch = 0
		}
		if req.Version < 4 {
			allowed[i].LeaderEpoch = -1
		}
	}
	return allowed
}

func (s *subject) allowedMatches(req *kmsg.ListOffsetsRequest, p kmsg.ListOffsetsRequestTopicPartition, twin, got offsetAnswer) []offsetAnswer {
	l, end, onDisk := s.logs[p.Partition], s.ends[p.Partition], s.onDisk[p.Partition]
	none := s.search(p, 0, 0)
	visible := func(a offsetAnswer) offsetAnswer {
		if req.IsolationLevel == 1 && a.Offset >= l.stable {
			return none
		}
		return a
	}
	exact, local := visible(s.search(p, 0, end)), visible(s.search(p, onDisk, end))
	var allowed []offsetAnswer
	if twin.Offset < end && !l.erased[twin.Offset] {
		allowed = append(allowed, twin)
	}
	// Intended: a broker searches one segment, and may find nothing there, or a deleted record. tierd then names the right one.
	mayMiss := s.kafkaMayMiss(p)
	if mayMiss || s.onlyStored() || l.erased[twin.Offset] {
		allowed = append(allowed, exact)
	}
	// Intended: Kafka's own search is still at work on the broker's disk, and in plugin mode in the bucket too.
	brokerSearches := s.byPlugin || (s.kind == gatewayKind && (s.search(p, 0, end).Offset >= onDisk || p.Timestamp == maxTimestamp))
	if mayMiss && brokerSearches {
		allowed = append(allowed, none, local)
	}
	// It names a deleted record by time too, if a DeleteRecords came just before it began to tier the topic.
	namesDeleted := got.Offset < l.start && (p.Timestamp == maxTimestamp || s.byPlugin)
	namesUndated := got.Timestamp < 0 && p.Timestamp == maxTimestamp
	if mayMiss && brokerSearches && (namesDeleted || namesUndated) {
		allowed = append(allowed, got)
	}
	// Intended: in plugin mode Kafka looks for the greatest timestamp only on the broker's disk.
	if s.byPlugin && p.Timestamp == maxTimestamp {
		allowed = append(allowed, local)
	}
	return allowed
}

// kafkaMayMiss reports whether a segment may seem to have a match that it has not: by a deleted record, or because it has no timestamps.
func (s *subject) kafkaMayMiss(p kmsg.ListOffsetsRequestTopicPartition) bool {
	least := p.Timestamp
	if p.Timestamp == maxTimestamp {
		least = s.search(p, 0, math.MaxInt64).Timestamp
	}
	for offset, timestamp := range s.written[p.Partition] {
		if offset < s.logs[p.Partition].start && timestamp >= least {
			return true
		}
	}
	return strings.Contains(s.dating, "missing")
}

// search looks at each record of the twin from one offset up to another.
func (s *subject) search(p kmsg.ListOffsetsRequestTopicPartition, from, end int64) offsetAnswer {
	found := kmsg.NewListOffsetsResponseTopicPartition()
	found.Partition = p.Partition
	for _, b := range s.logs[p.Partition].between(from, end) {
		for _, r := range b.records {
			matches := found.Offset < 0 && r.Timestamp >= p.Timestamp
			if p.Timestamp == maxTimestamp {
				matches = r.Timestamp > found.Timestamp
			}
			if matches && r.Offset < end {
				found.Offset, found.Timestamp, found.LeaderEpoch = r.Offset, r.Timestamp, b.LeaderEpoch
			}
		}
	}
	return found
}

func (s *subject) randomEpochs(version int16, partitions []int32) (kmsg.Request, func() error) {
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.Version, req.ReplicaID = version, -1
	topic := kmsg.OffsetForLeaderEpochRequestTopic{Topic: s.twin}
	for _, index := range partitions {
		epoch := s.random.Int32N(s.logs[index].epoch+3) - 1
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: index, LeaderEpoch: epoch, CurrentLeaderEpoch: s.someLeaderEpoch(index)})
	}
	req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{topic}
	return req, func() error {
		same := *req
		same.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: s.topic, Partitions: topic.Partitions}}
		want := s.direct[s.leader].ask(req).(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions
		got := s.wires[partitions[0]].ask(&same).(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions
		for i, p := range topic.Partitions {
			if s.kind == restoredKind { // Intended: it has the one epoch 0.
				want[i].LeaderEpoch, want[i].EndOffset = -1, -1
			}
			if s.kind == restoredKind && p.LeaderEpoch == 0 {
				want[i].LeaderEpoch, want[i].EndOffset = 0, s.ends[p.Partition]
			}
			if notYet(got[i].ErrorCode) {
				return fmt.Errorf("%w: %+v", errNotYet, got)
			}
		}
		if !reflect.DeepEqual(got, want) {
			return fmt.Errorf("got %+v\nwant %+v", got, want)
		}
		return nil
	}
}
