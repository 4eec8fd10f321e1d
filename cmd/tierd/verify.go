package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/command/inventory"
	"github.com/tierd/tierd/internal/command/verify"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

type verifyFlags struct {
	topicID string
	deep    bool
}

func verifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := withEnv(&cobra.Command{
		Use:   "verify [TOPIC]",
		Short: "Check the segments in the bucket",
		Long: `Check that each segment has its objects, at their sizes, and that no offsets are
missing between segments. If a broker answers, check that the bucket holds all
that the metadata says it does. --deep also downloads and checks every byte.

For each backup, plan the restore of its newest complete restore point, and name
every offset that it would lack. --deep reads all that the restore would.

The exit status is 1 if anything is damaged or missing.`,
		Example:           "  tierd verify --config server.properties\n  tierd verify orders --deep --config server.properties",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeTopic,
	}, f.run)
	cmd.Flags().StringVar(&f.topicID, "topic-id", "", topicIDHelp)
	cmd.Flags().BoolVar(&f.deep, "deep", false, "download and check every byte")
	return cmd
}

func (f *verifyFlags) run(ctx context.Context, e *env.Env, out *report, args []string) error {
	verifier := verify.Verifier{Bucket: e.Bucket, Deep: f.deep}
	if err := e.Connect(ctx); err != nil {
		warn("the metadata is not compared: " + err.Error())
	} else {
		verifier.Metadata = e.Metadata
	}
	// If the bucket lacks the topic, the check goes on, as the metadata may say that it should be there.
	topics, selectErr := selectTopics(ctx, e, args, f.topicID)
	if selectErr != nil && !errors.Is(selectErr, catalog.ErrNoTopic) {
		return selectErr
	}

	bar := f.showProgress(ctx, &verifier, topics)
	verifier.Report = func(problem verify.Problem) {
		_ = bar.Clear()
		printProblem(out, problem)
	}
	isWanted := func(p segment.Partition) bool {
		nameMatches := len(args) == 0 || p.Topic == args[0]
		idMatches := f.topicID == "" || p.TopicID.String() == f.topicID
		return nameMatches && idMatches
	}
	totals, err := verifier.Verify(ctx, topics, isWanted)
	_ = bar.Clear()
	if err != nil {
		return err
	}
	backups, err := f.verifyBackups(ctx, e, topics, verify.BackupVerifier{
		IsWanted: isWanted, Whole: len(args) == 0 && f.topicID == "", Report: verifier.Report,
	})
	if err != nil {
		return err
	}
	if selectErr != nil && totals.Problems == 0 && backups == nil {
		return selectErr
	}
	if len(topics) == 0 && len(args) == 0 && backups == nil {
		out.say("The bucket holds no topic%s.", e.Bucket.Where())
	}
	for _, backup := range backups {
		printCheckedBackup(out, backup)
		totals.Problems += backup.Problems
	}
	out.object(totals)
	out.say("Checked %s, %s: %s.", human.Count(totals.Segments, "segment"), human.Bytes(totals.Bytes), human.Count(totals.Problems, "problem"))
	if totals.Problems > 0 {
		return errFound
	}
	return nil
}

func (f *verifyFlags) verifyBackups(
	ctx context.Context, e *env.Env, topics []catalog.Topic, verifier verify.BackupVerifier,
) (_ []verify.CheckedBackup, err error) {
	verifier.Bucket = e.Bucket
	verifier.Deep = f.deep
	if e.Config.Storage.Backup.Enabled && e.Metadata != nil {
		verifier.Expected = e.Metadata.Life()
	}
	verifier.Reader, err = e.Reader("")
	if err != nil {
		return nil, err
	}
	return verifier.Verify(ctx, topics)
}

func printCheckedBackup(out *report, b verify.CheckedBackup) {
	out.object(b)
	if b.Point.IsZero() {
		return
	}
	verdict := "It is whole."
	if b.Problems > 0 {
		verdict = fmt.Sprintf("The backup has %s.", human.Count(b.Problems, "problem"))
	}
	out.say("The restore point of %s, in the life %s, takes %s of %s from the backup. %s",
		human.Time(b.Point), b.Life, human.Bytes(b.Bytes), human.Count(b.Partitions, "partition"), verdict)
	for _, warning := range b.Warnings {
		out.say("At that point, %s.", warning)
	}
}

// showProgress makes the verifier draw a bar, if standard error is a terminal: of bytes in a deep check, and else of partitions.
// Elsewhere nothing is written there, since cron sends mail for any output, and a log would fill with it.
func (f *verifyFlags) showProgress(ctx context.Context, verifier *verify.Verifier, topics []catalog.Topic) *progressbar.ProgressBar {
	bar := newBar("checking", 0)
	if f.deep && isTerminal(os.Stderr) {
		bar = newBar("reading", storedBytes(ctx, verifier.Bucket, topics), progressbar.OptionShowBytes(true))
	}
	verifier.Read = func(n int) { _ = bar.Add(n) }
	if !isTerminal(os.Stderr) {
		return bar
	}
	verifier.Progress = func(p verify.Progress) {
		switch {
		case p.Waiting:
			_ = bar.Finish()
			warn("some offsets are in no segment; waiting to see whether retention has just removed them")
		case !f.deep:
			if bar.GetMax() < p.Partitions {
				bar.ChangeMax(p.Partitions)
			}
			bar.Describe(human.Count(p.Segments, "segment") + " checked; partitions")
			_ = bar.Set(p.Done)
		}
	}
	return bar
}

// storedBytes is only for the progress bar, so it ignores errors. The check itself reports them.
func storedBytes(ctx context.Context, bucket *rsm.Bucket, topics []catalog.Topic) (size int64) {
	measure := func(ctx context.Context, p catalog.Partition) (int64, error) {
		usage, _ := inventory.Measure(ctx, bucket, p)
		return usage.Bytes, ctx.Err()
	}
	var partitions []catalog.Partition
	for _, topic := range topics {
		partitions = append(partitions, topic.Partitions...)
	}
	for bytes := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), rsm.ParallelListings, measure) {
		size += bytes
	}
	return size
}

// printProblem prints at once, as a check can take hours.
func printProblem(out *report, p verify.Problem) {
	var offsets string
	switch {
	case p.First >= 0 && p.Last >= 0:
		offsets = fmt.Sprintf(" offsets %d-%d", p.First, p.Last)
	case p.First >= 0:
		offsets = fmt.Sprintf(" from offset %d", p.First)
	}
	out.object(p)
	if p.Topic == "" {
		out.say("%-8s %s", strings.ToUpper(p.Kind), p.Detail)
	} else {
		out.say("%-8s %s-%d%s: %s", strings.ToUpper(p.Kind), p.Topic, p.Index, offsets, p.Detail)
	}
	_ = out.flush() // An error stays for the end.
}
