package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/lab"
)

// peerSettings run a plugin that has Aiven's keys, with Kafka's own metadata manager.
func peerSettings(classPath string) lab.Settings {
	const aiven = "io.aiven.kafka.tieredstorage."
	return lab.Plugin(classPath).With(lab.Settings{
		"remote.log.storage.manager.class.name":  aiven + "RemoteStorageManager",
		"remote.log.metadata.manager.class.name": "", "remote.log.metadata.manager.class.path": "",
		"rlmm.config.remote.log.metadata.topic.replication.factor": "1", "rlmm.config.remote.log.metadata.topic.min.isr": "1",
		"rlmm.config.remote.log.metadata.topic.num.partitions": "8",

		"rsm.config.storage.backend.class": aiven + "storage.s3.S3Storage", "rsm.config.storage.s3.region": "us-east-1",
		"rsm.config.chunk.size": "4194304", "rsm.config.fetch.chunk.cache.class": aiven + "fetch.cache.DiskChunkCache",
		"rsm.config.fetch.chunk.cache.size": "4294967296", "rsm.config.fetch.chunk.cache.prefetch.max.size": "33554432",
		"rsm.config.fetch.chunk.cache.thread.pool.size": "16",
	})
}

func benchCommand() *cobra.Command {
	var peer string
	var mb, runs int64
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure uploads and reads, behind a proxy shaped like S3",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if mb < 16 || mb > 8000 || runs < 1 {
				return errors.New("use an --mb from 16 to 8000, and at least one run")
			}
			subjects := []*subject{
				{name: "Untiered"},
				{name: "Plugin", tiers: true, options: lab.ClusterOptions{Settings: lab.Plugin(filepath.Join(lab.Root(), "bin/tierd-plugin.jar"))}},
				{name: "Offload", tiers: true, options: lab.ClusterOptions{Offload: filepath.Join(lab.Root(), "bin/tierd")}},
			}
			if peer != "" {
				subjects = append(subjects, &subject{name: "Peer", tiers: true, options: lab.ClusterOptions{Settings: peerSettings(peer)}})
			}
			if err := runBench(cmd.Context(), subjects, mb, runs); err != nil {
				return err
			}
			printTable(subjects)
			return nil
		},
	}
	cmd.Flags().StringVar(&peer, "peer", "", "the class path of a plugin to compare with")
	cmd.Flags().Int64Var(&mb, "mb", 1024, "the backlog's size, in MiB")
	cmd.Flags().Int64Var(&runs, "runs", 3, "how many runs to take the medians of")
	return cmd
}

func runBench(ctx context.Context, subjects []*subject, mb, runs int64) error {
	dir, err := os.MkdirTemp("", "tierd-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := lab.StartStore(ctx, lab.MinIO, dir)
	if err != nil {
		return err
	}
	defer store.Stop()
	for _, s := range subjects {
		stop, err := s.start(ctx, store, filepath.Join(dir, s.name))
		defer stop()
		if err != nil {
			return err
		}
	}

	// The subjects take turns, so that the machine's moods fall on all alike.
	round := func(name string, mb int64, workloads ...workload) error {
		for _, s := range subjects {
			fmt.Fprintf(os.Stderr, "%s: %s\n", name, s.name)
			for _, work := range workloads {
				ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
				t, err := work(s, ctx, mb)
				if err == nil {
					err = s.drop(ctx, t)
				}
				if cancel(); err != nil {
					log := s.broker.Log()
					return fmt.Errorf("%s: %w\n%s", s.name, err, log[max(0, len(log)-3000):])
				}
			}
		}
		return nil
	}
	all := []workload{(*subject).backlog, (*subject).smallSegments, (*subject).seeks}
	if err := round("warm-up", max(16, mb/2), all...); err != nil {
		return err
	}
	for _, s := range subjects {
		clear(s.results)
	}
	for run := range runs {
		if err := round(fmt.Sprint("run ", run+1), mb, all...); err != nil {
			return err
		}
	}
	return round("restart", mb, (*subject).restart)
}

// start returns what stops the subject, also with an error.
func (s *subject) start(ctx context.Context, store lab.Store, dir string) (stop func(), err error) {
	proxy := lab.NewProxy(store.Endpoint())
	proxy.SetFault(s.store.serve)
	proxy.Start()
	stop = func() {
		if s.client != nil {
			s.client.Close()
		}
		if s.cluster != nil {
			s.cluster.Kill()
		}
		proxy.Close()
	}
	bucket, err := lab.NewBucket(ctx, store.Endpoint(), strings.ToLower(s.name))
	if err != nil {
		return stop, err
	}
	o := s.options
	o.Dir, o.FullSpeed, o.Settings = dir, true, o.Settings.With(lab.Storage(proxy.URL, bucket.Name))
	if s.cluster, err = lab.NewCluster(ctx, o); err != nil {
		return stop, err
	}
	s.broker, s.results = s.cluster.Brokers[0], map[string][]float64{}
	if s.client, err = s.cluster.Client(); err != nil {
		return stop, err
	}
	return stop, errors.Join(os.MkdirAll(s.broker.CacheDir(), 0o700), s.cluster.Start(ctx))
}

func (s *subject) median(row string) (float64, bool) {
	values := slices.Sorted(slices.Values(s.results[row]))
	if len(values) == 0 {
		return 0, false
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// printTable prints Markdown. With a peer, the last column is the plugin's figure over the peer's.
func printTable(subjects []*subject) {
	plugin, peer := subjects[1], subjects[len(subjects)-1]
	header := []string{"Work"}
	for _, s := range subjects {
		header = append(header, s.name)
	}
	if peer.name == "Peer" {
		header = append(header, "Plugin / peer")
	}
	fmt.Printf("| %s |\n|---|%s\n", strings.Join(header, " | "), strings.Repeat("--:|", len(header)-1))
	for _, row := range rows {
		cells := make([]string, len(header))
		cells[0] = row
		for i, s := range subjects {
			if value, ok := s.median(row); ok {
				cells[i+1] = fmt.Sprintf("%.1f", value)
			}
		}
		if theirs, _ := peer.median(row); peer.name == "Peer" && theirs > 0 {
			ours, _ := plugin.median(row)
			cells[len(cells)-1] = fmt.Sprintf("%.2f", ours/theirs)
		}
		fmt.Printf("| %s |\n", strings.Join(cells, " | "))
	}
}
