package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/daemon"
	"github.com/tierd/tierd/internal/env"
)

func offloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "offload --config FILE",
		Short: "Tier the topics of a broker that has no plugin",
		Long: `Tier the topics of a broker that has no plugin.

It runs beside the broker, copies the closed segments of each topic that sets
local.retention.ms or local.retention.bytes, and then trims the broker. Clients
connect through its gateway, which fills in the trimmed records.`,
		Example: "  tierd offload --config /etc/kafka/server.properties",
		Args:    cobra.NoArgs,
		RunE:    runOffload,
	}
}

func runOffload(cmd *cobra.Command, _ []string) error {
	file, err := settingsFile(cmd)
	if err != nil {
		return err
	}
	settings, err := unlessStopped(cmd, func() (map[string]string, error) { return config.ReadFile(file) })
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	offload, warnings, err := config.ParseOffload(settings)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", offload.Listen)
	if err != nil {
		return fmt.Errorf("rsm.config.gateway.listen: %w; the broker advertises this address, but must not listen on it", err)
	}
	stop := limitHeap(cmd.Context())
	defer stop()
	return failed(daemon.RunOffload(cmd.Context(), env.Network{}, offload, listener, log))
}
