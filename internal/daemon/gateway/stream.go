package gateway

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// streamBufferSize holds the longest string of Kafka's protocol.
	streamBufferSize = 32 << 10

	// These are the first versions of Fetch whose reply has a certain field.
	fetchWithLogStart         = 5
	fetchWithSession          = 7
	fetchWithPreferredReplica = 11
	fetchWithTopicID          = 13
)

// streamFetch passes on a reply for which no memory is free, without holding it. Its size has to stay, so a
// partition whose offset the broker does not have gets no records and no error. The client's next fetch waits for memory.
func (c *proxyConnection) streamFetch(ctx context.Context, req *kmsg.FetchRequest, head replyHead, size int64) error {
	ctx, cancel := context.WithTimeout(ctx, slowReadTimeout)
	defer cancel()
	_ = c.client.SetWriteDeadline(time.Now().Add(frameTimeout)) // It fails only if closed, and then so does the write.
	body := io.LimitReader(c.broker, size-correlationBytes)
	stream := fetchStream{request: req, in: bufio.NewReaderSize(body, streamBufferSize), out: bufio.NewWriter(c.client)}
	_, stream.err = stream.out.Write(head[:])

	readsOld := false
	errorCode, sessionID := stream.pass(func(p partitionKey, answer *kmsg.FetchResponseTopicPartition) {
		c.correctLogStart(ctx, p, answer)
		if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
			answer.ErrorCode = 0
			readsOld = true
		}
	})
	c.oldReader.setActive(readsOld)
	c.session.confirm(errorCode, sessionID)
	return stream.err
}

// A fetchStream copies the reply to a fetch field by field. After its first error it does nothing, and reads zeros.
type fetchStream struct {
	request *kmsg.FetchRequest
	in      *bufio.Reader
	out     *bufio.Writer
	err     error
}

// An amendFunc may change the error code and the log start of an answer. It gets no other fields.
type amendFunc func(partitionKey, *kmsg.FetchResponseTopicPartition)

// pass copies all that follows the correlation id, and returns the reply's own error code and its session.
func (s *fetchStream) pass(amend amendFunc) (errorCode int16, sessionID int32) {
	s.passTags()
	s.passBytes(4) // This is the throttle time.
	if s.request.Version >= fetchWithSession {
		errorCode = s.passInt16()
		sessionID = s.passInt32()
	}
	for topics := s.passLength(); topics > 0 && s.err == nil; topics-- {
		topic := s.passTopic()
		for partitions := s.passLength(); partitions > 0 && s.err == nil; partitions-- {
			s.passPartition(topic, amend)
		}
		s.passTags()
	}
	s.passTags()
	if s.err != nil {
		return 0, 0
	}
	if _, err := s.in.Peek(1); err == nil {
		s.err = errOutOfStep
		return 0, 0
	}
	s.err = s.out.Flush()
	return errorCode, sessionID
}

func (s *fetchStream) passTopic() (topic partitionKey) {
	if s.request.Version >= fetchWithTopicID {
		copy(topic.TopicID[:], s.passField(len(topic.TopicID)))
		return topic
	}
	var length int
	if s.request.IsFlexible() {
		length = s.passLength()
	} else {
		length = int(s.passInt16())
	}
	if length < 0 || length > streamBufferSize {
		s.err = errOutOfStep
		return topic
	}
	topic.Topic = string(s.passField(length))
	return topic
}

func (s *fetchStream) passPartition(p partitionKey, amend amendFunc) {
	p.Index = s.passInt32()

	// The error code, the high watermark and the last stable offset come before the log start.
	const logStartAt = errorCodeBytes + 8 + 8
	hasLogStart := s.request.Version >= fetchWithLogStart
	length := logStartAt
	if hasLogStart {
		length += 8
	}
	fields := s.read(length)
	answer := kmsg.FetchResponseTopicPartition{ErrorCode: int16(binary.BigEndian.Uint16(fields))}
	if hasLogStart {
		answer.LogStartOffset = int64(binary.BigEndian.Uint64(fields[logStartAt:]))
	}
	amend(p, &answer)
	binary.BigEndian.PutUint16(fields, uint16(answer.ErrorCode))
	if hasLogStart {
		binary.BigEndian.PutUint64(fields[logStartAt:], uint64(answer.LogStartOffset))
	}
	s.write(fields)

	for aborted := s.passLength(); aborted > 0 && s.err == nil; aborted-- {
		s.passBytes(8 + 8) // These are the producer and the first offset.
		s.passTags()
	}
	if s.request.Version >= fetchWithPreferredReplica {
		s.passBytes(4)
	}
	s.passBytes(s.passLength()) // These are the records.
	s.passTags()
}

func (s *fetchStream) passTags() {
	if !s.request.IsFlexible() {
		return
	}
	for tags := s.passUvarint(); tags > 0 && s.err == nil; tags-- {
		s.passUvarint() // This is the tag's number.
		s.passBytes(s.passUvarint())
	}
}

// passLength returns the length of an array or of bytes, which is -1 for null.
func (s *fetchStream) passLength() int {
	if s.request.IsFlexible() {
		return s.passUvarint() - 1
	}
	return int(s.passInt32())
}

func (s *fetchStream) passUvarint() int {
	value := 0
	for i := range binary.MaxVarintLen32 {
		next := s.passField(1)[0]
		value |= int(next&0x7f) << (7 * i)
		if next < 0x80 {
			return value
		}
	}
	s.err = errOutOfStep
	return 0
}

func (s *fetchStream) passInt16() int16 { return int16(binary.BigEndian.Uint16(s.passField(2))) }
func (s *fetchStream) passInt32() int32 { return int32(binary.BigEndian.Uint32(s.passField(4))) }

// passBytes copies any number of bytes.
func (s *fetchStream) passBytes(n int) {
	for n > 0 && s.err == nil {
		available := s.in.Buffered()
		if available == 0 {
			available = streamBufferSize
		}
		n -= len(s.passField(min(n, available)))
	}
}

// passField copies n bytes, and returns them as read does.
func (s *fetchStream) passField(n int) []byte {
	field := s.read(n)
	s.write(field)
	return field
}

// read returns the next n bytes, which are valid until the next read. They must fit in the buffer.
func (s *fetchStream) read(n int) []byte {
	var field []byte
	if s.err == nil {
		field, s.err = s.in.Peek(n)
	}
	if s.err != nil {
		return make([]byte, n)
	}
	_, _ = s.in.Discard(n) // It cannot fail for bytes that are buffered.
	return field
}

func (s *fetchStream) write(field []byte) {
	if s.err == nil {
		_, s.err = s.out.Write(field)
	}
}
