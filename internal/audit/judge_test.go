package audit

import (
	"cmp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/admin"
	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func TestVerdicts(t *testing.T) {
	now, longAgo := time.Now(), time.Now().Add(-48*time.Hour)
	whole, headless := rsm.Listed{Modified: longAgo}, rsm.Listed{Manifest: -1, Modified: longAgo}
	served := rlmm.Summary{Served: true}
	for name, c := range map[string]struct {
		exists, isNamed, held bool
		summary               rlmm.Summary
		note                  *rsm.Note
		listed                rsm.Listed
		record                *segment.Metadata
		want                  verdict
	}{
		"after a loss of disks":         {note: &rsm.Note{ClusterID: "ours"}, listed: whole, want: unknown},
		"Aiven's, with no manifest":     {listed: headless, want: unknown},
		"another cluster's, deleted":    {note: &rsm.Note{ClusterID: "theirs", Deleted: longAgo}, listed: whole, want: foreign},
		"another cluster's, named":      {isNamed: true, note: &rsm.Note{ClusterID: "theirs"}, want: named},
		"deleted long ago":              {note: &rsm.Note{ClusterID: "ours", Deleted: longAgo}, want: deletedTopic},
		"just deleted":                  {summary: rlmm.Summary{Deleted: now}, want: inGrace},
		"hidden by ACLs, and named":     {isNamed: true, summary: served, listed: whole, record: &segment.Metadata{State: segment.CopyFinished}, want: inUse},
		"lost metadata, and named":      {exists: true, isNamed: true, listed: whole, want: unknown},
		"lost metadata and manifest":    {exists: true, listed: headless, want: unknown},
		"unknown in a served partition": {exists: true, summary: served, listed: whole, want: unknown},
		"the same, named":               {exists: true, isNamed: true, summary: served, listed: whole, want: named},
		"left behind":                   {exists: true, summary: served, listed: headless, want: failedCopy},
		"left behind, with no date":     {exists: true, summary: served, listed: rsm.Listed{Manifest: -1}, want: young},
		"being restored":                {exists: true, held: true, listed: rsm.Listed{Manifest: -1, Log: -1, Modified: longAgo}, want: inFlight},
		"a live broker's copy":          {exists: true, summary: served, listed: whole, record: &segment.Metadata{BrokerID: 1}, want: inFlight},
		"a vanished broker's copy":      {exists: true, summary: served, listed: whole, record: &segment.Metadata{BrokerID: 2}, want: failedCopy},
		"just expired":                  {exists: true, summary: served, record: &segment.Metadata{State: segment.DeleteStarted, EventTime: now.UnixMilli()}, want: inGrace},
	} {
		p := fake.Partition
		gc := Collector{
			Cluster:   admin.Cluster{ID: "ours", Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}}},
			OlderThan: 24 * time.Hour, Grace: time.Hour, summaries: map[segment.Partition]rlmm.Summary{p: c.summary},
		}
		if c.exists {
			gc.Cluster.Topics = map[string]admin.Topic{p.Topic: {ID: p.TopicID}}
		}
		if c.isNamed {
			gc.Named = []segment.UUID{p.TopicID}
		}
		if c.held {
			gc.holds = map[string]rlmm.Hold{p.Topic: {}}
		}
		if got := gc.judge(catalog.Partition{Partition: p, Note: c.note}, c.listed, *cmp.Or(c.record, &segment.Metadata{}), c.record != nil); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
