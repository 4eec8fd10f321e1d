// Package offload is the daemon for a broker with no plugin: rlm copies and
// trims, and the gateway fills in what was trimmed.
package offload

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/gateway"
	"github.com/tierd/tierd/internal/health"
	"github.com/tierd/tierd/internal/tier"
	"github.com/tierd/tierd/rlm"
	"github.com/tierd/tierd/rlmm"
)

// Run works until ctx ends, whether or not the broker and the store are up. It closes l.
func Run(ctx context.Context, c config.Offload, l net.Listener, log *slog.Logger) error {
	defer l.Close()
	if c.TLS != nil {
		l = tls.NewListener(l, c.TLS)
	}
	client, err := kgo.NewClient(c.Metadata.Client...)
	if err != nil {
		return err
	}
	defer client.Close()

	status := health.New(log)
	remote, err := tier.Open(ctx, c.Storage, log, status)
	if err != nil {
		return err
	}
	defer remote.Close()
	metadata := rlmm.New(rlmm.NewTopic(client, c.Metadata.Topic), rlmm.Options{
		BrokerID: c.Storage.BrokerID, Bucket: remote.Bucket, Offload: true, DeleteGrace: c.Storage.DeleteGrace, Report: status.Report,
	})

	log.Info("the gateway listens", "address", c.Listen, "upstream", c.Upstream, "tls", c.TLS != nil)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		metadata.Run(ctx)
		return nil
	})
	g.Go(func() error {
		remote.Attend(ctx, client, metadata, true)
		return nil
	})
	g.Go(func() error {
		return rlm.Run(ctx, rlm.Options{
			BrokerID: c.Storage.BrokerID, LogDirs: c.LogDirs, Client: client, Metadata: metadata, Bucket: remote.Bucket,
			Interval: c.Interval, Logger: log, Report: status.Report,
		})
	})
	g.Go(func() error {
		return gateway.Serve(ctx, l, gateway.Options{
			Dial: gateway.TCP(c.Upstream), Cluster: gateway.NewCluster(client), Metadata: metadata, Reader: remote.Reader,
			ReadTimeout: c.Storage.ReadTimeout, Report: status.Report,
		})
	})
	return g.Wait()
}
