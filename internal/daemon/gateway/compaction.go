package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// The cleaner drops a tombstone from the broker's disk, and cannot drop the key's
// older records from the bucket. So as Kafka does for a plugin, the gateway lets
// no topic with a stored history become compacted.
//
// The gateway puts a policy that does not exist in the request. The broker then checks the
// client's rights and refuses that topic's change, and the gateway gives the reason.

// These are the policies that do not exist, and refusals has the reason that the client gets for each.
const (
	tieredPolicy = "refused-by-tierd"
	unsurePolicy = "unchecked-by-tierd"
)

var refusals = map[string]string{
	tieredPolicy: "tierd: this topic is tiered, or has records in the bucket, so it cannot be compacted: deleted keys would come back. " +
		"First remove local.retention.* from it, and delete those records or let them expire",
	unsurePolicy: "tierd cannot tell now whether this topic has records in the bucket, with which it must not be compacted; try again",
}

// policiesIn returns the values that a request would give to, or add to, each topic's cleanup.policy.
func policiesIn(request kmsg.Request) map[string][]*string {
	policies := map[string][]*string{}
	add := func(kind kmsg.ConfigResourceType, topic, key string, value *string) {
		if kind == kmsg.ConfigResourceTypeTopic && key == "cleanup.policy" && value != nil {
			policies[topic] = append(policies[topic], value)
		}
	}
	switch req := request.(type) {
	case *kmsg.AlterConfigsRequest:
		for _, r := range req.Resources {
			for _, c := range r.Configs {
				add(r.ResourceType, r.ResourceName, c.Name, c.Value)
			}
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, r := range req.Resources {
			for _, c := range r.Configs {
				if c.Op == kmsg.IncrementalAlterConfigOpSet || c.Op == kmsg.IncrementalAlterConfigOpAppend {
					add(r.ResourceType, r.ResourceName, c.Name, c.Value)
				}
			}
		}
	}
	return policies
}

// refuseCompaction changes the policies in request that the broker is to refuse.
func (g *gateway) refuseCompaction(ctx context.Context, request kmsg.Request) {
	ctx, cancel := context.WithTimeout(ctx, g.ReadTimeout)
	defer cancel()
	for topic, policies := range policiesIn(request) {
		for _, policy := range policies {
			if !strings.Contains(*policy, "compact") {
				continue
			}
			allowed, err := g.mayCompact(ctx, topic)
			switch {
			case errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException):
				// The policy stays, as the broker will refuse the topic's name.
			case err != nil:
				g.Report("checking a change to compaction", fmt.Errorf("%s: %w", topic, err))
				*policy = unsurePolicy
			case !allowed:
				*policy = tieredPolicy
			}
		}
	}
}

// mayCompact reports whether a topic is compacted already, or is not tiered and has no stored records.
func (g *gateway) mayCompact(ctx context.Context, topic string) (bool, error) {
	policy := g.Cluster.Policies(ctx, topic)[topic]
	if policy.Err != nil || policy.Tiered || policy.Compacted {
		return policy.Compacted, policy.Err
	}
	partitions, err := g.Cluster.Partitions(ctx, topic)
	if err != nil {
		return false, err
	}
	for _, p := range partitions {
		stored, err := g.hasStoredRecords(ctx, p)
		if stored || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (g *gateway) hasStoredRecords(ctx context.Context, p segment.Partition) (bool, error) {
	known, err := g.Metadata.Knows(ctx, p)
	if !known || err != nil {
		return false, err
	}
	h, err := g.Metadata.History(ctx, p)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(h.Segments, func(m segment.Metadata) bool { return m.EndOffset >= h.LogStart }), nil
}

// explainRefusals replaces the broker's error messages for the policies that refuseCompaction has put in request.
func explainRefusals(request kmsg.Request, response kmsg.Response) (changed bool) {
	policies := policiesIn(request)
	explain := func(topic string, code int16, message **string) {
		for _, policy := range policies[topic] {
			reason, refused := refusals[*policy]
			if refused && code == kerr.InvalidConfig.Code {
				*message = &reason
				changed = true
			}
		}
	}
	switch resp := response.(type) {
	case *kmsg.AlterConfigsResponse:
		for i, r := range resp.Resources {
			explain(r.ResourceName, r.ErrorCode, &resp.Resources[i].ErrorMessage)
		}
	case *kmsg.IncrementalAlterConfigsResponse:
		for i, r := range resp.Resources {
			explain(r.ResourceName, r.ErrorCode, &resp.Resources[i].ErrorMessage)
		}
	}
	return changed
}
