package gc

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func TestVerdicts(t *testing.T) {
	now, longAgo := time.Now(), time.Now().Add(-48*time.Hour)
	whole, noManifest := rsm.Listed{Modified: longAgo}, rsm.Listed{Manifest: -1, Modified: longAgo}
	served := rlmm.Summary{Served: true}
	ours, earlier := segment.UUID{1}, segment.UUID{2}
	for name, c := range map[string]struct {
		exists, isNamed, locked bool
		summary                 rlmm.Summary
		descriptor              *rsm.Descriptor
		listed                  rsm.Listed
		record                  *segment.Metadata
		want                    verdict
	}{
		"after a loss of disks":                 {descriptor: &rsm.Descriptor{ClusterID: "ours"}, listed: whole, want: unknown},
		"Aiven's, with no manifest":             {listed: noManifest, want: unknown},
		"another cluster's, deleted":            {descriptor: &rsm.Descriptor{ClusterID: "theirs", Deleted: longAgo}, listed: whole, want: foreign},
		"ours, named":                           {isNamed: true, descriptor: &rsm.Descriptor{ClusterID: "ours", Life: ours}, want: namedByUser},
		"deleted long ago":                      {descriptor: &rsm.Descriptor{ClusterID: "ours", Life: ours, Deleted: longAgo}, want: deletedTopic},
		"said to be deleted in an earlier life": {descriptor: &rsm.Descriptor{ClusterID: "ours", Life: earlier, Deleted: longAgo}, want: unknown},
		"said to be deleted in no life":         {descriptor: &rsm.Descriptor{ClusterID: "ours", Deleted: longAgo}, want: unknown},
		"just deleted, and named":               {isNamed: true, summary: rlmm.Summary{Deleted: now}, want: inGrace},
		"hidden by ACLs, unclaimed, and named":  {isNamed: true, summary: rlmm.Summary{Segments: 1}, listed: whole, want: unknown},
		"lost metadata, and only indexes":       {exists: true, listed: rsm.Listed{Manifest: -1, Log: -1, Modified: longAgo}, want: unknown},
		"just deleted":                          {summary: rlmm.Summary{Deleted: now}, want: inGrace},
		"hidden by ACLs, and named":             {isNamed: true, summary: served, listed: whole, record: &segment.Metadata{State: segment.CopyFinished}, want: inUse},
		"lost metadata, and named":              {exists: true, isNamed: true, listed: whole, want: unknown},
		"lost metadata and manifest":            {exists: true, listed: noManifest, want: unknown},
		"unknown in a served partition":         {exists: true, summary: served, listed: whole, want: unknown},
		"the same, named":                       {exists: true, isNamed: true, summary: served, listed: whole, want: namedByUser},
		"overlooked by its claim, and named":    {exists: true, isNamed: true, summary: rlmm.Summary{Served: true, Claimed: now, LogStart: 10}, listed: whole, want: unknown},
		"left behind":                           {exists: true, summary: served, listed: noManifest, want: failedCopy},
		"left behind, with no date":             {exists: true, summary: served, listed: rsm.Listed{Manifest: -1}, want: tooYoung},
		"being restored":                        {exists: true, locked: true, listed: rsm.Listed{Manifest: -1, Log: -1, Modified: longAgo}, want: inFlight},
		"a live broker's copy":                  {exists: true, summary: served, listed: whole, record: &segment.Metadata{BrokerID: 1}, want: inFlight},
		"a vanished broker's copy":              {exists: true, summary: served, listed: whole, record: &segment.Metadata{BrokerID: 2}, want: failedCopy},
		"just expired":                          {exists: true, summary: served, record: &segment.Metadata{State: segment.DeleteStarted, EventTime: now.UnixMilli()}, want: inGrace},
	} {
		p := fake.Partition
		gc := Collector{
			Cluster:   admin.Cluster{ID: "ours", Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}}},
			OlderThan: 24 * time.Hour, Grace: time.Hour, life: ours, summaries: map[segment.Partition]rlmm.Summary{p: c.summary},
		}
		if c.exists {
			gc.Cluster.Topics = map[string]admin.Topic{p.Topic: {ID: p.TopicID}}
		}
		if c.isNamed {
			gc.NamedTopics = []segment.UUID{p.TopicID}
		}
		if c.locked {
			gc.restoreLocks = map[string]rlmm.RestoreLock{p.Topic: {}}
		}
		var o origin
		if c.descriptor != nil {
			o = origin{clusterID: c.descriptor.ClusterID, lives: []segment.UUID{c.descriptor.Life}}
		}
		s := candidate{Listed: c.listed, record: c.record}
		if got := gc.segmentVerdict(catalog.Partition{Partition: p, Descriptor: c.descriptor}, o, s); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAnotherClustersTopicGoesOnlyOnceThatIsGone(t *testing.T) {
	now, longAgo := time.Now(), time.Now().Add(-48*time.Hour)
	theirs, nextLife := segment.UUID{2}, segment.UUID{3}
	for name, c := range map[string]struct {
		change func(*Collector, *origin)
		want   string // a part of the reason
	}{
		"named, silent and old": {func(*Collector, *origin) {}, namedByUser.reason},
		"its life is not named": {func(c *Collector, _ *origin) { c.DeadLives, c.NoLife = nil, true }, "--life " + theirs.String()},
		"it runs":               {func(c *Collector, _ *origin) { c.protections.Lives[theirs].Heartbeat = now }, "was running"},
		"it ran a moment ago, and age does not matter": {
			func(c *Collector, _ *origin) {
				c.OlderThan, c.protections.Lives[theirs].Heartbeat = 0, now.Add(-10*time.Minute)
			}, "was running"},
		"it has lost its metadata, and runs on": {
			func(c *Collector, _ *origin) {
				c.protections.Lives[nextLife] = &rlmm.Life{ID: nextLife, ClusterID: "theirs", Heartbeat: now}
			}, "was running"},
		"a recent upload":         {func(_ *Collector, o *origin) { o.lastUpload = now }, "younger than"},
		"no heartbeat":            {func(_ *Collector, o *origin) { o.lives = nil }, "--life none"},
		"no heartbeat, and named": {func(c *Collector, o *origin) { o.lives, c.NoLife = nil, true }, namedByUser.reason},
	} {
		gc := &Collector{
			OlderThan: 24 * time.Hour, DeadLives: []segment.UUID{theirs}, life: segment.UUID{1},
			protections: rlmm.Protections{Lives: map[segment.UUID]*rlmm.Life{theirs: {ID: theirs, ClusterID: "theirs", Heartbeat: longAgo}}},
		}
		o := origin{clusterID: "theirs", lives: []segment.UUID{theirs}, hasUploads: true, lastUpload: longAgo}
		c.change(gc, &o)
		if got := gc.namedTopicVerdict(o); !strings.Contains(got.reason, c.want) || got.garbage != (c.want == namedByUser.reason) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestEndGraceNamesOneTopic(t *testing.T) {
	topics := []catalog.Topic{{Name: "pay", ID: segment.UUID{1}}, {Name: "pay", ID: segment.UUID{2}}, {Name: "orders", ID: segment.UUID{3}}}
	bucket, err := rsm.New(fake.NewStore(), rsm.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]segment.UUID{"pay": {}, "ordres": {}, "orders": {3}, segment.UUID{2}.String(): {2}} {
		gc := Collector{Bucket: bucket, EndGrace: []string{name}}
		err := gc.resolveEndGrace(topics)
		if (err != nil) != (want == segment.UUID{}) {
			t.Errorf("%s: %v", name, err)
		}
		for _, topic := range topics {
			if gc.endsGrace(segment.Partition{Topic: topic.Name, TopicID: topic.ID}) != (topic.ID == want) {
				t.Errorf("%s is wrong about the grace of %s", name, topic.ID)
			}
		}
	}
}
