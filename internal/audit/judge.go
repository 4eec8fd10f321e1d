package audit

import (
	"slices"
	"time"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// young takes an object with no date for a new one, unless age does not matter.
func (c *Collector) young(l rsm.Listed) bool {
	return c.OlderThan > 0 && (l.Modified.IsZero() || time.Since(l.Modified) < c.OlderThan)
}

func (c *Collector) afterGrace(since time.Time, v verdict) verdict {
	if c.Grace > 0 && time.Since(since) < c.Grace {
		return inGrace
	}
	return v
}

// judgeTopic returns inUse if it exists. The metadata counts too: ACLs may hide a topic from us.
func (c *Collector) judgeTopic(p catalog.Partition) verdict {
	sum := c.summaries[p.Partition]
	switch {
	case c.Cluster.Has(p.Partition) || sum.Served || sum.Refusal != nil:
		return inUse
	case slices.Contains(c.Named, p.TopicID):
		return named
	case !sum.Deleted.IsZero():
		return c.afterGrace(sum.Deleted, deletedTopic)
	case p.Note == nil || p.Note.ClusterID == "":
		return unknown
	case p.Note.ClusterID != c.Cluster.ID:
		return foreign
	case !p.Note.Deleted.IsZero():
		return c.afterGrace(p.Note.Deleted, deletedTopic)
	}
	return unknown
}

// judge is given the record of l, if there is one.
func (c *Collector) judge(p catalog.Partition, l rsm.Listed, m segment.Metadata, recorded bool) verdict {
	if v := c.judgeTopic(p); v != inUse {
		return v
	}
	// Only under a claim is the metadata known to be complete.
	served := c.summaries[p.Partition].Served
	_, held := c.holds[p.Topic]
	switch {
	case recorded && m.State == segment.CopyFinished:
		return inUse
	case held:
		return inFlight
	case recorded && m.State == segment.DeleteStarted:
		return c.afterGrace(time.UnixMilli(m.EventTime), expired)
	case c.young(l):
		return young
	case recorded && m.State == segment.DeleteFinished:
		return failedCopy
	case recorded && (!served || c.Cluster.Live(m.BrokerID)):
		return inFlight
	case recorded, l.Manifest < 0 && (served || l.Log < 0):
		return failedCopy
	case served && slices.Contains(c.Named, p.TopicID):
		return named
	}
	return unknown
}
