package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A dyingConn is a connection to a broker that resets it in place of a reply.
type dyingConn struct{ net.Conn }

func (c dyingConn) Read(p []byte) (int, error) {
	_, _ = c.Conn.Read(p)
	return 0, syscall.ECONNRESET
}

func TestClientOfADeadBrokerIsReset(t *testing.T) {
	donor := httptest.NewTLSServer(http.NotFoundHandler())
	defer donor.Close()
	clientTLS := donor.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	clientTLS.ServerName = "example.com"

	brokers := map[string]func(context.Context) (net.Conn, error){
		"down": func(context.Context) (net.Conn, error) { return nil, syscall.ECONNREFUSED },
		"dying": func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				_, _ = far.Read(make([]byte, peekSize))
				_ = far.Close()
			}()
			return dyingConn{near}, nil
		},
	}
	for state, dial := range brokers {
		for _, protocol := range []string{"PLAINTEXT", "SSL"} {
			t.Run(state+"/"+protocol, func(t *testing.T) {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				must(t, err)
				client, err := net.Dial("tcp", listener.Addr().String())
				must(t, err)
				defer client.Close()
				if protocol == "SSL" {
					listener = tls.NewListener(listener, donor.TLS)
					client = tls.Client(client, clientTLS)
				}
				var serving sync.WaitGroup
				t.Cleanup(serving.Wait)
				upstream := Upstream{Dial: dial, Cluster: &rig{}}
				serving.Go(func() { _ = Serve(t.Context(), listener, upstream, Options{Report: func(string, error) {}}) })

				_, err = client.Write(frameOf(kmsg.NewPtrApiVersionsRequest()))
				must(t, err)
				if _, err := client.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("the client got %v, and not a reset", err)
				}
			})
		}
	}
}
