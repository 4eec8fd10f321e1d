package storehttp

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// DefaultSilence is how long a request may move no byte, unless the settings say otherwise.
const DefaultSilence = 15 * time.Second

const idleConnections = 128

// Tune sets a transport up for a store.
//
// It speaks only HTTP/1.1. There, ending a silent request also ends its connection. Under HTTP/2 the
// connection would stay, and all later requests would be sent into it too.
func Tune(t *http.Transport) {
	t.MaxIdleConns = idleConnections
	t.MaxIdleConnsPerHost = idleConnections
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		// A transport that was cloned from a used one still offers HTTP/2 in its handshake.
		t.TLSClientConfig.NextProtos = nil
	}
	// An object's bytes must arrive as they are stored.
	t.DisableCompression = true
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return bulkConn{conn}, nil
	}
}

// NewTransport returns a tuned transport. With no proxy given, it follows HTTPS_PROXY.
func NewTransport(proxy *url.URL) *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	Tune(t)
	if proxy != nil {
		t.Proxy = http.ProxyURL(proxy)
	}
	return t
}

// writeSize is how much of a body goes to the kernel at once. net/http copies
// 32 KiB at a time, and the system calls then take a good part of an upload's CPU.
const writeSize = 512 << 10

var writeBuffers = sync.Pool{New: func() any { return new([writeSize]byte) }}

// A bulkConn is a connection to a store. net/http hands it a request's body as a whole, unless TLS lies in between.
type bulkConn struct{ net.Conn }

// ReadFrom implements [io.ReaderFrom].
func (c bulkConn) ReadFrom(body io.Reader) (int64, error) {
	buffer := writeBuffers.Get().(*[writeSize]byte)
	defer writeBuffers.Put(buffer)
	// The wrapper hides the connection's own ReadFrom, which would ignore the buffer.
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, body, buffer[:])
}
