package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/internal/status"
	"github.com/tierd/tierd/rlmm"
)

const (
	watchDelay  = 2 * time.Second
	clearScreen = "\x1b[H\x1b[2J"
)

type statusFlags struct {
	watch bool
}

func statusCommand() *cobra.Command {
	var f statusFlags
	cmd := withEnv(&cobra.Command{
		Use:   "status",
		Short: "Show whether the partitions that a broker leads are being tiered",
		Long: `Show, for each tiered partition that this broker leads, what waits for its upload,
since when and why, and how long the disk will last.

It looks at the broker's files, the metadata and the store, and not at the
daemon, so run it on the broker's machine. The exit status is 1 if a partition
is stuck, the store fails or is not this cluster's, or the backup is behind.`,
		Example: "  tierd status --config /etc/kafka/server.properties --watch",
		Args:    cobra.NoArgs,
	}, f.run)
	cmd.Flags().BoolVar(&f.watch, "watch", false, "draw it again every few seconds")
	return cmd
}

func (f *statusFlags) run(ctx context.Context, e *env.Env, out *report, _ []string) error {
	if e.Config.Storage.BrokerID < 0 {
		return errors.New("node.id is missing; give the broker's own server.properties")
	}
	if f.watch {
		return watchStatus(ctx, e, out)
	}
	r, err := readStatus(ctx, e)
	if err != nil {
		return err
	}
	printStatus(out, r)
	isStuck := func(p status.Partition) bool { return p.State == status.Stuck }
	isBehind := r.BackupError != "" || (r.Backup != nil && r.Backup.IsBehind(e.Config.Storage.Backup.Interval))
	if r.StoreError != "" || isBehind || slices.ContainsFunc(r.Partitions, isStuck) {
		return errFound
	}
	return nil
}

// watchStatus prints the status again and again until ctx ends. A status that cannot be read is only a warning.
func watchStatus(ctx context.Context, e *env.Env, out *report) error {
	for {
		r, err := readStatus(ctx, e)
		if ctx.Err() != nil {
			return nil
		}
		if !out.json && isTerminal(os.Stdout) {
			fmt.Print(clearScreen)
		}
		if err != nil {
			warn(err)
		} else {
			printStatus(out, r)
		}
		if err := out.flush(); err != nil {
			return err
		}
		retry.Sleep(ctx, watchDelay)
	}
}

// readStatus fails only if the cluster does. A store that fails is a part of the report.
func readStatus(ctx context.Context, e *env.Env) (status.Report, error) {
	var probeErr error
	var probing sync.WaitGroup
	probing.Go(func() { probeErr = e.Probe(ctx, "status") })
	err := e.Reach(ctx)
	probing.Wait()
	if err != nil {
		return status.Report{}, err
	}
	if err := e.Load(ctx); err != nil {
		return status.Report{}, err
	}
	conditions := status.Conditions{StoreError: probeErr, KafkasManager: e.Config.KafkasManager()}
	if conditions.StoreError == nil && !conditions.KafkasManager {
		conditions.StoreError = e.StoreRefusal(ctx)
	}
	conditions.PausedSince = e.Metadata.PausedSince()
	conditions.Holds = e.Metadata.RecordedHolds()
	if conditions.StoreError == nil {
		stored, err := rlmm.ReadHolds(ctx, e.Bucket)
		maps.Copy(conditions.Holds, stored)
		conditions.StoreError = err
	}
	snapshot, err := e.Broker().Snapshot(ctx, e.Metadata)
	if err != nil {
		return status.Report{}, err
	}
	if conditions.StoreError == nil && !conditions.KafkasManager {
		e.Broker().FindRefusals(ctx, e.Metadata, snapshot)
	}
	r := status.NewReport(snapshot, conditions)
	if e.Config.Storage.Backup.Enabled && conditions.StoreError == nil {
		addBackup(ctx, e, &r)
	}
	return r, nil
}

func addBackup(ctx context.Context, e *env.Env, r *status.Report) {
	if e.Config.KafkasManager() {
		r.BackupError = "it needs tierd's metadata manager"
		return
	}
	life := e.Metadata.Life()
	newest, err := journal.ReadNewest(ctx, e.Bucket.Backup(life))
	if err != nil {
		r.BackupError = err.Error()
		return
	}
	r.Backup = new(journal.HealthOf(life, newest))
}

func printBackupStatus(out *report, health journal.Health) {
	const mostShown = 10
	if health.Complete.IsZero() {
		out.say("The backup has no complete restore point yet.")
	} else {
		out.say("The backup's newest restore point is %s old, of %s.", human.Age(health.Complete), human.Time(health.Complete))
	}
	for _, lack := range health.Lacking[:min(len(health.Lacking), mostShown)] {
		out.say("%s-%d holds up the next: the bucket lacks its offsets %d-%d.", lack.Topic, lack.Index, lack.First, lack.Last)
	}
	if len(health.Lacking) > mostShown {
		out.say("So do at least %d more.", len(health.Lacking)-mostShown)
	}
	if health.Lacking != nil {
		out.say("Unless they are still being uploaded, check that their leaders have backup.enable=true, and read their daemons' logs.")
	}
	for _, warning := range health.Warnings {
		out.say("In the backup, %s.", warning)
	}
}

func printStatus(out *report, r status.Report) {
	out.object(r)
	out.columns("PARTITION", "STATE", "WAITING", "OLDEST WAITING", "OPEN SEGMENT", "LOCAL", "REMOTE", "LAST UPLOAD", "WHY")
	for _, p := range r.Partitions {
		printPartitionStatus(out, p, r.StoreError)
	}
	if len(r.Partitions) == 0 {
		out.say("Broker %d leads no tiered partition.", r.Broker)
	}
	if r.StoreError != "" {
		out.say("The store fails: %s", r.StoreError)
	}
	for _, p := range r.Partitions {
		if p.Dropped > 0 {
			out.say("%s", admin.DroppedPastGateway(p.ID, p.Dropped))
		}
	}
	if !r.PausedSince.IsZero() {
		out.say("The cluster has been paused for %s: nothing is uploaded or removed until `tierd pause --off`.", human.Age(r.PausedSince))
	}
	for _, unexplained := range r.Unexplained {
		out.say("%s", unexplained)
	}
	for _, hold := range r.Holds {
		out.say("%s", hold)
	}
	for _, loss := range r.Losses {
		out.say("%s", loss)
	}
	if r.Backup != nil {
		printBackupStatus(out, *r.Backup)
	}
	if r.BackupError != "" {
		out.say("The backup fails: %s", r.BackupError)
	}
	for _, disk := range r.Disks {
		if disk.FullIn != nil {
			out.say("%s has %s free, and is full in about %s at this rate.",
				disk.Dir, human.Bytes(disk.FreeBytes), human.Seconds(*disk.FullIn))
		} else {
			out.say("%s has %s free, and no segments pile up.", disk.Dir, human.Bytes(disk.FreeBytes))
		}
	}
}

func printPartitionStatus(out *report, p status.Partition, storeError string) {
	state := string(p.State)
	if p.State != status.OK {
		state = strings.ToUpper(state)
	}
	waiting := "0"
	if p.WaitingSegments > 0 {
		waiting = fmt.Sprintf("%d seg, %s", p.WaitingSegments, human.Bytes(p.WaitingBytes))
	}
	lastUpload := "-"
	if !p.LastUpload.IsZero() {
		lastUpload = human.Age(p.LastUpload) + " ago"
	}
	why := p.Why
	switch {
	case why != "" && why == storeError:
		// The whole error is printed once, below the table.
		why = "the store fails, or is refused"
	case why == "" && p.LostOffsets > 0:
		why = human.Count(p.LostOffsets, "offset") + " lost before their copy"
	}
	out.row(p.ID, state, waiting, human.Age(p.WaitingSince),
		human.Bytes(p.OpenBytes), human.Bytes(p.LocalBytes), human.Bytes(p.RemoteBytes), lastUpload, why)
}
