package admin

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/kafka/clusterstate"
)

// A BackupClient is what a backup and its restore ask of the brokers, besides what a [Client] does. [KafkaBackup] is the real one.
type BackupClient interface {
	// NewFetcher returns a reader of one broker's logs. Its fetches wait so long for a record, if there is none.
	NewFetcher(broker int32, wait time.Duration) (Fetcher, error)
	// Positions returns those of all groups, and of the known ones even if a listing leaves them out, as it does
	// while their coordinator is down. After an error it still returns what it could read.
	Positions(ctx context.Context, known []clusterstate.Group) (Positions, error)
	// Committing returns the transactional ids whose commits are decided, and may lack some of their transaction markers.
	Committing(ctx context.Context) ([]string, error)
	// ACLs fails with kerr.SecurityDisabled if the cluster has no authorizer.
	ACLs(ctx context.Context) ([]clusterstate.ACL, error)
	// Quotas returns the client quotas.
	Quotas(ctx context.Context) ([]clusterstate.Quota, error)
	// ScramUsers returns the names of the users that have SCRAM passwords.
	ScramUsers(ctx context.Context) ([]string, error)
	// LackedRights returns the ACLs that tierd lacks, and without which a listing leaves things out and does not say so.
	LackedRights(ctx context.Context, broker int32) ([]string, error)

	// SetPositions moves a group that has no members, in one topic.
	SetPositions(ctx context.Context, group clusterstate.Group, topic string, positions []clusterstate.Position) error
	// CreateACLs succeeds for those that exist.
	CreateACLs(ctx context.Context, acls []clusterstate.ACL) error
	// SetQuotas changes the given limits, and leaves the others.
	SetQuotas(ctx context.Context, quotas []clusterstate.Quota) error
}

// KafkaBackup is the [BackupClient] of a real cluster.
type KafkaBackup struct {
	kafka Kafka
	// options are those of the client, from which each fetcher makes one of its own.
	options []kgo.Opt
}

// NewKafkaBackup returns a [BackupClient] that asks through client. It makes no request itself.
func NewKafkaBackup(client *kgo.Client) KafkaBackup {
	return KafkaBackup{kafka: NewKafka(client), options: client.Opts()}
}
