package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/command/control"
	"github.com/tierd/tierd/internal/env"
)

type pauseFlags struct {
	off, skipVerify bool
}

// pauseState is the output of `tierd pause --json`.
type pauseState struct {
	Paused bool      `json:"paused"`
	Since  time.Time `json:"pausedSince,omitzero"`
	Moved  bool      `json:"moved,omitempty"`
}

func pauseCommand() *cobra.Command {
	var f pauseFlags
	cmd := withEnv(&cobra.Command{
		Use:   "pause",
		Short: "Stop the cluster's uploads and deletes, to move its bucket",
		Long: `Stop all uploads and deletes of the cluster, its backup's too. Readers are served
as before, and new segments wait on the brokers' disks. It acts at once.

--off ends the pause, if all brokers use the store of these settings. If that is a
complete copy of the cluster's store, which it verifies, it takes its place.`,
		Example: "  tierd pause --config server.properties\n  tierd pause --off --config server.properties",
		Args:    cobra.NoArgs,
	}, f.run)
	cmd.Flags().BoolVar(&f.off, "off", false, "end the pause")
	cmd.Flags().BoolVar(&f.skipVerify, "skip-verify", false, "with --off, move to a copy though it has problems that tierd verify finds")
	return cmd
}

func (f *pauseFlags) run(ctx context.Context, e *env.Env, out *report, _ []string) error {
	if err := control.Connect(ctx, e); err != nil {
		return err
	}
	if f.off {
		return f.resume(ctx, e, out)
	}
	if err := control.Pause(ctx, e); err != nil {
		return failure{err}
	}
	out.object(pauseState{Paused: true, Since: e.Metadata.PausedSince()})
	out.say("The cluster is paused: no segment is added or removed, and the backup rests, until `tierd pause --off`.")
	out.say("The brokers' disks fill meanwhile. `tierd status` says how long they last.")
	return nil
}

func (f *pauseFlags) resume(ctx context.Context, e *env.Env, out *report) error {
	if !e.Metadata.IsPaused() {
		out.object(pauseState{})
		out.say("The cluster is not paused. Nothing was changed.")
		return nil
	}
	if err := f.verifyIfCopy(ctx, e, out); err != nil {
		return err
	}
	r, err := control.Resume(ctx, e)
	if err != nil {
		return failure{err}
	}
	if r.Silence != nil {
		warn(r.Silence)
	}
	out.object(pauseState{Moved: r.HasMoved})
	if r.HasMoved {
		out.say("The cluster has moved to %s, which has every segment. It no longer uses its former store.", e.Config.Storage.Store)
	}
	out.say("The pause has ended.")
	return nil
}

// verifyIfCopy checks what the metadata alone cannot: the objects' sizes, and the backup.
func (f *pauseFlags) verifyIfCopy(ctx context.Context, e *env.Env, out *report) error {
	if err := e.Metadata.CheckStore(ctx); err != nil {
		return failure{err}
	}
	isCopy, err := e.Metadata.IsCopyOfStore(ctx)
	if err != nil || !isCopy || f.skipVerify {
		return err
	}
	err = new(verifyFlags).run(ctx, e, out, nil)
	if errors.Is(err, errFound) {
		return failure{errors.New("the copy has problems, so the cluster stays paused; finish the copy, " +
			"or if the former store has the same problems, add --skip-verify")}
	}
	return err
}
