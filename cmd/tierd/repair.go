package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/command/repair"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/segment"
)

type repairFlags struct {
	repair.Request
}

func repairCommand() *cobra.Command {
	var f repairFlags
	cmd := withEnv(&cobra.Command{
		Use:   "repair TOPIC",
		Short: "Rebuild a topic's damaged segments",
		Long: `Read all of a topic's stored segments, and replace each damaged one. Indexes and
manifests are made anew from the log. Records that the log has lost are taken
from a broker's disk, the backup or another segment, where one has them.

--accept-loss gives up the records that are nowhere, and keeps all sound batches.
Readers then go on past the loss. It prints its plan, and acts only with --apply.

The exit status is 1 while damage is left.`,
		Example:           "  tierd repair orders --config server.properties\n  tierd repair orders -p 1 --accept-loss --apply --config server.properties",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeTopic,
	}, f.run)
	cmd.Flags().Int32VarP(&f.Partition, "partition", "p", allPartitions, "repair only this `partition`")
	cmd.Flags().BoolVar(&f.Quick, "quick", false, "read a log only if its size, its indexes or its manifest show damage")
	cmd.Flags().BoolVar(&f.AcceptLoss, "accept-loss", false, "give up the records that no copy has")
	cmd.Flags().BoolVar(&f.AllowErased, "allow-erased", false, "use other copies though they may have records that were erased")
	cmd.Flags().BoolVar(&f.Apply, "apply", false, "repair the segments")
	return cmd
}

func (f *repairFlags) run(ctx context.Context, e *env.Env, out *report, args []string) error {
	if err := segment.CheckTopicName(args[0]); err != nil {
		return err
	}
	replacer, err := newReplacer(ctx, e)
	if err != nil {
		return err
	}
	var bar stepBar
	f.Topic = args[0]
	f.Progress = func(done, total int) { bar.show("reading segments", done, total) }
	f.Report = func(finding repair.Finding) {
		bar.clear()
		printRepair(out, finding)
	}
	totals, err := repair.Run(ctx, replacer, f.Request)
	bar.clear()
	if err != nil {
		return endOfRun(err, totals.Repaired > 0)
	}
	out.object(totals)
	checked := fmt.Sprintf("Checked %s", human.Count(totals.Segments, "segment"))
	switch {
	case totals.Damaged == 0:
		out.say("%s: none is damaged.", checked)
	case f.Apply:
		out.say("%s: %d damaged, %d repaired.", checked, totals.Damaged, totals.Repaired)
	default:
		out.say("%s: %d damaged. Nothing was changed. --apply repairs %d.", checked, totals.Damaged, totals.Repairable)
	}
	if totals.Repaired < totals.Damaged {
		return errFound
	}
	return nil
}

// printRepair prints at once, as a run can take hours.
func printRepair(out *report, f repair.Finding) {
	verdict := "REPAIR"
	if f.Repaired {
		verdict = "REPAIRED"
	} else if f.Obstacle != "" {
		verdict = "LEFT"
	}
	out.object(f)
	out.say("%-8s %s-%d offsets %d-%d: %s", verdict, f.Topic, f.Index, f.First, f.Last, f.Damage)
	detail := func(format string, args ...any) { out.say("         "+format, args...) }
	if f.Sources != nil {
		detail("Records are taken from %s.", strings.Join(f.Sources, ", and "))
	}
	for _, lost := range f.Lost {
		detail("No copy was found of offsets %d-%d.", lost.First, lost.Last)
	}
	if f.Undecided > 0 {
		detail("The outcome of %s is lost, which counts as an abort.", human.Count(f.Undecided, "transaction"))
	}
	for _, remark := range f.Remarks {
		detail("Note: %s.", remark)
	}
	if f.Obstacle != "" {
		detail("It stays as it is: %s.", f.Obstacle)
	}
	_ = out.flush() // An error stays for the end.
}
