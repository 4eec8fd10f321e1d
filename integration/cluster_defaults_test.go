package integration

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
)

// The broker runs no tierd, so that the test itself creates the metadata topic.
func TestMetadataTopicUnderClusterDefaults(t *testing.T) {
	t.Parallel()
	cluster, err := lab.NewCluster(t.Context(), lab.ClusterOptions{Dir: t.TempDir(), Classes: classArchive, Settings: lab.Settings{
		"log.cleaner.min.compaction.lag.ms": "86400000", "log.retention.ms": "1000", "log.retention.bytes": "1",
		"log.message.timestamp.before.max.ms": "0", "log.message.timestamp.after.max.ms": "0", "compression.type": "zstd",
		"quota.window.num": "2",
	}})
	check(t, err)
	t.Cleanup(cluster.Kill)
	check(t, cluster.Start(t.Context()))
	var throttles throttleCounter
	client, err := cluster.Client(kgo.WithHooks(&throttles))
	check(t, err)
	t.Cleanup(client.Close)
	admin, topic := kadm.NewClient(client), rlmm.NewTopic(client, rlmm.TopicOptions{Partitions: 1})

	t.Run("RefusalHasTheBrokersReason", func(t *testing.T) {
		_, err := rlmm.NewTopic(client, rlmm.TopicOptions{MinISR: -1}).Describe(bounded(t))
		wantText(t, fmt.Sprint(err), "min.insync.replicas")
	})
	t.Run("Created", func(t *testing.T) {
		_, err := topic.Describe(bounded(t))
		check(t, err)
		described, err := admin.DescribeTopicConfigs(bounded(t), rlmm.TopicName)
		check(t, err)
		settings := map[string]string{}
		for _, c := range described[0].Configs {
			settings[c.Key] = c.MaybeValue()
		}
		if settings["retention.ms"] != "-1" || settings["retention.bytes"] != "-1" {
			t.Errorf("the topic has taken the cluster's retention: %v", settings)
		}
	})
	t.Run("ReadUnderAQuota", func(t *testing.T) {
		const batches, size = 8, 40_000
		shape, err := topic.Describe(bounded(t))
		check(t, err)
		for i := range byte(batches) {
			_, err := topic.Append(bounded(t), shape.ID, 0, []rlmm.Record{{Key: []byte{i}, Value: fake.Noise(i, size)}})
			check(t, err)
		}
		altered, err := admin.AlterClientQuotas(bounded(t), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id"}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 2.5 * size}},
		}})
		check(t, err)
		check(t, altered[0].Err)

		// The quota takes a moment to reach the broker, so this reads until it has been felt.
		eventually(t, func(ctx context.Context) error {
			var records []rlmm.Record
			for at := (rlmm.Cursor{}); at.Offset < batches; {
				page, err := topic.Read(ctx, shape.ID, 0, at)
				check(t, err)
				records = append(records, page.Records...)
				at = page.Next
			}
			if len(records) != batches {
				t.Fatalf("read %d records, want %d", len(records), batches)
			}
			if throttles.Load() == 0 {
				return errors.New("no fetch was throttled")
			}
			return nil
		})
	})
}

type throttleCounter struct{ atomic.Int32 }

func (c *throttleCounter) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { c.Add(1) }
