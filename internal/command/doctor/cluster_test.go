package doctor

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
)

// emptyCluster has no topics.
type emptyCluster struct{ oneTopic }

func (emptyCluster) Describe(context.Context) (admin.Cluster, error) { return admin.Cluster{}, nil }

func TestMetadataMayTakeLongToLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := fake.NewLog(1).Through(func(ctx context.Context, _ string, do func() error) error {
			if !retry.Sleep(ctx, clusterTimeout/2) {
				return ctx.Err()
			}
			return do()
		})
		c := checkerFor(pairs(pluginBroker))
		c.Connection = env.Connection{Admin: emptyCluster{}, Topic: slow}
		began := time.Now()
		c.checkCluster(t.Context())
		expect(t, "a slow load", c, "ok: answers", "warn: set remote.storage.enable=true", "ok: is safe, and can be read")
		if took := time.Since(began); took <= clusterTimeout {
			t.Errorf("the load took only %v", took)
		}
	})
}
