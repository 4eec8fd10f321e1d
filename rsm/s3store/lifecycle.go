package s3store

import (
	"cmp"
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Lifecycle reports whether a rule of the bucket aborts all unfinished uploads
// under prefix, and whether one removes or archives any object there.
func (s *Store) Lifecycle(ctx context.Context, prefix string) (aborts, removes bool, err error) {
	out, err := s.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: s.bucket})
	if errorCode(err) == "NoSuchLifecycleConfiguration" {
		return false, false, nil
	} else if err != nil {
		return false, false, s.explain(err)
	}
	for _, rule := range out.Rules {
		filter := cmp.Or(rule.Filter, &types.LifecycleRuleFilter{})
		and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
		if rule.Status != types.ExpirationStatusEnabled || filter.Tag != nil || len(and.Tags) > 0 { // our objects have no tags
			continue
		}
		scope := aws.ToString(cmp.Or(filter.Prefix, and.Prefix, rule.Prefix)) //nolint:staticcheck // older rules have only that
		aborts = aborts || rule.AbortIncompleteMultipartUpload != nil && strings.HasPrefix(prefix, scope)
		takes := rule.Expiration != nil && (aws.ToInt32(rule.Expiration.Days) > 0 || rule.Expiration.Date != nil)
		for _, t := range rule.Transitions {
			takes = takes || t.StorageClass == types.TransitionStorageClassGlacier || t.StorageClass == types.TransitionStorageClassDeepArchive
		}
		removes = removes || takes && (strings.HasPrefix(prefix, scope) || strings.HasPrefix(scope, prefix))
	}
	return aborts, removes, nil
}
