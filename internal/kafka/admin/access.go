package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/clusterstate"
)

// maxChanges is how many ACLs or quotas one request changes. A controller refuses an operation of over 10,000 records.
const maxChanges = 2000

// ACLs implements [BackupClient]. They are sorted, so that the same ones compare as equal.
func (k KafkaBackup) ACLs(ctx context.Context) (acls []clusterstate.ACL, _ error) {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType = kmsg.ACLResourceTypeAny
	req.ResourcePatternType = kmsg.ACLResourcePatternTypeAny
	req.Operation = kmsg.ACLOperationAny
	req.PermissionType = kmsg.ACLPermissionTypeAny
	resp, err := req.RequestWith(ctx, k.kafka.client)
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Resources {
		for _, a := range r.ACLs {
			acls = append(acls, clusterstate.ACL{
				ResourceType: int8(r.ResourceType), ResourceName: r.ResourceName, PatternType: int8(r.ResourcePatternType),
				Principal: a.Principal, Host: a.Host, Operation: int8(a.Operation), Permission: int8(a.PermissionType),
			})
		}
	}
	slices.SortFunc(acls, compareACLs)
	return acls, kerr.ErrorForCode(resp.ErrorCode)
}

func compareACLs(a, b clusterstate.ACL) int {
	return cmp.Or(
		cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.ResourceName, b.ResourceName), cmp.Compare(a.PatternType, b.PatternType),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission),
	)
}

// CreateACLs implements [BackupClient]. Those on the cluster itself go last, as they may take away the right to create more.
func (k KafkaBackup) CreateACLs(ctx context.Context, acls []clusterstate.ACL) error {
	isOnCluster := func(a clusterstate.ACL) bool {
		return kmsg.ACLResourceType(a.ResourceType) == kmsg.ACLResourceTypeCluster
	}
	others := slices.DeleteFunc(slices.Clone(acls), isOnCluster)
	onCluster := slices.DeleteFunc(slices.Clone(acls), func(a clusterstate.ACL) bool { return !isOnCluster(a) })
	for _, kind := range [][]clusterstate.ACL{others, onCluster} {
		for some := range slices.Chunk(kind, maxChanges) {
			if err := k.createSomeACLs(ctx, some); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k KafkaBackup) createSomeACLs(ctx context.Context, acls []clusterstate.ACL) error {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, a := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceType(a.ResourceType), ResourceName: a.ResourceName,
			ResourcePatternType: kmsg.ACLResourcePatternType(a.PatternType), Principal: a.Principal, Host: a.Host,
			Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
	}
	resp, err := req.RequestWith(ctx, k.kafka.client)
	if err != nil {
		return err
	}
	if len(resp.Results) != len(acls) {
		return errMalformedReply
	}
	for i, result := range resp.Results {
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			return fmt.Errorf("that of %q on %q: %w %s", acls[i].Principal, acls[i].ResourceName, err, orEmpty(result.ErrorMessage))
		}
	}
	return nil
}

// Quotas implements [BackupClient]. They are sorted, so that the same ones compare as equal.
func (k KafkaBackup) Quotas(ctx context.Context) (quotas []clusterstate.Quota, _ error) {
	described, err := k.kafka.admin.DescribeClientQuotas(ctx, false, nil)
	byEntity := map[string]clusterstate.Quota{}
	for _, d := range described {
		q := clusterstate.Quota{Entity: map[string]*string{}, Limits: map[string]float64{}}
		for _, part := range d.Entity {
			q.Entity[part.Type] = part.Name
		}
		for _, limit := range d.Values {
			q.Limits[limit.Key] = limit.Value
		}
		entity, _ := json.Marshal(q.Entity) // A map of texts cannot fail.
		byEntity[string(entity)] = q
	}
	for _, entity := range slices.Sorted(maps.Keys(byEntity)) {
		quotas = append(quotas, byEntity[entity])
	}
	return quotas, err
}

// SetQuotas implements [BackupClient].
func (k KafkaBackup) SetQuotas(ctx context.Context, quotas []clusterstate.Quota) error {
	entries := make([]kadm.AlterClientQuotaEntry, len(quotas))
	for i, q := range quotas {
		for kind, name := range q.Entity {
			entries[i].Entity = append(entries[i].Entity, kadm.ClientQuotaEntityComponent{Type: kind, Name: name})
		}
		for key, limit := range q.Limits {
			entries[i].Ops = append(entries[i].Ops, kadm.AlterClientQuotaOp{Key: key, Value: limit})
		}
	}
	for some := range slices.Chunk(entries, maxChanges) {
		answers, err := k.kafka.admin.AlterClientQuotas(ctx, some)
		if err != nil {
			return err
		}
		for _, a := range answers {
			if a.Err != nil {
				return fmt.Errorf("that of %s: %w %s", a.Entity, a.Err, a.ErrMessage)
			}
		}
	}
	return nil
}

// ScramUsers implements [BackupClient].
func (k KafkaBackup) ScramUsers(ctx context.Context) ([]string, error) {
	users, err := k.kafka.admin.DescribeUserSCRAMs(ctx)
	return slices.Sorted(maps.Keys(users)), err
}

// probeName is that of no topic, group or transactional id. So only an ACL for all of them allows anything on it.
const probeName = "tierd-probe-of-rights"

// LackedRights implements [BackupClient]. A broker checks the rights before it looks a name up, so the requests change nothing.
func (k KafkaBackup) LackedRights(ctx context.Context, broker int32) (lacked []string, _ error) {
	at := k.kafka.at(broker)
	topicsReq := kmsg.NewPtrMetadataRequest()
	topicsReq.Topics = []kmsg.MetadataRequestTopic{{Topic: new(probeName)}}
	topicsReq.IncludeTopicAuthorizedOperations = true
	topics, topicsErr := topicsReq.RequestWith(ctx, at)
	groupsReq := kmsg.NewPtrDescribeGroupsRequest()
	groupsReq.Groups = []string{probeName}
	groups, groupsErr := groupsReq.RequestWith(ctx, at)
	transactionsReq := kmsg.NewPtrDescribeTransactionsRequest()
	transactionsReq.TransactionalIDs = []string{probeName}
	transactions, transactionsErr := transactionsReq.RequestWith(ctx, at)
	if err := cmp.Or(topicsErr, groupsErr, transactionsErr); err != nil {
		return nil, err
	}
	if len(topics.Topics) != 1 || len(groups.Groups) != 1 || len(transactions.TransactionStates) != 1 {
		return nil, errMalformedReply
	}
	const onTopics = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribeConfigs
	if topic := topics.Topics[0]; topic.ErrorCode == kerr.TopicAuthorizationFailed.Code || topic.AuthorizedOperations&onTopics != onTopics {
		lacked = append(lacked, "Read and DescribeConfigs on all topics")
	}
	if groups.Groups[0].ErrorCode == kerr.GroupAuthorizationFailed.Code {
		lacked = append(lacked, "Describe on all groups")
	}
	if transactions.TransactionStates[0].ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code {
		lacked = append(lacked, "Describe on all transactional ids")
	}
	return lacked, nil
}
