// Package gateway stands between clients and a broker that rlm trims, and
// fills in the records that are only in the bucket.
//
// Every request goes to the broker first, and only a reply that shows that the
// client may read a partition is filled in. So authentication and ACLs stay
// the broker's. When unsure, the gateway answers with a retriable error: the
// broker's own "out of range" or "earliest" would make a client skip history.
//
// [Serve] does that in front of a real broker. [ServeStored] does it for a read replica, in front of an [EmptyBroker].
package gateway

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// An Upstream is the broker behind a gateway, with the sources that know its partitions.
type Upstream struct {
	// Dial reaches the broker's listener for clients.
	Dial     func(context.Context) (net.Conn, error)
	Cluster  Cluster
	Metadata Metadata
}

// Metadata is what the gateway needs of an rlmm.Manager.
type Metadata interface {
	Knows(ctx context.Context, p segment.Partition) (bool, error)
	History(ctx context.Context, p segment.Partition) (*segment.History, error)
	HistorySince(ctx context.Context, p segment.Partition, since rlmm.Moment) (*segment.History, error)
	FirstOffset(p segment.Partition) (offset int64, known bool)
	SetLogStart(ctx context.Context, p segment.Partition, leaderEpoch int32, offset int64) error
}

// A gateway is a server in front of a real broker.
type gateway struct {
	*server
	Upstream
	topicIDs topicIDCache
	// sessions is for the copies of fetch sessions. Nobody waits for it.
	sessions *budget
}

func newGateway(u Upstream, o Options) *gateway {
	logsOf := func(ctx context.Context, keys []partitionKey) Logs { return u.survey(ctx, keys) }
	s := newServer(o, logsOf, kerr.OffsetOutOfRange)
	s.greatestLocalTimestamp = u.Cluster.GreatestTimestamp
	return &gateway{server: s, Upstream: u, sessions: newBudget(sessionMemory)}
}

// Serve answers clients until ctx ends. It closes l.
func Serve(ctx context.Context, l net.Listener, u Upstream, o Options) error {
	g := newGateway(u, o)
	return g.accept(ctx, l, func(ctx context.Context, client net.Conn) { g.serve(ctx, client, u.Dial) })
}
