package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/kafka/clusterstate"
)

// Positions are those of a cluster's groups.
type Positions struct {
	// ByTopic is keyed by the topics' names.
	ByTopic map[string][]clusterstate.Position
	// Read has the groups of which ByTopic has all positions. Of the others it has none.
	Read map[clusterstate.Group]bool
}

// Positions implements [BackupClient].
func (k KafkaBackup) Positions(ctx context.Context, known []clusterstate.Group) (Positions, error) {
	listed, listErr := k.kafka.admin.ListGroups(ctx)
	names := map[bool]map[string]bool{false: {}, true: {}} // The first key says whether they are share groups.
	for _, g := range known {
		names[g.Share][g.Name] = true
	}
	for _, g := range listed {
		names[g.ProtocolType == "share"][g.Group] = true
	}
	p := Positions{ByTopic: map[string][]clusterstate.Position{}, Read: map[clusterstate.Group]bool{}}
	consumersErr := k.addCommitted(ctx, p, slices.Sorted(maps.Keys(names[false])))
	sharesErr := k.addShareStarts(ctx, p, slices.Sorted(maps.Keys(names[true])))
	return p, cmp.Or(listErr, consumersErr, sharesErr)
}

// isAbsent reports whether an error only says that a group or a topic has been deleted.
func isAbsent(err error) bool {
	return errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// A groupReading is the answer for one group.
type groupReading struct {
	group   clusterstate.Group
	byTopic map[string][]clusterstate.Position
	err     error
}

func newGroupReading(group clusterstate.Group, err error) *groupReading {
	r := &groupReading{group: group, byTopic: map[string][]clusterstate.Position{}}
	r.fail(err)
	return r
}

func (r *groupReading) fail(err error) {
	if !isAbsent(err) {
		r.err = cmp.Or(r.err, err)
	}
}

func (r *groupReading) add(topic string, position clusterstate.Position, err error) {
	r.fail(err)
	if err == nil && position.Offset >= 0 {
		position.Group = r.group
		r.byTopic[topic] = append(r.byTopic[topic], position)
	}
}

// addTo adds all of the group's positions, or none.
func (r *groupReading) addTo(p Positions) error {
	if r.err != nil {
		return fmt.Errorf("the group %q: %w", r.group.Name, r.err)
	}
	p.Read[r.group] = true
	for topic, positions := range r.byTopic {
		p.ByTopic[topic] = append(p.ByTopic[topic], positions...)
	}
	return nil
}

func (k KafkaBackup) addCommitted(ctx context.Context, p Positions, groups []string) (err error) {
	answers := k.kafka.admin.FetchManyOffsets(ctx, groups...)
	for _, name := range groups {
		answer, ok := answers[name]
		if !ok {
			answer.Err = errMalformedReply
		}
		r := newGroupReading(clusterstate.Group{Name: name}, answer.Err)
		for _, o := range answer.Fetched.Sorted() {
			r.add(o.Topic, clusterstate.Position{Index: o.Partition, Offset: o.At, Metadata: o.Metadata}, o.Err)
		}
		err = cmp.Or(err, r.addTo(p))
	}
	return err
}

func (k KafkaBackup) addShareStarts(ctx context.Context, p Positions, groups []string) error {
	if len(groups) == 0 {
		return nil
	}
	answers, err := k.kafka.admin.DescribeShareGroupOffsets(ctx, groups...)
	for _, answer := range answers.Sorted() {
		r := newGroupReading(clusterstate.Group{Name: answer.Group, Share: true}, answer.Err)
		for _, o := range answer.Offsets.Sorted() {
			r.add(o.Topic, clusterstate.Position{Index: o.Partition, Offset: o.StartOffset}, o.Err)
		}
		err = cmp.Or(err, r.addTo(p))
	}
	return err
}

// SetPositions implements [BackupClient]. It gives no leader epochs, as a restored topic's begin anew.
func (k KafkaBackup) SetPositions(ctx context.Context, group clusterstate.Group, topic string, positions []clusterstate.Position) error {
	offsets := kadm.Offsets{}
	for _, p := range positions {
		offsets.Add(kadm.Offset{Topic: topic, Partition: p.Index, At: p.Offset, LeaderEpoch: -1, Metadata: p.Metadata})
	}
	if !group.Share {
		answers, err := k.kafka.admin.CommitOffsets(ctx, group.Name, offsets)
		return cmp.Or(err, answers.Error())
	}
	answers, err := k.kafka.admin.AlterShareGroupOffsets(ctx, group.Name, offsets)
	for _, partitionErr := range answers[topic] {
		err = cmp.Or(err, partitionErr)
	}
	return err
}

// Committing implements [BackupClient].
func (k KafkaBackup) Committing(ctx context.Context) ([]string, error) {
	listed, err := k.kafka.admin.ListTransactions(ctx, nil, []string{"PrepareCommit"})
	return listed.TransactionalIDs(), err
}
