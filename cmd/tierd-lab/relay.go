package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A relay stands before a listener of a broker, and counts the requests that pass.
type relay struct {
	requests atomic.Int64

	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func startRelay(broker string) (*relay, error) {
	listener, err := net.Listen("tcp", freeAddress())
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{listener: listener, stop: stop}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, client, broker) })
		}
	})
	return r, nil
}

func (r *relay) address() string { return r.listener.Addr().String() }

func (r *relay) close() {
	r.stop()
	r.listener.Close()
	r.running.Wait()
}

// serve closes both connections when either fails, which is all that the client needs to know.
func (r *relay) serve(ctx context.Context, client net.Conn, address string) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer broker.Close()
	r.running.Go(func() {
		_, _ = io.Copy(client, broker)
		client.Close()
	})
	requests := bufio.NewReader(io.TeeReader(client, broker))
	for {
		var size uint32
		if err := binary.Read(requests, binary.BigEndian, &size); err != nil {
			return
		}
		r.requests.Add(1)
		if _, err := requests.Discard(int(size)); err != nil {
			return
		}
	}
}
