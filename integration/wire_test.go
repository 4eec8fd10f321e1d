package integration

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A wire is one connection, on which each request goes in exactly the version that it has, and once.
type wire struct {
	t    *testing.T
	conn net.Conn
}

func dialWire(t *testing.T, address string) *wire {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &wire{t, conn}
}

func (w *wire) ask(req kmsg.Request) kmsg.Response {
	w.t.Helper()
	check(w.t, w.conn.SetDeadline(time.Now().Add(patience)))
	_, err := w.conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1))
	check(w.t, err)
	var size uint32
	if err := binary.Read(w.conn, binary.BigEndian, &size); err != nil {
		w.t.Fatalf("%s hung up on %+v: %v", w.conn.RemoteAddr(), req, err)
	}
	frame := make([]byte, size)
	_, err = io.ReadFull(w.conn, frame)
	check(w.t, err)
	body := kbin.Reader{Src: frame[4:]}
	if req.IsFlexible() && req.Key() != int16(kmsg.ApiVersions) {
		kmsg.SkipTags(&body)
	}
	resp := req.ResponseKind()
	check(w.t, resp.ReadFrom(body.Src))
	return resp
}

// versions returns those of a request that are offered.
func (w *wire) versions(key kmsg.Key) (versions []int16) {
	for _, offer := range w.ask(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		for v := offer.MinVersion; offer.ApiKey == int16(key) && v <= offer.MaxVersion; v++ {
			versions = append(versions, v)
		}
	}
	return versions
}

// fetchAt asks for one partition, with limits that hold any batch. It does not wait.
func fetchAt(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 8<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes = 12, 8<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func (w *wire) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	w.t.Helper()
	return w.ask(req).(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

// What ListOffsets may ask for, besides a time.
const latest, earliest, maxTimestamp, earliestLocal = -1, -2, -3, -4

func (w *wire) offset(topic string, partition int32, which int64, isolation int8) kmsg.ListOffsetsResponseTopicPartition {
	w.t.Helper()
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, which
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.IsolationLevel = 7, isolation
	if which == earliestLocal {
		req.Version = 8
	}
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	return w.ask(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}
