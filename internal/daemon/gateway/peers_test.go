package gateway

import (
	"encoding/binary"
	"io"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// A sessionBroker answers fetches by the rules of Kafka's fetch sessions. Each partition has the offsets from 20 up to end.
type sessionBroker struct {
	end       int64
	batchSize int

	mu       sync.Mutex
	lastID   int32
	sessions map[int32]*brokerSession
}

type brokerSession struct {
	epoch int32
	order []int32
	asked map[int32]kmsg.FetchRequestTopicPartition
	// told holds the partitions whose offsets the client has been told.
	told map[int32]bool
}

func (b *sessionBroker) evictAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.sessions)
}

func (b *sessionBroker) serve(conn net.Conn) {
	for {
		var size uint32
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		h, _ := parseHeader(frame)
		reply := []byte{0, 0, 0, 0, 0, 0, 0, 7}
		if req, isFetch := h.request.(*kmsg.FetchRequest); isFetch && req.ReadFrom(frame[h.size:]) == nil {
			if req.IsFlexible() {
				reply = append(reply, 0)
			}
			reply = b.answer(req).AppendTo(reply)
		}
		if _, err := conn.Write(setFrameSize(reply)); err != nil {
			return
		}
	}
}

// sessionOf opens, closes or continues the session of req. It returns nil, and sets the error of resp, if it cannot.
func (b *sessionBroker) sessionOf(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) *brokerSession {
	s := b.sessions[req.SessionID]
	switch {
	case req.SessionEpoch <= 0:
		delete(b.sessions, req.SessionID)
		s = &brokerSession{asked: map[int32]kmsg.FetchRequestTopicPartition{}, told: map[int32]bool{}}
		if req.SessionEpoch == 0 {
			b.lastID++
			b.sessions[b.lastID] = s
			resp.SessionID = b.lastID
		}
	case s == nil:
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return nil
	case s.epoch != req.SessionEpoch:
		resp.ErrorCode = kerr.InvalidFetchSessionEpoch.Code
		return nil
	default:
		resp.SessionID = req.SessionID
	}
	s.epoch++
	for key, p := range partitionsIn(req) {
		if !slices.Contains(s.order, key.Index) {
			s.order = append(s.order, key.Index)
		}
		s.asked[key.Index] = p
	}
	for _, t := range req.ForgottenTopics {
		s.order = slices.DeleteFunc(s.order, func(index int32) bool { return slices.Contains(t.Partitions, index) })
	}
	return s
}

func (b *sessionBroker) answer(req *kmsg.FetchRequest) *kmsg.FetchResponse {
	b.mu.Lock()
	defer b.mu.Unlock()
	resp := &kmsg.FetchResponse{Version: req.Version}
	s := b.sessionOf(req, resp)
	if s == nil {
		return resp
	}
	topic := kmsg.FetchResponseTopic{Topic: "orders", TopicID: orders(0).TopicID}
	var idle, sent []int32
	for _, index := range s.order {
		offset := s.asked[index].FetchOffset
		answer := kmsg.NewFetchResponseTopicPartition()
		answer.Partition, answer.RecordBatches = index, []byte{}
		answer.HighWatermark, answer.LastStableOffset, answer.LogStartOffset = b.end, b.end, 20
		hasRoom := len(sent) == 0 || (len(sent)+1)*b.batchSize <= int(req.MaxBytes)
		if offset < 20 || offset > b.end {
			answer.ErrorCode = kerr.OffsetOutOfRange.Code
			answer.HighWatermark, answer.LastStableOffset, answer.LogStartOffset = -1, -1, -1
		} else if offset < b.end && hasRoom {
			answer.RecordBatches = liveBatch(offset, b.batchSize)
		}
		if len(answer.RecordBatches) > 0 {
			sent = append(sent, index)
		} else {
			idle = append(idle, index)
		}
		if len(answer.RecordBatches) > 0 || answer.ErrorCode != 0 || !s.told[index] {
			topic.Partitions = append(topic.Partitions, answer)
		}
		s.told[index] = answer.ErrorCode == 0
	}
	s.order = append(idle, sent...)
	if len(topic.Partitions) > 0 {
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func newSessionBroker(end int64, batchSize int) *sessionBroker {
	return &sessionBroker{end: end, batchSize: batchSize, sessions: map[int32]*brokerSession{}}
}

// connectTo returns a client's connection to b, through the gateway.
func (r *rig) connectTo(b *sessionBroker) net.Conn {
	client, broker, _ := r.connect()
	var serving sync.WaitGroup
	serving.Go(func() { b.serve(broker) })
	r.Cleanup(func() {
		_ = broker.Close()
		serving.Wait()
	})
	return client
}

// A consumer fetches in a session, as the Java client does.
type consumer struct {
	*rig
	conn     net.Conn
	version  int16
	maxBytes int32
	// positions has the next offset of each partition that is to be fetched.
	positions map[int32]int64

	id, epoch int32
	inSession map[int32]int64
	// read has the offsets that each partition has got, and bytes the size of the last request and its reply.
	read  map[int32][]int64
	bytes int
}

func (r *rig) newConsumer(conn net.Conn, positions map[int32]int64) *consumer {
	return &consumer{rig: r, conn: conn, version: 16, maxBytes: 50 << 20, positions: positions, read: map[int32][]int64{}}
}

func (c *consumer) request() *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.MaxWaitMillis = c.version, c.maxBytes, 500
	req.SessionID, req.SessionEpoch = c.id, c.epoch
	if c.epoch == 0 {
		c.inSession = nil
	}
	topic := kmsg.FetchRequestTopic{Topic: "orders", TopicID: orders(0).TopicID}
	for _, index := range slices.Sorted(maps.Keys(c.positions)) {
		if offset, known := c.inSession[index]; !known || offset != c.positions[index] {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = index, c.positions[index], 1<<20
			topic.Partitions = append(topic.Partitions, p)
		}
	}
	forgotten := kmsg.FetchRequestForgottenTopic{Topic: topic.Topic, TopicID: topic.TopicID}
	for index := range c.inSession {
		if _, wanted := c.positions[index]; !wanted {
			forgotten.Partitions = append(forgotten.Partitions, index)
		}
	}
	req.Topics, req.ForgottenTopics = []kmsg.FetchRequestTopic{topic}, []kmsg.FetchRequestForgottenTopic{forgotten}
	c.inSession = maps.Clone(c.positions)
	return req
}

// poll makes one fetch, and moves the positions past its records. It may be called from any goroutine.
func (c *consumer) poll() *kmsg.FetchResponse {
	req := c.request()
	request := frameOf(req)
	var size uint32
	_, _ = c.conn.Write(request) // If that fails, so does the read.
	if err := binary.Read(c.conn, binary.BigEndian, &size); err != nil {
		c.Errorf("no reply: %v", err)
		return &kmsg.FetchResponse{}
	}
	frame := make([]byte, sizeBytes+size)
	_, _ = io.ReadFull(c.conn, frame[sizeBytes:])
	c.bytes = len(request) + len(frame)
	response, _, err := decodeReply(req, frame)
	if err != nil {
		c.Errorf("a malformed reply: %v", err)
	}
	resp := response.(*kmsg.FetchResponse)
	c.id, c.epoch = resp.SessionID, c.epoch+1
	if resp.SessionID == 0 {
		c.epoch = 0
	}
	for key, answer := range answersIn(resp) {
		for data := answer.RecordBatches; len(data) > 0; {
			b, err := segment.ParseBatch(data)
			if err != nil {
				c.Errorf("a malformed batch: %v", err)
				break
			}
			c.read[key.Index] = append(c.read[key.Index], b.FirstOffset)
			c.positions[key.Index] = b.LastOffset + 1
			data = data[b.Size:]
		}
	}
	return resp
}
