package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/command/gc"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/segment"
)

// noLife is the value of --life for the writers that have left no heartbeat.
const noLife = "none"

type gcFlags struct {
	topicIDs, lives, endGrace []string
	backup, olderThan         string
	apply                     bool
	// namesBackup is true for an empty --backup too, which must not turn the command into another.
	namesBackup func() bool
}

func gcCommand() *cobra.Command {
	var f gcFlags
	cmd := withEnv(&cobra.Command{
		Use:   "gc",
		Short: "List garbage in the bucket, and remove it",
		Long: `List the garbage that the daemons have not removed: deleted topics and segments,
failed copies and unfinished uploads. --apply removes it.

What is young, in flight, another cluster's or merely unknown stays, as it may be
the only copy. --topic-id removes such objects too, but never one that this
cluster's metadata has in use. For a topic that another cluster wrote, it also
needs --life, and that cluster must have been silent for --older-than.

Deleted segments stay for their grace. --end-grace removes a topic's at once.

--backup does nothing but remove the backup of one life, which must have been
silent for --older-than.`,
		Example: `  tierd gc --config server.properties
  tierd gc --end-grace orders --apply --config server.properties
  tierd gc --topic-id KXzouFfuSVe81Oxi-UVyfA --life 3Yq0mBevRXepQRExP4lTBg --apply --config server.properties`,
		Args: cobra.NoArgs,
	}, f.run)
	cmd.Flags().StringSliceVar(&f.topicIDs, "topic-id", nil, "also remove what is unknown under this topic `id`")
	cmd.Flags().StringSliceVar(&f.lives, "life", nil,
		"the `id` of a life whose cluster is gone for good, or "+noLife+" if a writer with no heartbeat is")
	cmd.Flags().StringSliceVar(&f.endGrace, "end-grace", nil,
		"remove the deleted segments of this `topic`, by name or id, though their grace has not ended")
	cmd.Flags().StringVar(&f.backup, "backup", "", "remove the backup of the life with this `id`, and nothing else")
	for _, other := range []string{"topic-id", "life", "end-grace"} {
		cmd.MarkFlagsMutuallyExclusive("backup", other)
	}
	cmd.Flags().StringVar(&f.olderThan, "older-than", "24h",
		"leave unfinished copies, and the topics of other clusters, that were written within this `age`")
	cmd.Flags().BoolVar(&f.apply, "apply", false, "remove the garbage")
	f.namesBackup = func() bool { return cmd.Flags().Changed("backup") }
	return cmd
}

func (f *gcFlags) run(ctx context.Context, e *env.Env, out *report, _ []string) error {
	collector, err := f.collector()
	if err != nil {
		return err
	}
	if err := e.Connect(ctx); err != nil {
		return err
	}
	collector.Bucket = e.Bucket
	collector.Metadata = e.Metadata
	collector.Cluster = e.Cluster
	collector.Grace = e.Config.Storage.DeleteGrace
	if f.namesBackup() {
		return f.collectBackup(ctx, collector, out)
	}

	tallies, err := collector.Collect(ctx)
	printTallies(out, tallies) // After an error, they still show how far it came.
	if err != nil {
		return failure{err}
	}
	f.printSummary(out, tallies)
	isNamedAndKept := func(t gc.Tally) bool { return !t.Garbage && slices.Contains(collector.NamedTopics, t.TopicID) }
	if f.apply && slices.ContainsFunc(tallies, isNamedAndKept) {
		return failure{errors.New("objects of a topic that --topic-id names were kept; the column WHY has the reason")}
	}
	return nil
}

func (f *gcFlags) collectBackup(ctx context.Context, collector *gc.Collector, out *report) error {
	lives, err := parseIDs([]string{f.backup})
	if err != nil {
		return fmt.Errorf("--backup: %w; give a life that `tierd ls` prints", err)
	}
	tally, err := collector.CollectBackup(ctx, lives[0])
	if err != nil {
		return failure{err}
	}
	out.object(tally)
	what := fmt.Sprintf("the backup of the life %s: %s, %s", tally.Life, human.Count(tally.Objects, "object"), human.Bytes(tally.Bytes))
	switch {
	case !tally.Garbage:
		return failure{fmt.Errorf("the backup of the life %s stays: %s", tally.Life, tally.Reason)}
	case f.apply:
		out.say("Removed %s.", what)
	default:
		out.say("Nothing was removed. --apply removes %s. It may be the only copy of that cluster's untiered topics.", what)
	}
	return nil
}

// collector returns a Collector with all that the flags say.
func (f *gcFlags) collector() (*gc.Collector, error) {
	named, err := parseIDs(f.topicIDs)
	if err != nil {
		return nil, err
	}
	lifeIDs := slices.DeleteFunc(slices.Clone(f.lives), func(life string) bool { return life == noLife })
	deadLives, err := parseIDs(lifeIDs)
	if err != nil {
		return nil, fmt.Errorf("--life: %w; give one that `tierd gc --topic-id ID` prints, or %s", err, noLife)
	}
	olderThan, err := human.ParseSpan(f.olderThan)
	if err != nil {
		return nil, err
	}
	return &gc.Collector{
		NamedTopics: named,
		DeadLives:   deadLives,
		NoLife:      slices.Contains(f.lives, noLife),
		EndGrace:    f.endGrace,
		OlderThan:   olderThan,
		Apply:       f.apply,
	}, nil
}

func printTallies(out *report, tallies []gc.Tally) {
	out.columns("VERDICT", "TOPIC", "ID", "SEGMENTS", "SIZE", "OPEN UPLOADS", "WHY")
	for _, tally := range tallies {
		verdict := "keep"
		if tally.Garbage {
			verdict = "garbage"
		}
		out.object(tally)
		out.row(verdict, tally.Topic, tally.TopicID, tally.Segments, human.Bytes(tally.Bytes), tally.Uploads, tally.Reason)
	}
}

func (f *gcFlags) printSummary(out *report, tallies []gc.Tally) {
	var segments, bytes int64
	for _, tally := range tallies {
		if tally.Garbage {
			segments += tally.Segments
			bytes += tally.Bytes
		}
	}
	switch {
	case segments == 0:
		out.say("No garbage.")
	case f.apply:
		out.say("Removed %s, %s.", human.Count(segments, "segment"), human.Bytes(bytes))
	default:
		out.say("Nothing was removed. --apply removes %s, %s.", human.Count(segments, "segment"), human.Bytes(bytes))
	}
}

func parseIDs(texts []string) ([]segment.UUID, error) {
	ids := make([]segment.UUID, len(texts))
	for i, text := range texts {
		if err := ids[i].UnmarshalText([]byte(text)); err != nil {
			return nil, err
		}
	}
	return ids, nil
}
