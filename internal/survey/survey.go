// Package survey finds out how tiering goes for the partitions that one broker
// leads. It looks at the broker's files and at the metadata, and never asks the
// uploader: so lag grows when that hangs, is paused, or does not run at all.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Report is one look at a broker. Its JSON is that of `tierd status --json`.
type Report struct {
	Time       time.Time   `json:"time"`
	Broker     int32       `json:"broker"`
	StoreError string      `json:"storeError,omitempty"`
	Partitions []Partition `json:"partitions"`
	Disks      []Disk      `json:"disks"`
}

// A Partition is one that is tiered.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
	State State  `json:"state"`
	Why   string `json:"why,omitempty"`

	// Closed segments that are not in the bucket.
	WaitingSegments int       `json:"waitingSegments"`
	WaitingBytes    int64     `json:"waitingBytes"`
	WaitingSince    time.Time `json:"waitingSince,omitzero"`

	OpenBytes   int64     `json:"openBytes"`
	LocalBytes  int64     `json:"localBytes"`
	RemoteBytes int64     `json:"remoteBytes"`
	LastUpload  time.Time `json:"lastUpload,omitzero"`
	LostOffsets int64     `json:"lostOffsets"`

	// The bucket holds the offsets from Start up to RemoteEnd, and the broker those from LocalStart up to End.
	Start      int64 `json:"startOffset"`
	LocalStart int64 `json:"localStartOffset"`
	RemoteEnd  int64 `json:"remoteEndOffset"`
	End        int64 `json:"endOffset"`

	ID   segment.Partition `json:"-"`
	Note *rsm.Note         `json:"-"` // nil unless tierd serves its metadata
}

// A Surveyor holds what a survey needs.
type Surveyor struct {
	Broker   int32
	Offload  bool
	Client   *kgo.Client
	Metadata *rlmm.Manager
	// KafkasManager says that the broker runs Kafka's own metadata manager.
	KafkasManager bool
}

// Take surveys the broker, given how the store is doing.
func (s Surveyor) Take(ctx context.Context, store error) (r Report, err error) {
	r = Report{Time: time.Now(), Broker: s.Broker, Partitions: []Partition{}}
	if store != nil {
		r.StoreError = store.Error()
	}
	broker, err := admin.BrokerSettings(ctx, s.Client, s.Broker)
	if err != nil {
		return r, err
	}
	interval, _ := strconv.ParseInt(broker.Get("remote.log.manager.task.interval.ms"), 10, 64) // the broker has checked it
	all, err := s.gather(ctx)
	if err != nil {
		return r, err
	}
	growth := map[string]float64{}
	for _, f := range all {
		f.now, f.store, f.interval = r.Time, store, time.Duration(interval)*time.Millisecond
		f.dir, f.local, f.unreadable = readLog(broker.LogDirs(), f.summary.Partition)
		p, rate := f.assess()
		r.Partitions, growth[f.dir] = append(r.Partitions, p), growth[f.dir]+rate
	}
	slices.SortFunc(r.Partitions, func(a, b Partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	r.Disks = forecast(broker.LogDirs(), growth)
	return r, nil
}

// gather leaves out a partition whose leadership is moving.
func (s Surveyor) gather(ctx context.Context) (all []*facts, err error) {
	cluster, err := admin.Describe(ctx, s.Client)
	if err != nil {
		return nil, err
	}
	summaries, err := s.Metadata.Summaries()
	if err != nil {
		return nil, err
	}
	holds, _ := s.Metadata.Holds(ctx, false) // with no topic of ours, there are none
	led := map[string][]int32{}
	for name, t := range cluster.Topics {
		for _, p := range t.Partitions {
			if p.Leader == s.Broker {
				led[name] = append(led[name], p.Partition)
			}
		}
	}
	settings, err := admin.TopicSettings(ctx, s.Client, slices.Collect(maps.Keys(led))...)
	if err != nil {
		return nil, err
	}
	var names []string
	for name, indexes := range led {
		t, before := cluster.Topics[name], len(all)
		for _, index := range indexes {
			sum, known := summaries[t.Partition(index)]
			if err := settings[name].Err; known && errors.Is(err, kerr.TopicAuthorizationFailed) {
				return nil, fmt.Errorf("read the settings of %s: %w; grant tierd's principal the ACLs that docs/security.md lists", name, err)
			}
			if settings[name].Err != nil || !settings[name].Tiered(s.Offload) && (!s.Offload || !known) {
				continue
			}
			if !known {
				sum = rlmm.Summary{Partition: t.Partition(index), Offsets: rlmm.Range{First: -1, Last: -1}, LogStart: -1}
			}
			_, held := holds[name]
			all = append(all, &facts{Surveyor: s, summary: sum, settings: settings[name], held: held, cluster: cluster.ID, topic: t})
		}
		if len(all) > before {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	// These fail only for partitions that have no leader, and those are not ours.
	adm := kadm.NewClient(s.Client)
	starts, _ := adm.ListStartOffsets(ctx, names...)
	stables, _ := adm.ListCommittedOffsets(ctx, names...)
	ends, _ := adm.ListEndOffsets(ctx, names...)
	return slices.DeleteFunc(all, func(f *facts) (moving bool) {
		offset := func(listed kadm.ListedOffsets) int64 {
			o, ok := listed.Lookup(f.topic.Name, f.summary.Partition.Index)
			moving = moving || !ok || o.Err != nil
			return o.Offset
		}
		f.start, f.stable, f.end = offset(starts), offset(stables), offset(ends)
		return moving
	}), ctx.Err()
}
