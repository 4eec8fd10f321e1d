package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/lab"
)

// A bench is one run of the benchmark.
type bench struct {
	mb, runs int64
	dir      string
	store    lab.Store

	untiered, plugin, offload *subject
	peer                      *subject // It is nil if there is none.
}

type phase struct {
	name string
	run  func(*bench, context.Context) error
}

// The phases that compare the subjects, in order. Those from "restart" on restart the brokers.
// After them come [historyPhase], [backupPhase] and [largePhases].
var phases = []phase{
	{"main", (*bench).main}, {"beside", (*bench).beside}, {"gateway", (*bench).gateway}, {"tenfold", (*bench).tenfold},
	{"replica", (*bench).replica}, {"restore", (*bench).restore}, {"metadata", (*bench).metadata},
	{"restart", (*bench).restart}, {"partitions", (*bench).partitions}, {"limit", (*bench).limit}, {"paced", (*bench).paced},
	{"codecs", (*bench).codecs},
}

func benchCommand() *cobra.Command {
	var peer string
	var only, names []string
	for _, p := range phases {
		names = append(names, p.name)
	}
	names = append(names, historyPhase, backupPhase)
	for _, p := range largePhases {
		names = append(names, p.name)
	}
	b := &bench{}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure uploads and reads, behind a proxy shaped like S3",
		RunE: func(cmd *cobra.Command, _ []string) error {
			hasUnknownPhase := slices.ContainsFunc(only, func(name string) bool { return !slices.Contains(names, name) })
			badSize := b.mb < 16 || b.mb > 2000
			if badSize || b.runs < 1 || hasUnknownPhase {
				return errors.New("use an --mb from 16 to 2000, at least one run, and phases from " + strings.Join(names, ","))
			}
			b.untiered = newSubject("Untiered", false, lab.ClusterOptions{})
			b.plugin = newSubject("Plugin", true, lab.ClusterOptions{Settings: lab.Plugin(filepath.Join(lab.Root(), "bin/tierd-plugin.jar"))})
			b.offload = newSubject("Offload", true, lab.ClusterOptions{Offload: program()})
			if peer != "" {
				b.peer = newSubject("Peer", true, lab.ClusterOptions{Settings: lab.Peer(peer)})
			}
			defer b.printTable() // It also prints what was measured before a failure.
			return b.run(cmd.Context(), only)
		},
	}
	cmd.Flags().StringVar(&peer, "peer", "", "the class path of a plugin to compare with")
	cmd.Flags().Int64Var(&b.mb, "mb", 1024, "the backlog's size, in MiB")
	cmd.Flags().Int64Var(&b.runs, "runs", 3, "how many runs to take the medians of")
	cmd.Flags().StringSliceVar(&only, "only", names, "the phases to run")
	return cmd
}

// quietGC keeps the client's own collector, which would run every few fetches, out of what is measured.
func quietGC() {
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(256 << 20)
}

// usualGC undoes quietGC.
func usualGC() {
	debug.SetGCPercent(100)
	debug.SetMemoryLimit(math.MaxInt64)
}

func program() string { return filepath.Join(lab.Root(), "bin/tierd") }

func present(subjects ...*subject) []*subject {
	return slices.DeleteFunc(subjects, func(s *subject) bool { return s == nil })
}

func (b *bench) all() []*subject { return present(b.untiered, b.plugin, b.offload, b.peer) }

func (b *bench) run(ctx context.Context, only []string) (err error) {
	quietGC()
	if b.dir, err = os.MkdirTemp("", "tierd-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.store, err = lab.StartStore(ctx, lab.MinIO, b.dir); err != nil {
		return err
	}
	defer b.store.Stop()
	if err := b.compare(ctx, only); err != nil {
		return err
	}
	usualGC() // What follows holds more than the limit of quietGC.
	if slices.Contains(only, historyPhase) {
		announce(historyPhase)
		if err := b.history(ctx); err != nil {
			return fmt.Errorf("%s: %w", historyPhase, err)
		}
	}
	if slices.Contains(only, backupPhase) {
		announce(backupPhase)
		if err := b.backup(ctx); err != nil {
			return fmt.Errorf("%s: %w", backupPhase, err)
		}
	}
	return b.runLarge(ctx, only)
}

func announce(phase string) { fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), phase) }

// compare runs those of [phases] that are chosen.
func (b *bench) compare(ctx context.Context, only []string) error {
	chosen := slices.DeleteFunc(slices.Clone(phases), func(p phase) bool { return !slices.Contains(only, p.name) })
	if len(chosen) == 0 {
		return nil
	}
	for _, s := range b.all() {
		defer s.stop()
		if err := s.layOut(ctx, b.store, filepath.Join(b.dir, s.name)); err != nil {
			return err
		}
		if err := s.start(ctx); err != nil {
			return err
		}
	}
	for _, p := range chosen {
		announce(p.name)
		if err := p.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		for _, s := range b.all() {
			s.notePeak()
		}
	}
	return nil
}

// round lets the subjects take turns, so that the machine's moods fall on all alike.
func round(ctx context.Context, subjects []*subject, mb int64, workloads ...workload) error {
	for _, s := range subjects {
		for _, work := range workloads {
			ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
			err := work(s, ctx, mb)
			if err == nil {
				err = s.dropTopics(ctx)
			}
			cancel()
			if err != nil {
				return s.withLog(err)
			}
		}
	}
	return nil
}

// repeat warms the JVMs up, and then measures.
func (b *bench) repeat(ctx context.Context, subjects []*subject, workloads ...workload) error {
	if err := round(ctx, subjects, b.mb, (*subject).warmUp); err != nil {
		return err
	}
	for run := range b.runs + 1 {
		mb := b.mb
		if run == 0 {
			mb = max(16, mb/4)
		}
		for _, s := range subjects {
			s.rehearsing = run == 0
		}
		if err := round(ctx, subjects, mb, workloads...); err != nil {
			return err
		}
	}
	return nil
}
