package control

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/segment"
)

// SelectTopic returns the name and the id of the one topic with a name that the cluster, the bucket or
// a backup has. If id is not empty, it must have that. A hold that was placed on a topic of which nothing is left counts too.
func SelectTopic(ctx context.Context, e *env.Env, name, id string) (catalog.Topic, error) {
	if err := segment.CheckTopicName(name); err != nil {
		return catalog.Topic{}, err
	}
	states, err := topicsNamed(ctx, e, name)
	if err != nil {
		return catalog.Topic{}, err
	}
	var named segment.UUID
	if named.UnmarshalText([]byte(id)) == nil {
		holds, err := e.Metadata.Holds(ctx)
		if states[named] != "" || holds.Has(named) || err != nil {
			return catalog.Topic{Name: name, ID: named}, err
		}
	}
	var lines []string
	for topic, state := range states {
		if len(states) == 1 && id == "" {
			return catalog.Topic{Name: name, ID: topic}, nil
		}
		lines = append(lines, fmt.Sprintf("\n  %s  %s", topic, state))
	}
	if lines == nil {
		return catalog.Topic{}, fmt.Errorf("neither the cluster nor the bucket has a topic %s%s; `tierd ls` shows those of the bucket", name, e.Bucket.Where())
	}
	slices.Sort(lines)
	return catalog.Topic{}, fmt.Errorf("nothing was changed; choose one of the topics that have had the name %s with --topic-id:%s", name, strings.Join(lines, ""))
}

// topicsNamed says where each of them is, by id.
func topicsNamed(ctx context.Context, e *env.Env, name string) (map[segment.UUID]string, error) {
	states := map[segment.UUID]string{}
	lives, err := recovery.Lives(ctx, e.Bucket)
	if err != nil {
		return nil, err
	}
	for _, life := range lives {
		for i := 0; life.Point != nil && i < len(life.Point.Topics); i++ {
			if topic := life.Point.Topics[i]; topic.Name == name {
				states[topic.ID] = "only in a backup"
			}
		}
	}
	stored, err := catalog.Topics(ctx, e.Bucket, name)
	for _, topic := range stored {
		states[topic.ID] = "only in the bucket"
	}
	if topic, exists := e.Cluster.Topics[name]; exists {
		states[topic.ID] = "in this cluster"
	}
	return states, err
}
