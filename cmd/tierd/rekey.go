package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/command/rekey"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/segment"
)

type rekeyFlags struct {
	rekey.Request
}

func rekeyCommand() *cobra.Command {
	var f rekeyFlags
	cmd := withEnv(&cobra.Command{
		Use:   "rekey [TOPIC]",
		Short: "Put stored segments under the current key pair",
		Long: `Put the stored segments of a topic, or of all topics, under the key pair that
encryption.key.pair.id names. Each keeps its own key, which that pair wraps anew,
so its log is copied inside the store. Every broker must have the pair already.

--encrypt and --new-keys download logs and upload them again. It prints its plan,
and acts only with --apply. ` + "`tierd ls --keys`" + ` then shows which pairs are still needed.

The exit status is 1 if a segment had to be skipped.`,
		Example:           "  tierd rekey --config server.properties\n  tierd rekey orders --encrypt --apply --config server.properties",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeTopic,
	}, f.run)
	cmd.Flags().BoolVar(&f.Encrypt, "encrypt", false, "encrypt the plain segments too")
	cmd.Flags().BoolVar(&f.NewKeys, "new-keys", false, "give each segment of another pair a new key of its own, as after a leak")
	cmd.Flags().BoolVar(&f.Apply, "apply", false, "change the segments")
	return cmd
}

var actionWords = map[rekey.Action]string{
	rekey.None: "nothing", rekey.Rewrap: "copy inside the store", rekey.Rewrite: "download and upload", rekey.Skip: "SKIP",
}

func (f *rekeyFlags) run(ctx context.Context, e *env.Env, out *report, args []string) error {
	if len(args) > 0 {
		f.Topic = args[0]
		if err := segment.CheckTopicName(f.Topic); err != nil {
			return err
		}
	}
	replacer, err := newReplacer(ctx, e)
	if err != nil {
		return err
	}
	var bar stepBar
	f.Progress = func(done, total int) { bar.show("segments", done, total) }
	f.Skipped = func(m segment.Metadata, why error) {
		bar.clear()
		warn(fmt.Errorf("%s offsets %d-%d are skipped: %w", m.ID.Partition, m.StartOffset, m.EndOffset, why))
	}
	tallies, err := rekey.Run(ctx, replacer, f.Request)
	bar.clear()
	counts := map[rekey.Action]int64{}
	out.columns("TOPIC", "KEY PAIR", "SEGMENTS", "SIZE", "WORK")
	for _, t := range tallies {
		out.object(t)
		noPair := "(plain)"
		if t.Action == rekey.Skip {
			noPair = "-"
		}
		out.row(t.Topic, cmp.Or(t.KeyPair, noPair), t.Segments, human.Bytes(t.Bytes), actionWords[t.Action])
		counts[t.Action] += t.Segments
	}
	changed := counts[rekey.Rewrap] + counts[rekey.Rewrite]
	if err != nil {
		return endOfRun(err, f.Apply && changed > 0)
	}
	what := fmt.Sprintf("%s under the pair %s", human.Count(changed, "segment"), e.Bucket.CurrentKeyPair())
	switch {
	case changed == 0:
		out.say("No segment is to be changed.")
	case f.Apply:
		out.say("Put %s.", what)
	default:
		out.say("Nothing was changed. --apply puts %s.", what)
	}
	out.say("Expired segments, deleted topics and the backup keep their pairs. Drop one from the ring only once `tierd ls --keys` does not show it.")
	if counts[rekey.Skip] > 0 {
		return errFound
	}
	return nil
}
