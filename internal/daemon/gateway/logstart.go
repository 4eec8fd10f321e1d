package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// A topicIDCache remembers for offsetsMaxAge which id each name has. The zero id stands for a lookup that has failed.
type topicIDCache struct {
	mu     sync.Mutex
	since  time.Time
	byName map[string]segment.UUID
}

// correctLogStarts puts the start of the whole log in the answers that the broker has served itself, where the
// broker has put the offset that it was trimmed to. If the start is not known, the answer stays: live records never fail for that.
func (g *gateway) correctLogStarts(ctx context.Context, resp *kmsg.FetchResponse) (changed bool) {
	ctx, cancel := context.WithTimeout(ctx, slowReadTimeout)
	defer cancel()
	for p, answer := range answersIn(resp) {
		if g.correctLogStart(ctx, p, answer) {
			changed = true
		}
	}
	return changed
}

func (g *gateway) correctLogStart(ctx context.Context, p partitionKey, answer *kmsg.FetchResponseTopicPartition) (changed bool) {
	if answer.ErrorCode != 0 || answer.LogStartOffset <= 0 {
		return false
	}
	if p.Topic != "" {
		p.TopicID = g.topicID(ctx, p)
	}
	start, known := g.Metadata.FirstOffset(p)
	if !known || start >= answer.LogStartOffset {
		return false
	}
	answer.LogStartOffset = start
	return true
}

// topicID returns the zero id if the id cannot be found out in time.
func (g *gateway) topicID(ctx context.Context, p segment.Partition) segment.UUID {
	id, known := g.topicIDs.get(p.Topic)
	if known || ctx.Err() != nil {
		return id
	}
	resolved := g.Cluster.Resolve(ctx, p)[p].Partition // A failure leaves the zero id.
	g.topicIDs.put(p.Topic, resolved.TopicID)
	return resolved.TopicID
}

func (c *topicIDCache) get(name string) (id segment.UUID, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > offsetsMaxAge {
		c.since = time.Now()
		c.byName = map[string]segment.UUID{}
	}
	id, known = c.byName[name]
	return id, known
}

// put follows a get, which has made the map.
func (c *topicIDCache) put(name string, id segment.UUID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byName[name] = id
}
