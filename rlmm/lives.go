package rlmm

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/segment"
)

// A life has four kinds of object: end objects (tail.go), heartbeats, keep objects (restoresources.go) and
// markers (binding.go). They are empty, and their names say all, so one listing reads them and no name is
// written twice. docs/formats.md describes them. The marker sorts last: a listing that shows it has shown the rest.
const (
	livesVersion    = "v1/"
	endFormat       = "end.%04d.%020d.%d.%d"
	heartbeatFormat = "heartbeat.%d.%d.%s"
	keepFormat      = "keep.%s.%s.%s"
	markerFormat    = "marker.%s"

	heartbeatInterval = 5 * time.Minute
)

// A Life is one incarnation of a cluster, as the bucket shows it. Several may share a bucket and a prefix.
type Life struct {
	// ID is the topic id of its metadata topic.
	ID segment.UUID
	// ClusterID and Heartbeat come from its newest heartbeat, and are zero if it has none.
	ClusterID string
	Heartbeat time.Time

	// names lists all of its objects, and the rest are those that were understood.
	names       []string
	markerIDs   []string
	endObjects  []endObject
	keepObjects []keepObject
	heartbeats  []string // The newest comes first.
}

func lifeFolder(life segment.UUID) string { return livesVersion + life.String() + "/" }

// Protections are what a delete must respect.
type Protections struct {
	// Lives are those that have left anything in the bucket, by id.
	Lives map[segment.UUID]*Life
	Holds Holds
}

// ReadProtections returns those that the bucket alone shows.
func ReadProtections(ctx context.Context, bucket Bucket) (Protections, error) {
	names, err := bucket.LifeObjects(ctx, livesVersion)
	lives := map[segment.UUID]*Life{}
	for _, name := range names {
		folder, _, _ := strings.Cut(strings.TrimPrefix(name, livesVersion), "/")
		var id segment.UUID
		if err := id.UnmarshalText([]byte(folder)); err != nil {
			continue
		}
		if lives[id] == nil {
			lives[id] = &Life{ID: id}
		}
		lives[id].add(name)
	}
	return Protections{Lives: lives, Holds: holdsIn(names)}, err
}

func readLife(ctx context.Context, bucket Bucket, id segment.UUID) (*Life, error) {
	names, err := bucket.LifeObjects(ctx, lifeFolder(id))
	return newLife(id, names), err
}

func newLife(id segment.UUID, names []string) *Life {
	life := &Life{ID: id}
	for _, name := range names {
		life.add(name)
	}
	return life
}

// add parses the name of one object. It leaves alone a name that it does not know, which a later version may have written.
func (l *Life) add(name string) {
	l.names = append(l.names, name)
	kind, fields, _ := strings.Cut(strings.TrimPrefix(name, lifeFolder(l.ID)), ".")
	switch kind {
	case "marker":
		l.markerIDs = append(l.markerIDs, fields)
	case "end":
		l.addEndObject(name, fields)
	case "keep":
		l.addKeepObject(name, fields)
	case "heartbeat":
		l.addHeartbeat(name, fields)
	}
}

// scanFields parses fields that are joined by dots. In format, the first two dots are spaces, as only a space ends a %s.
func scanFields(fields, format string, into ...any) error {
	_, err := fmt.Sscanf(strings.Replace(fields, ".", " ", 2), format, into...)
	return err
}

func (l *Life) addEndObject(name, fields string) {
	e := endObject{name: name}
	if err := scanFields(fields, "%d %d %d.", &e.shard, &e.Offset, &e.Epoch); err != nil {
		return
	}
	l.endObjects = append(l.endObjects, e)
}

func (l *Life) addKeepObject(name, fields string) {
	k := keepObject{name: name}
	var source string
	if err := scanFields(fields, "%s %s", &source, &k.target); err != nil {
		return
	}
	if err := k.source.UnmarshalText([]byte(source)); err != nil {
		return
	}
	l.keepObjects = append(l.keepObjects, k)
}

func (l *Life) addHeartbeat(name, fields string) {
	var seconds, broker int64
	if err := scanFields(fields, "%d %d", &seconds, &broker); err != nil {
		return
	}
	at := time.Unix(seconds, 0)
	if !at.After(l.Heartbeat) {
		l.heartbeats = append(l.heartbeats, name)
		return
	}
	l.heartbeats = slices.Insert(l.heartbeats, 0, name)
	l.Heartbeat = at
	// The cluster id comes last, and may itself have dots. One that cannot be unescaped counts as none.
	parts := strings.SplitN(fields, ".", 3)
	l.ClusterID, _ = url.QueryUnescape(parts[len(parts)-1])
}

func (l *Life) hasMarker(b *binding) bool {
	return l != nil && b != nil && slices.Contains(l.markerIDs, b.id.String())
}

// Remove deletes the life's own objects, and none of its segments.
func (l *Life) Remove(ctx context.Context, bucket Bucket) error {
	return bucket.DeleteLifeObjects(ctx, l.names...)
}

// writeHeartbeat shows other clusters that this one is alive, unless a broker has just done so. It removes the older heartbeats.
func (c *Client) writeHeartbeat(ctx context.Context, life *Life) error {
	old := life.heartbeats
	if time.Since(life.Heartbeat) < heartbeatInterval {
		return c.opts.Bucket.DeleteLifeObjects(ctx, old[1:]...)
	}
	cluster, err := c.log.ClusterID(ctx)
	if err != nil {
		return err
	}
	name := lifeFolder(life.ID) + fmt.Sprintf(heartbeatFormat, time.Now().Unix(), c.opts.BrokerID, url.QueryEscape(cluster))
	if err := c.opts.Bucket.PutLifeObject(ctx, name); err != nil {
		return err
	}
	return c.opts.Bucket.DeleteLifeObjects(ctx, old...)
}

// Life returns the id of the cluster's present life, or zero while that is not known.
func (c *Client) Life() segment.UUID {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shards == nil {
		return segment.UUID{}
	}
	return c.shards[0].topic
}
