package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A replyHead is the size and the correlation id with which a reply begins.
type replyHead [replyHeadBytes]byte

var errOutOfStep = errors.New("the broker's reply does not match the request")

// forwardReply passes one reply from the broker to the client.
func (c *proxyConnection) forwardReply(ctx context.Context) error {
	var head replyHead
	_ = c.broker.SetReadDeadline(time.Time{})
	if _, err := io.ReadFull(c.broker, head[:]); err != nil {
		return err
	}
	var pending pendingRequest
	select {
	case pending = <-c.pending:
	default:
		return errOutOfStep
	}
	defer pending.release()
	_ = c.broker.SetReadDeadline(time.Now().Add(frameTimeout))
	size, err := pending.replySize(head)
	if err != nil {
		return err
	}
	// A large reply that needs no change goes from socket to socket, and takes no memory.
	if pending.request == nil && size > peekSize {
		_ = c.client.SetWriteDeadline(time.Now().Add(frameTimeout))
		if _, err := c.client.Write(head[:]); err != nil {
			return err
		}
		_, err := io.CopyN(c.client, c.broker, size-correlationBytes)
		return err
	}
	if handshake, ok := pending.request.(*kmsg.SASLHandshakeRequest); ok {
		err := c.finishOldLogin(handshake, head, size)
		if err != nil {
			c.hangUp() // This comes before the release, so that no token is taken for a request.
		}
		return err
	}

	if req, isFetch := pending.request.(*kmsg.FetchRequest); isFetch {
		return c.forwardFetchReply(ctx, pending, req, head, size)
	}

	// Any other reply is small, or about as large as its request, whose memory is reserved.
	frame, err := c.readFrame(nil, head, size)
	if err != nil {
		return err
	}
	pieces, err := c.correctReply(ctx, pending.request, frame)
	if err != nil {
		return err
	}
	return send(c.client, pieces)
}

// correctReply returns the frame that the client is to get. That is the broker's own if nothing needs to change.
func (c *proxyConnection) correctReply(ctx context.Context, request kmsg.Request, frame []byte) (net.Buffers, error) {
	switch req := request.(type) {
	case nil:
		return net.Buffers{frame}, nil
	case *kmsg.ApiVersionsRequest:
		corrected, err := correctVersions(req, frame)
		return net.Buffers{corrected}, err
	}
	response, headerSize, err := decodeReply(request, frame)
	if err != nil {
		return nil, err
	}
	var changed bool
	switch request := request.(type) {
	case *kmsg.ListOffsetsRequest:
		changed = c.correctOffsets(ctx, request, response.(*kmsg.ListOffsetsResponse))
	case *kmsg.OffsetForLeaderEpochRequest:
		changed = c.correctEpochs(ctx, request, response.(*kmsg.OffsetForLeaderEpochResponse))
	case *kmsg.DeleteRecordsRequest:
		changed = c.recordDeletes(ctx, request, response.(*kmsg.DeleteRecordsResponse))
	case *kmsg.AlterConfigsRequest, *kmsg.IncrementalAlterConfigsRequest:
		changed = explainRefusals(request, response)
	}
	if !changed {
		return net.Buffers{frame}, nil
	}
	return encodeReply(frame[:headerSize], response), nil
}

// forwardFetchReply fills in the reply if there is memory to hold it, and else streams it.
func (c *proxyConnection) forwardFetchReply(ctx context.Context, pending pendingRequest, req *kmsg.FetchRequest, head replyHead, size int64) error {
	x := c.newExchange(&c.oldReader)
	defer x.end()
	var buffer []byte
	if size > smallReply {
		length := int(sizeBytes + size)
		needed := bufferSize(length)
		x.awaitTurn(ctx, needed, c.memoryPatience(x, true))
		if x.use(needed, needed) == 0 {
			return c.streamFetch(ctx, req, head, size)
		}
		buffer = x.keep(takeBuffer(length))
	}
	frame, err := c.readFrame(buffer, head, size)
	if err != nil {
		return err
	}
	response, headerSize, err := decodeReply(req, frame)
	if err != nil {
		return err
	}
	resp := response.(*kmsg.FetchResponse)
	c.session.confirm(resp.ErrorCode, resp.SessionID)
	if c.session.id != 0 {
		x.session = &c.session
	}
	x.askAgain = func(again *kmsg.FetchRequest) (*kmsg.FetchResponse, error) { return c.askAgain(pending, x, again) }

	startsChanged := c.correctLogStarts(ctx, resp)
	filled, err := c.fillFetch(ctx, req, resp, x)
	if err != nil {
		return err
	}
	if startsChanged || filled {
		return x.send(c.client, encodeReply(frame[:headerSize], resp), c.hangUp)
	}
	return x.send(c.client, net.Buffers{frame}, c.hangUp)
}

func decodeReply(request kmsg.Request, frame []byte) (response kmsg.Response, headerSize int, err error) {
	body := kbin.Reader{Src: frame[replyHeadBytes:]}
	if hasTaggedReplyHeader(request) {
		kmsg.SkipTags(&body)
	}
	headerSize = len(frame) - len(body.Src)
	response = request.ResponseKind()
	err = errors.Join(body.Complete(), response.ReadFrom(body.Src))
	return response, headerSize, err
}

// askAgain sends the broker a second fetch under the header of the first. No other request is passed on meanwhile.
func (c *proxyConnection) askAgain(first pendingRequest, x *exchange, req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	_ = c.broker.SetReadDeadline(time.Now().Add(frameTimeout)) // It fails only if closed, and then so does the write.
	second := req.AppendTo(slices.Clone(first.header))
	if _, err := c.broker.Write(setFrameSize(second)); err != nil {
		return nil, err
	}
	var head replyHead
	if _, err := io.ReadFull(c.broker, head[:]); err != nil {
		return nil, err
	}
	size, err := first.replySize(head)
	if err != nil {
		return nil, err
	}
	length := int(sizeBytes + size)
	if !x.useExtra(bufferSize(length)) {
		_, err := io.CopyN(io.Discard, c.broker, size-correlationBytes)
		return nil, err
	}
	frame, err := c.readFrame(x.keep(takeBuffer(length)), head, size)
	if err != nil {
		return nil, err
	}
	response, _, err := decodeReply(req, frame)
	return response.(*kmsg.FetchResponse), err
}

// replySize checks that head begins the reply to p, and returns the size that it states.
func (p pendingRequest) replySize(head replyHead) (int64, error) {
	size := int64(binary.BigEndian.Uint32(head[:]))
	correlation := int32(binary.BigEndian.Uint32(head[sizeBytes:]))
	if size < correlationBytes || correlation != p.correlation {
		return 0, errOutOfStep
	}
	if p.request != nil && size > maxFrame {
		return 0, fmt.Errorf("%w: the broker's reply to it has %d bytes, and the limit is %d", errRefused, size, maxFrame)
	}
	return size, nil
}

// readFrame reads the rest of the broker's reply, and returns all of it. It uses buffer if that has the room.
func (c *proxyConnection) readFrame(buffer []byte, head replyHead, size int64) ([]byte, error) {
	length := int(sizeBytes + size)
	frame := slices.Grow(buffer, length)[:length]
	copy(frame, head[:])
	_, err := io.ReadFull(c.broker, frame[len(head):])
	return frame, err
}
