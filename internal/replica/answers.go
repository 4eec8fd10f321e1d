package replica

import (
	"context"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/gateway"
	"github.com/tierd/tierd/segment"
)

const (
	readOnly = "this is a read-only tierd replica; write to the cluster itself"
	noGroups = "a tierd replica has no consumer groups or transactions; assign the partitions, and keep the offsets yourself"

	readCommitted = 1
	latest        = -1
	// maxWait bounds a fetch's wait at the end of the log, and so how late it sees a new segment.
	maxWait = 2 * time.Second
)

func (s *standIn) answer(ctx context.Context, request kmsg.Request, response kmsg.Response) error {
	ctx, cancel := context.WithTimeout(ctx, s.ReadTimeout)
	defer cancel()
	switch resp := response.(type) {
	case *kmsg.MetadataResponse:
		return s.metadata(ctx, request.(*kmsg.MetadataRequest), resp)
	case *kmsg.FetchResponse:
		s.fetch(ctx, request.(*kmsg.FetchRequest), resp)
	case *kmsg.ListOffsetsResponse:
		s.listOffsets(ctx, request.(*kmsg.ListOffsetsRequest), resp)
	case *kmsg.FindCoordinatorResponse: // with a code at which clients give up
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID = kerr.GroupAuthorizationFailed.Code, new(noGroups), -1
		if request.(*kmsg.FindCoordinatorRequest).CoordinatorType != 0 {
			resp.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		}
	case *kmsg.InitProducerIDResponse: // so that a producer gets as far as the refusal, which can say why
		resp.ProducerID = 0
	case *kmsg.ProduceResponse:
		for _, t := range request.(*kmsg.ProduceRequest).Topics {
			topic := kmsg.ProduceResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				answer := kmsg.NewProduceResponseTopicPartition()
				answer.Partition, answer.ErrorCode, answer.ErrorMessage = p.Partition, kerr.PolicyViolation.Code, new(readOnly)
				topic.Partitions = append(topic.Partitions, answer)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return nil
}

// code returns one by which the client tries again, unless its topic is surely unknown.
func (s *standIn) code(err error) int16 {
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return kerr.UnknownTopicOrPartition.Code
	}
	if !errors.Is(err, errLoading) {
		s.Report("listing the bucket", err)
	}
	if err != nil {
		return kerr.LeaderNotAvailable.Code
	}
	return 0
}

// metadata fails if it is asked for all topics and is unsure: a list has no place for an error.
func (s *standIn) metadata(ctx context.Context, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) error {
	resp.ClusterID, resp.ControllerID = new("tierd-replica"), 0
	for i, peer := range s.Peers {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(i), Host: peer.Host, Port: peer.Port})
	}
	topics, err := s.books.topics.get(ctx, s.books)
	var names []string
	for _, t := range req.Topics {
		if t.Topic != nil {
			names = append(names, *t.Topic)
		}
	}
	code := s.code(err)
	if req.Topics == nil && err != nil {
		return errHangUp
	} else if req.Topics == nil {
		names = slices.Collect(maps.Keys(*topics))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		topic := kmsg.NewMetadataResponseTopic()
		var count int32
		if topic.Topic, topic.ErrorCode = &name, code; err == nil {
			if count = (*topics)[name].count; count == 0 {
				topic.ErrorCode = kerr.UnknownTopicOrPartition.Code
			}
		}
		for i := range count {
			leader := []int32{int32((crc32.ChecksumIEEE([]byte(name))>>1 + uint32(i)) % uint32(len(s.Peers)))}
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: i, Leader: leader[0], LeaderEpoch: -1, Replicas: leader, ISR: leader})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return nil
}

type bounds struct {
	gateway.Bounds
	code int16
}

// end is where a reader stops for now.
func (b bounds) end(isolation int8) int64 {
	if isolation == readCommitted {
		return b.Stable
	}
	return b.End
}

// boundsOf begins the loads of all before it waits for any.
func (s *standIn) boundsOf(ctx context.Context, partitions []segment.Partition) map[segment.Partition]bounds {
	now, cancel := context.WithCancel(ctx)
	cancel()
	all := map[segment.Partition]bounds{}
	for _, wait := range []context.Context{now, ctx} {
		for _, key := range partitions {
			var b bounds
			p, _, err := s.books.Resolve(ctx, key)
			if err == nil {
				b.Bounds, err = s.books.Bounds(wait, p)
			}
			// Java's consumer takes LEADER_NOT_AVAILABLE in a fetch for a fatal error.
			if b.code = s.code(err); b.code == kerr.LeaderNotAvailable.Code {
				b.code = kerr.KafkaStorageError.Code
			}
			all[key] = b
		}
	}
	return all
}

// fetch says "out of range" for all but the end, and the gateway fills that in.
func (s *standIn) fetch(ctx context.Context, req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	var asked []segment.Partition
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked = append(asked, segment.Partition{Topic: t.Topic, Index: p.Partition})
		}
	}
	all, wait := s.boundsOf(ctx, asked), min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxWait)
	for _, t := range req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			b, answer := all[segment.Partition{Topic: t.Topic, Index: p.Partition}], kmsg.NewFetchResponseTopicPartition()
			answer.Partition, answer.ErrorCode, answer.RecordBatches = p.Partition, b.code, []byte{}
			answer.HighWatermark, answer.LastStableOffset = b.End, b.Stable
			// Past the end is not out of range: the cluster, or another replica, may be ahead of this one.
			if b.code == 0 && p.FetchOffset < b.end(req.IsolationLevel) {
				answer.ErrorCode, wait = kerr.OffsetOutOfRange.Code, 0
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
}

// listOffsets knows only the end. The gateway corrects the rest.
func (s *standIn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	var asked []segment.Partition
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked = append(asked, segment.Partition{Topic: t.Topic, Index: p.Partition})
		}
	}
	all := s.boundsOf(ctx, asked)
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			b, answer := all[segment.Partition{Topic: t.Topic, Index: p.Partition}], kmsg.NewListOffsetsResponseTopicPartition()
			const earliest = -2
			switch answer.Partition, answer.ErrorCode = p.Partition, b.code; p.Timestamp {
			case latest:
				answer.Offset = b.end(req.IsolationLevel)
			case earliest:
				answer.Offset = b.End
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}
