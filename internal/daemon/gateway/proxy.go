package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxPending is how many requests may await their replies. A broker takes them one at a time anyway.
	maxPending = 4
	// peekSize holds the header of any request that we pass, and a produce request's acks.
	peekSize = 4096
)

// A proxyConnection joins one client's connection to a connection to the broker that is only for that client.
//
// Replies are paired with requests by their order, so both ends must agree on
// which requests get one. Were a client able to shift that, it could have a
// reply of its own making filled in. So whatever is unusual ends the connection.
type proxyConnection struct {
	*gateway
	client, broker net.Conn
	// in buffers what the client sends.
	in      *bufio.Reader
	hangUp  func()
	pending chan pendingRequest
	// fetchAnswered is closed once the last fetch has its reply. Until then the gateway may have to ask the broker again.
	fetchAnswered chan struct{}
	// These two belong to the direction of the replies from a fetch until its answer, and else to that of the requests.
	session   fetchSession
	oldReader oldReader
}

// A pendingRequest is one that the broker has yet to answer.
type pendingRequest struct {
	correlation int32
	// request is nil if the reply passes untouched.
	request kmsg.Request
	// header is the start of the frame as the client sent it, from the size to the body.
	header []byte
	// release is called once the reply has been sent.
	release func()
}

// serve passes one client's requests to the broker and the replies back, until either end hangs up.
func (g *gateway) serve(ctx context.Context, client net.Conn, dial func(context.Context) (net.Conn, error)) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })

	// A connection that says nothing never reaches the broker.
	in := bufio.NewReaderSize(client, peekSize)
	_ = client.SetDeadline(time.Now().Add(firstRequestTimeout)) // It fails only if closed, and then so does the read.
	if _, err := in.Peek(sizeBytes); err != nil {
		return
	}
	broker, err := dial(ctx)
	g.Report("reaching the broker's listener for clients", err)
	if err != nil {
		reset(client)
		return
	}
	context.AfterFunc(ctx, func() { _ = broker.Close() })

	c := &proxyConnection{gateway: g, client: client, broker: broker, in: in, hangUp: hangUp, pending: make(chan pendingRequest, maxPending)}
	c.session.budget = g.sessions
	defer c.session.drop()
	var directions sync.WaitGroup
	directions.Go(func() { c.repeat(ctx, c.forwardRequest) })
	directions.Go(func() { c.repeat(ctx, c.forwardReply) })
	directions.Wait()
}

// repeat calls forward until that fails, and then hangs up, which ends the other direction too.
func (c *proxyConnection) repeat(ctx context.Context, forward func(context.Context) error) {
	defer c.hangUp()
	for {
		if err := forward(ctx); err != nil {
			c.reportRefusal(c.client, err)
			if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
				reset(c.client)
			}
			return
		}
	}
}

// reset ends a client's connection as the death of a broker does, so that the client goes on to another broker.
// Clients take an orderly close before the first reply for a mismatch of TLS, and franz-go then fails its records.
func reset(client net.Conn) {
	if secure, ok := client.(*tls.Conn); ok {
		client = secure.NetConn()
	}
	if socket, ok := client.(*net.TCPConn); ok {
		_ = socket.SetLinger(0) // It fails only if the socket is closed already.
	}
	_ = client.Close()
}

// forwardRequest passes one request from the client to the broker.
func (c *proxyConnection) forwardRequest(ctx context.Context) error {
	h, size, err := c.awaitRequest(ctx)
	if err != nil {
		return err
	}
	switch h.request.(type) {
	case nil, *kmsg.ApiVersionsRequest: // The body of ApiVersions may be newer than any that we can read.
		return c.forwardUnread(ctx, h, size)
	case *kmsg.SASLHandshakeRequest:
		return c.forwardOldHandshake(ctx, h, size)
	}
	return c.forwardDecoded(ctx, h, size)
}

// awaitRequest returns the header and the size of the next request, and leaves all its bytes unread.
func (c *proxyConnection) awaitRequest(ctx context.Context) (header, int, error) {
	_ = c.client.SetReadDeadline(time.Time{})
	head, err := c.in.Peek(sizeBytes)
	if err != nil {
		return header{}, 0, err
	}
	// A broker, too, would not read the next request before it has answered a fetch.
	if c.fetchAnswered != nil {
		select {
		case <-c.fetchAnswered:
		case <-ctx.Done():
			return header{}, 0, ctx.Err()
		}
	}
	size, err := requestSize(head)
	if err != nil {
		return header{}, 0, err
	}
	_ = c.client.SetReadDeadline(time.Now().Add(frameTimeout))
	head, err = c.in.Peek(min(sizeBytes+size, peekSize))
	if err != nil {
		return header{}, 0, err
	}
	h, err := parseHeader(head[sizeBytes:])
	if err != nil {
		return header{}, 0, fmt.Errorf("%w: %w", errRefused, err)
	}
	return h, size, nil
}

// forwardUnread passes a request on without holding it in memory.
func (c *proxyConnection) forwardUnread(ctx context.Context, h header, size int) error {
	if h.hasReply {
		pending := pendingRequest{correlation: h.correlation, request: h.request, release: func() {}}
		if err := c.expectReply(ctx, pending); err != nil {
			return err
		}
	}
	// Neither Peek nor Discard can fail for bytes that are buffered.
	buffered, _ := c.in.Peek(min(c.in.Buffered(), sizeBytes+size))
	if versions, ok := h.request.(*kmsg.ApiVersionsRequest); ok {
		hideNewVersion(versions, buffered)
	}
	if _, err := c.broker.Write(buffered); err != nil {
		return err
	}
	_, _ = c.in.Discard(len(buffered))

	rest := sizeBytes + size - len(buffered)
	if rest == 0 {
		return nil
	}
	// The rest comes straight from the socket, which lets the kernel move it.
	_, err := io.CopyN(c.broker, c.client, int64(rest))
	return err
}

// forwardDecoded passes on a request that the gateway changes, or needs in order to correct the reply.
func (c *proxyConnection) forwardDecoded(ctx context.Context, h header, size int) error {
	key := kmsg.Key(h.request.Key())
	if size > maxDecodedRequest {
		return requestTooLarge(key, size, maxDecodedRequest)
	}
	// After a failure the connection ends, and that releases the memory.
	release, err := c.reserveRequest(ctx, key, size, &c.oldReader, c.hangUp)
	if err != nil {
		return err
	}
	frame := make([]byte, sizeBytes+size)
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return err
	}
	bodyStart := sizeBytes + h.size
	if err := h.request.ReadFrom(frame[bodyStart:]); err != nil {
		return fmt.Errorf("%w: its %s request is malformed: %w", errRefused, key.Name(), err)
	}

	// The header has no spare capacity, so that appending a body to it leaves the frame as it is.
	pending := pendingRequest{correlation: h.correlation, header: frame[:bodyStart:bodyStart], release: release}
	if !isFromBroker(h.request) {
		pending.request = h.request
	}
	switch request := pending.request.(type) {
	case *kmsg.FetchRequest:
		request.MaxBytes = min(request.MaxBytes, maxFetchBytes)
		c.session.follow(request)
		frame = setFrameSize(request.AppendTo(pending.header))
		answered := make(chan struct{})
		c.fetchAnswered = answered
		pending.release = func() {
			release()
			close(answered)
		}
	case *kmsg.AlterConfigsRequest, *kmsg.IncrementalAlterConfigsRequest:
		c.refuseCompaction(ctx, request)
		frame = setFrameSize(request.AppendTo(pending.header))
	}
	if err := c.expectReply(ctx, pending); err != nil {
		return err
	}
	_, err = c.broker.Write(frame)
	return err
}

// expectReply comes before the request is sent, as a reply that nothing is pending for ends the connection.
func (c *proxyConnection) expectReply(ctx context.Context, pending pendingRequest) error {
	select {
	case c.pending <- pending:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
