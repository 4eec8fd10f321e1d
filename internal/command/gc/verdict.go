package gc

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A candidate is a segment that may be garbage: the bucket has objects of it, or an open upload.
type candidate struct {
	rsm.Listed
	// record is nil if the metadata does not know the segment.
	record *segment.Metadata
	// upload is nil if the store lists no open upload of the segment.
	upload *rsm.Listed
	// unexplainedUntil is when the grace of its delete ends. It is nil unless that delete is unexplained.
	unexplainedUntil *time.Time
	// isUnsettled says that it has been replaced, and that the bucket may not show that yet.
	isUnsettled bool
	// verdict is set once the segment has been decided on.
	verdict verdict
}

func (s candidate) hasManifest() bool { return s.Manifest >= 0 }

// isLateReplacement reports whether it is a replacement that has lost to another segment of its family.
func (s candidate) isLateReplacement() bool { return s.ID.UUID.IsReplacement() && s.Outranked }

func (s candidate) isRecordedAs(state segment.State) bool {
	return s.record != nil && s.record.State == state
}

// A verdict says whether a segment's objects go or stay, and why.
type verdict struct {
	garbage bool
	reason  string
}

func goes(reason string) verdict  { return verdict{garbage: true, reason: reason} }
func stays(reason string) verdict { return verdict{reason: reason} }

var (
	deletedTopic   = goes("deleted topic")
	deletedSegment = goes("deleted segment")
	failedCopy     = goes("failed copy")
	namedByUser    = goes("named with --topic-id")

	inUse              = stays("")
	tooYoung           = stays("too young")
	inGrace            = stays("within delete.grace.ms")
	inUnexplainedGrace = stays("within delete.unexplained.grace.ms; --end-grace with the topic's name removes it")
	inFlight           = stays("its broker may still finish it")
	maybeOnlyCopy      = stays("a whole copy that no other segment covers")
	restoreSource      = stays("a restore copies from it; finish that, or end it with --cancel")
	held               = stays("its topic is on hold; `tierd hold --off` lifts that")
	beingReplaced      = stays("a daemon is putting another segment in its place")
	foreign            = stays("another cluster's")
	unknown            = stays("unknown to the metadata, and perhaps the only copy")
)

// segmentVerdict decides on one segment. It makes no request, and the first rule that applies wins.
func (c *Collector) segmentVerdict(p catalog.Partition, from origin, s candidate) verdict {
	if s.unexplainedUntil != nil && time.Now().Before(*s.unexplainedUntil) && !c.endsGrace(p.Partition) {
		return inUnexplainedGrace
	}
	if v := c.topicVerdict(p, from); v != inUse {
		return v
	}
	summary := c.summaries[p.Partition]
	// The metadata is known to be complete only for a partition that is served, as that has a claim.
	served := summary.Served
	// The claim should have seen a segment that is older than it. If it did not, the log start was set in ignorance of the segment.
	overlooked := s.Modified.Before(summary.Claimed) && s.StartOffset < summary.LogStart
	_, beingRestored := c.restoreLocks[p.Topic]
	recorded := s.record != nil
	switch {
	case s.isRecordedAs(segment.CopyFinished):
		return inUse
	case beingRestored:
		return inFlight
	case s.isUnsettled:
		return beingReplaced
	case s.isRecordedAs(segment.DeleteStarted):
		return c.afterGrace(p.Partition, time.UnixMilli(s.record.EventTime), deletedSegment)
	case c.isYoung(s.Modified):
		return tooYoung
	case s.ID.UUID.IsReplacement() && s.Stands() && s.isRecordedAs(segment.DeleteFinished):
		return maybeOnlyCopy
	case s.isRecordedAs(segment.DeleteFinished): // The copy was abandoned.
		return failedCopy
	case recorded && (!served || c.Cluster.Live(s.record.BrokerID)):
		return inFlight
	case recorded: // The copy is open, and its broker is gone.
		return failedCopy
	case served && (!s.hasManifest() || s.isLateReplacement()):
		return failedCopy
	case served && slices.Contains(c.NamedTopics, p.TopicID) && !overlooked:
		return namedByUser
	}
	return unknown
}

// topicVerdict returns inUse if the topic exists, and else the verdict on all segments of the partition.
func (c *Collector) topicVerdict(p catalog.Partition, from origin) verdict {
	summary := c.summaries[p.Partition]
	// ACLs may hide a topic from us, so the metadata too can show that it exists.
	hasLiveSegments := summary.Segments > 0 && summary.Deleted.IsZero() && !summary.Followed
	existsInMetadata := summary.Served || summary.Refusal != nil || hasLiveSegments
	// A cluster id may be used again after a loss of disks, so only the life shows that a descriptor is ours.
	descriptorIsOurs := p.Descriptor != nil && p.Descriptor.Life == c.life && c.life != segment.UUID{}
	switch {
	case c.Cluster.Has(p.Partition) || existsInMetadata:
		return inUse
	case !summary.Deleted.IsZero():
		return c.afterGrace(p.Partition, summary.Deleted, deletedTopic)
	case descriptorIsOurs && !p.Descriptor.Deleted.IsZero():
		return c.afterGrace(p.Partition, p.Descriptor.Deleted, deletedTopic)
	case slices.Contains(c.NamedTopics, p.TopicID):
		return c.namedTopicVerdict(from)
	case from.clusterID != "" && from.clusterID != c.Cluster.ID:
		return foreign
	}
	return unknown
}

// isYoung reports whether an object is younger than OlderThan. One with no date counts as new, unless age does not matter.
func (c *Collector) isYoung(modified time.Time) bool {
	return c.OlderThan > 0 && (modified.IsZero() || time.Since(modified) < c.OlderThan)
}

// afterGrace returns v once the grace of a delete is over, and inGrace until then.
func (c *Collector) afterGrace(p segment.Partition, deleted time.Time, v verdict) verdict {
	if c.Grace > 0 && time.Since(deleted) < c.Grace && !c.endsGrace(p) {
		return inGrace
	}
	return v
}

func (c *Collector) endsGrace(p segment.Partition) bool {
	return slices.Contains(c.graceEnded, p.TopicID)
}

// resolveEndGrace finds the topic ids that EndGrace stands for. It refuses a name
// that several topics have had, as the others may be in their own grace.
func (c *Collector) resolveEndGrace(topics []catalog.Topic) error {
	for _, name := range c.EndGrace {
		var ids []segment.UUID
		for _, t := range topics {
			if t.Name == name || t.ID.String() == name {
				ids = append(ids, t.ID)
			}
		}
		switch {
		case ids == nil:
			return fmt.Errorf("--end-grace: the bucket holds no topic with the name or id %q%s; `tierd ls` shows those that it does",
				name, c.Bucket.Where())
		case len(ids) > 1:
			return fmt.Errorf("--end-grace: several topics have had the name %s; give one of the ids %v, which `tierd ls` tells apart", name, ids)
		}
		c.graceEnded = append(c.graceEnded, ids[0])
	}
	return nil
}
