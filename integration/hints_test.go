package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rsm"
)

func (r *rig) readersUseTheHints(t *testing.T) {
	const topic, before, after = "hinted", 2_500, 13_000
	prefix := r.tier(t, topic, before)
	address := freeAddress()
	r.startReplica(t, "--listen", address)
	reading := dialWire(t, address)
	awaitReplica := func() {
		end := r.storedEnd(t, topic)
		eventually(t, func(context.Context) error {
			if got := reading.offset(topic, 0, latest, 0); got.Offset < end {
				return fmt.Errorf("the replica's end is %+v, want %d", got, end)
			}
			return nil
		})
	}
	awaitReplica()

	r.produce(t, topic, before, after)
	r.awaitTiered(t, topic)
	stored := time.Now()
	awaitReplica()
	t.Logf("the replica showed the last segment %v after the trim", time.Since(stored))
	eventually(t, func(context.Context) error {
		reading.offset(topic, 0, latest, 0)
		if len(r.proxy.Requests(under("tierd-changes/", http.MethodGet))) == 0 {
			return errors.New("the replica has read no change list")
		}
		return nil
	})

	readsManifest := func(q lab.Request) bool {
		return under(prefix, http.MethodGet)(q) && strings.HasSuffix(q.Key, ".rsm-manifest")
	}
	segments := len(r.keysOf(t, prefix, ".rsm-manifest"))
	eventually(t, func(context.Context) error {
		earlier := len(r.proxy.Requests(readsManifest))
		r.tierd(t, 0, "cat", topic, "--at", "2999-01-01T00:00:00Z")
		opened := len(r.proxy.Requests(readsManifest)) - earlier
		if opened >= min(segments, rsm.MinIndexed) {
			return fmt.Errorf("cat opened %d of %d manifests", opened, segments)
		}
		t.Logf("cat opened %d of %d manifests", opened, segments)
		return nil
	})
	r.tierd(t, 0, "verify", topic)
	r.tierd(t, 0, "gc", "--apply")
	if len(r.objects(t, "tierd-index/v1/"+prefix)) != 1 {
		t.Errorf("after gc, the index has %v", r.objects(t, "tierd-index/v1/"+prefix))
	}
}
