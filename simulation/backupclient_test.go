package simulation

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/segment"
)

// A backupClient is the model's admin.BackupClient. The model has one group, and no transactions, ACLs or quotas.
type backupClient struct{ adminClient }

var theGroup = clusterstate.Group{Name: "readers"}

type fetcher struct {
	adminClient
	broker int32
	waits  bool
}

func (b backupClient) NewFetcher(broker int32, wait time.Duration) (admin.Fetcher, error) {
	return fetcher{b.adminClient, broker, wait > 0}, nil
}

func (fetcher) Close() {}

func (f fetcher) Fetch(ctx context.Context, from map[segment.Partition]admin.FetchPosition) (map[segment.Partition]admin.Fetched, error) {
	if f.waits && !f.w.sleep(ctx, time.Second) { // Records come only every few seconds.
		return nil, ctx.Err()
	}
	answers := map[segment.Partition]admin.Fetched{}
	return answers, f.ask(ctx, "Fetch", f.broker, func(c *cluster) error {
		for id, position := range from {
			l, err := c.logOn(f.broker, id, position.LeaderEpoch < 0)
			if err == nil && l.p.id != id {
				err = kerr.UnknownTopicID
			}
			answers[id] = admin.Fetched{Err: err}
			if err == nil {
				answers[id] = l.answerFetch(position)
			}
		}
		return nil
	})
}

// answerFetch gives a few records at a time. It refuses those that only the bucket has.
func (l *localLog) answerFetch(from admin.FetchPosition) admin.Fetched {
	epoch, epochEnd := l.endOfEpoch(from.LastEpoch)
	switch {
	case from.LeaderEpoch >= 0 && from.LeaderEpoch != l.p.epoch:
		return admin.Fetched{Err: kerr.FencedLeaderEpoch}
	case from.Offset < l.localStart() || (from.LastEpoch >= 0 && epochEnd < 0):
		return admin.Fetched{Err: kerr.OffsetOutOfRange}
	case from.LastEpoch >= 0 && (epoch < from.LastEpoch || epochEnd < from.Offset):
		return admin.Fetched{Diverged: true}
	case from.Offset > l.end():
		return admin.Fetched{Err: kerr.OffsetOutOfRange}
	}
	answer := admin.Fetched{HighWatermark: l.end()}
	for offset := from.Offset; offset < l.end() && len(answer.Batches) < 1000; offset++ {
		answer.Batches = append(answer.Batches, l.at(offset).batch...)
	}
	return answer
}

func (b backupClient) Positions(ctx context.Context, _ []clusterstate.Group) (admin.Positions, error) {
	all := admin.Positions{ByTopic: map[string][]clusterstate.Position{}, Read: map[clusterstate.Group]bool{}}
	return all, b.ask(ctx, "OffsetFetch", admin.AnyBroker, func(c *cluster) error {
		all.Read[theGroup] = true
		for _, p := range c.partitions() {
			all.ByTopic[p.id.Topic] = append(all.ByTopic[p.id.Topic], clusterstate.Position{Group: theGroup, Index: p.id.Index, Offset: p.position})
		}
		return nil
	})
}

func (b backupClient) SetPositions(ctx context.Context, _ clusterstate.Group, name string, positions []clusterstate.Position) error {
	return b.ask(ctx, "OffsetCommit", admin.AnyBroker, func(c *cluster) error {
		t := c.topics[name]
		if t == nil {
			return kerr.UnknownTopicOrPartition
		}
		for _, position := range positions {
			p := t.partitions[position.Index]
			p.position = position.Offset
			if t.restoring && position.Offset > int64(len(p.last.lineage())) {
				c.w.fail("%s: the group is put at offset %d, and would skip new records", p, position.Offset)
			}
		}
		return nil
	})
}

func (backupClient) Committing(context.Context) ([]string, error)          { return nil, nil }
func (backupClient) ACLs(context.Context) ([]clusterstate.ACL, error)      { return nil, nil }
func (backupClient) Quotas(context.Context) ([]clusterstate.Quota, error)  { return nil, nil }
func (backupClient) ScramUsers(context.Context) ([]string, error)          { return nil, nil }
func (backupClient) LackedRights(context.Context, int32) ([]string, error) { return nil, nil }
func (backupClient) CreateACLs(context.Context, []clusterstate.ACL) error  { return nil }
func (backupClient) SetQuotas(context.Context, []clusterstate.Quota) error { return nil }
