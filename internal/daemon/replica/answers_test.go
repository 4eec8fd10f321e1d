package replica

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// The log starts at offset 0, and the bucket has only 4 to 5 and 8 to 9.
func TestAMissingSegmentIsNeverOutOfRange(t *testing.T) {
	inRig(t, func(r *rig) {
		r.upload(fake.NewSegment(r.T, 4, 5))
		r.upload(fake.NewSegment(r.T, 8, 9))
		client := r.connect()
		for _, c := range []struct {
			version int16
			offset  int64
			want    int16
		}{{11, 2, kerr.KafkaStorageError.Code}, {11, 6, kerr.KafkaStorageError.Code}, {4, 2, kerr.NotLeaderForPartition.Code}, {11, 4, 0}} {
			if got := client.fetch(c.version, c.offset).ErrorCode; got != c.want {
				r.Errorf("%+v: got %v", c, kerr.ErrorForCode(got))
			}
		}
	})
}

func TestTheFirstVersionOfMetadataListsAllTopics(t *testing.T) {
	inRig(t, func(r *rig) {
		topics := r.connect().ask(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).(*kmsg.MetadataResponse).Topics
		if len(topics) != 1 || len(topics[0].Partitions) != 4 {
			r.Errorf("got %+v", topics)
		}
	})
}

func TestListOffsets(t *testing.T) {
	inRig(t, func(r *rig) {
		must(r.T, r.bucket.WriteDescriptor(r.Context(), fake.Partition, rsm.Descriptor{Partitions: 4, LogStart: 1}))
		r.upload(fake.NewTimedSegment(r.T, 0, 0, 100, 300, 200))
		r.upload(fake.NewTimedSegment(r.T, 3, 0, 400, 250))
		client := r.connect()
		for name, c := range map[string]struct {
			version   int16
			partition int32
			ask, want int64
			err       error
		}{
			"earliest":                    {7, 3, earliest, 1, nil},
			"latest":                      {7, 3, latest, 5, nil},
			"a time":                      {1, 3, 301, 3, nil},
			"a time of a deleted record":  {7, 3, 100, 1, nil},
			"a time after all":            {7, 3, 401, -1, nil},
			"the greatest timestamp":      {7, 3, maxTimestamp, 3, nil},
			"the same in an old version":  {6, 3, maxTimestamp, -1, kerr.UnsupportedVersion},
			"the earliest local offset":   {7, 3, -4, -1, kerr.UnsupportedVersion},
			"a partition with no records": {7, 0, earliest, 0, nil},
			"no such partition":           {7, 4, earliest, -1, kerr.UnknownTopicOrPartition},
		} {
			partitions := []kmsg.ListOffsetsRequestTopicPartition{{Partition: c.partition, Timestamp: c.ask}}
			req := &kmsg.ListOffsetsRequest{Version: c.version, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "orders", Partitions: partitions}}}
			got := client.ask(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
			if got.Offset != c.want || !errors.Is(kerr.ErrorForCode(got.ErrorCode), c.err) {
				r.Errorf("%s: got %+v, want %d and %v", name, got, c.want, c.err)
			}
		}
	})
}

// The client has read the first topic, which has the offsets 0 to 19. The second has 0 to 9.
func TestAPositionInAnEarlierTopicIsOutOfRange(t *testing.T) {
	for name, c := range map[string]struct {
		reconnects, restored bool
		offset               int64
		want                 error
	}{
		"inside the new topic":              {offset: 5, want: kerr.OffsetOutOfRange},
		"at its start":                      {offset: 0},
		"inside it, on a new connection":    {reconnects: true, offset: 5},
		"past its end, on a new connection": {reconnects: true, offset: 15, want: kerr.OffsetOutOfRange},
		"inside a restored topic":           {restored: true, offset: 5},
		"past the end of a restored topic":  {restored: true, offset: 15},
	} {
		inRig(t, func(r *rig) {
			r.upload(fake.NewSegment(r.T, 0, 19))
			client := r.connect()
			if got := client.fetch(11, 25); got.ErrorCode != 0 {
				r.Errorf("past the end of the only topic of its name: %v", kerr.ErrorForCode(got.ErrorCode))
			}

			time.Sleep(10 * time.Second)
			second := fake.NewSegment(r.T, 0, 9)
			second.ID.Partition.TopicID = segment.UUID{1}
			if c.restored {
				second.BrokerID = -1
			}
			must(r.T, r.bucket.WriteDescriptor(r.Context(), second.ID.Partition, rsm.Descriptor{Partitions: 4}))
			r.upload(second)
			time.Sleep(10 * time.Second)
			if c.reconnects {
				client = r.connect()
			}
			got := client.fetch(11, c.offset)
			if err := kerr.ErrorForCode(got.ErrorCode); !errors.Is(err, c.want) || (err == nil && got.HighWatermark != 10) {
				r.Errorf("%s: got %v and the high watermark %d, want %v", name, err, got.HighWatermark, c.want)
			}
		})
	}
}

func TestATopicMayBeNamedLikeAnInternalOne(t *testing.T) {
	inRig(t, func(r *rig) {
		s := fake.NewSegment(r.T, 0, 0)
		s.ID.Partition = segment.Partition{TopicID: segment.UUID{7}, Topic: "__audit"}
		r.upload(s)
		partitions := []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}
		req := &kmsg.FetchRequest{Version: 11, ReplicaID: -1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{{Topic: "__audit", Partitions: partitions}}}
		got := r.connect().ask(req).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		if !bytes.Equal(got.RecordBatches, s.Log) {
			r.Errorf("got %v, and %d bytes", kerr.ErrorForCode(got.ErrorCode), len(got.RecordBatches))
		}
	})
}
