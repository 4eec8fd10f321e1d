package doctor

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
)

const (
	topicsCheck = "topics"
	// maxSegmentAge is the longest segment.ms that gets no warning.
	maxSegmentAge = 24 * time.Hour
)

func (c *checker) checkTopics(ctx context.Context) {
	names := slices.Sorted(maps.Keys(c.Cluster.Topics))
	settings, err := c.Admin.TopicSettings(ctx, admin.AnyBroker, names...)
	if err != nil {
		c.add(topicsCheck, Fail, "%v", err)
		return
	}
	tiered := 0
	for _, name := range names {
		topic := settings[name]
		isTiered := c.Mode.Tiers(topic)
		own := topic.Own()
		setsLocalRetention := own["local.retention.ms"] != "" || own["local.retention.bytes"] != ""
		switch {
		case topic.Err != nil:
			c.add(topicsCheck, Warn, "the settings of %s cannot be read: %v; grant the ACLs that docs/security.md lists", name, topic.Err)
		case setsLocalRetention && !isTiered:
			c.add(topicsCheck, Warn, "%s %s", name, c.mode.whyNotTiered())
		}
		if isTiered {
			tiered++
			c.checkTieredTopic(name, topic)
		}
	}
	if tiered == 0 && !c.Config.Storage.Backup.Enabled {
		c.add(topicsCheck, Warn, "no topic is tiered, so the bucket stays empty; set %s on one", c.mode.howToTier())
		return
	}
	c.add(topicsCheck, OK, "%s tiered", human.Count(tiered, "topic"))
}

func (c *checker) checkTieredTopic(name string, topic admin.Settings) {
	if c.mode.expiresAgainstPolicy(topic) {
		c.add(topicsCheck, Fail, "%s has an empty cleanup.policy, and Kafka expires its tiered records all the same; "+
			"set retention.ms=-1 and retention.bytes=-1 on it", name)
	}
	segmentMs, _ := strconv.ParseInt(topic.Get("segment.ms"), 10, 64)
	if segmentMs > maxSegmentAge.Milliseconds() && !c.Config.Storage.Backup.Enabled {
		c.add(topicsCheck, Warn, "while %s is quiet, its newest records can stay only on the brokers for %s or more; "+
			"lower its segment.ms, which acts at the next write. %s", name, human.Seconds(segmentMs/1000), c.mode.whatClosesASilentSegment())
	}
	// A negative local limit means no limit, or that of the whole log.
	isNegative := func(key string) bool { return strings.HasPrefix(topic.Get(key), "-") }
	if isNegative("local.retention.ms") && isNegative("local.retention.bytes") {
		c.add(topicsCheck, Warn, "%s keeps all its history on the brokers too; set its local.retention.ms or local.retention.bytes", name)
	}
	if topic.Get(admin.CopyDisableKey) == "true" {
		c.add(topicsCheck, Warn, "%s copies nothing; remove its remote.log.copy.disable", name)
	}
}
