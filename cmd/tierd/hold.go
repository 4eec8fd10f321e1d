package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/command/control"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/segment"
)

type holdFlags struct {
	topicID string
	off     bool
}

// holdState is the output of `tierd hold --json`.
type holdState struct {
	Topic   string       `json:"topic"`
	TopicID segment.UUID `json:"topicId"`
	Held    bool         `json:"held"`
}

func holdCommand() *cobra.Command {
	var f holdFlags
	cmd := withEnv(&cobra.Command{
		Use:   "hold TOPIC",
		Short: "Keep all of a topic's objects in the bucket",
		Long: `Keep all of a topic's objects, through its retention, its deletion and gc, until
--off lifts the hold. It acts at once, and outlives the cluster.

Consumers still lose what expires. ` + "`tierd cat --include-expired`" + ` reads it, and
` + "`tierd restore --include-expired`" + ` brings it back.`,
		Example:           "  tierd hold orders --config server.properties\n  tierd hold orders --off --config server.properties",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeTopic,
	}, f.run)
	cmd.Flags().StringVar(&f.topicID, "topic-id", "", topicIDHelp)
	cmd.Flags().BoolVar(&f.off, "off", false, "lift the hold; what is past its grace is then removed")
	return cmd
}

func (f *holdFlags) run(ctx context.Context, e *env.Env, out *report, args []string) error {
	if err := control.Connect(ctx, e); err != nil {
		return err
	}
	topic, err := control.SelectTopic(ctx, e, args[0], f.topicID)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s, with the id %s,", topic.Name, topic.ID)
	if f.off {
		return liftHold(ctx, e, out, topic, name)
	}
	if err := control.Hold(ctx, e, topic.ID); err != nil {
		return failure{err}
	}
	out.object(holdState{Topic: topic.Name, TopicID: topic.ID, Held: true})
	out.say("%s is on hold: none of its objects is removed until `tierd hold %s --off`.", name, topic.Name)
	out.say("Records that are only on the brokers are kept once they are tiered or backed up.")
	return nil
}

func liftHold(ctx context.Context, e *env.Env, out *report, topic catalog.Topic, name string) error {
	holds, err := e.Metadata.Holds(ctx)
	if err != nil {
		return err
	}
	outcome := "is not on hold. Nothing was changed"
	if holds.Has(topic.ID) {
		if err := e.Metadata.LiftHold(ctx, topic.ID); err != nil {
			return failure{err}
		}
		outcome = "is no longer on hold. What is past its grace is removed now"
	}
	out.object(holdState{Topic: topic.Name, TopicID: topic.ID})
	out.say("%s %s.", name, outcome)
	return nil
}
