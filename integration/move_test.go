package integration

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/lab"
)

// TestMoveToAnotherStore follows docs/moving.md.
func TestMoveToAnotherStore(t *testing.T) {
	t.Parallel()
	for mode, offload := range map[string]string{"Plugin": "", "Offload": program()} {
		t.Run(mode, func(t *testing.T) {
			rclone := validator(t, "rclone")
			next := newBucket(t, lab.SeaweedFS)
			sealed := newKeyRing(t).encryptingWith(formerPair).With(backedUp, withNoGrace, lab.Settings{"rsm.config.compression.enabled": "true"})
			r := newRig(t, lab.MinIO, lab.ClusterOptions{Brokers: 2, Offload: offload, Settings: sealed})
			r.move(t, rclone, next)
		})
	}
}

func (r *rig) move(t *testing.T, rclone string, next *lab.Bucket) {
	read, unread := r.tierOrders(t, "orders"), r.tierOrders(t, "invoices")
	deleted := r.tier(t, "deleted", 2500)
	r.create(t, "busy")
	stopReading := read.keepReading(t)
	moved := next.SettingsAt(next.Endpoint)
	newFile := saved(t, r.broker.Settings.With(moved))

	syncBuckets(t, rclone, r.bucket, next)
	r.deleteTopic(t, "deleted")
	r.awaitEmpty(t, deleted)
	late := r.tier(t, "late", 2500)
	awaitPoint(t, r.broker)
	r.shown(t, 0, "pause")
	r.produce(t, "busy", 0, 3000)
	segmentObjects := func() map[string]int64 {
		objects := r.objects(t, "")
		maps.DeleteFunc(objects, func(key string, _ int64) bool { return strings.HasPrefix(key, "tierd-") })
		return objects
	}
	paused := segmentObjects()
	awaitOutput(t, r.broker.File(), 0, "paused", "status")

	// The copy is not complete yet.
	wantText(t, shown(t, newFile, 1, "verify"), "MISSING +late-0")
	wantText(t, shown(t, newFile, 1, "doctor"), "FAIL +binding")
	wantText(t, shown(t, newFile, 1, "pause", "--off"), "not the one that the cluster's metadata is bound to")
	empty := newBucket(t, lab.SeaweedFS)
	wantText(t, tierd(t, saved(t, r.broker.Settings.With(empty.SettingsAt(empty.Endpoint))), 1, "pause", "--off"), "not the one")

	r.alter(t, "late", lab.Settings{"retention.bytes": "1"})
	syncBuckets(t, rclone, r.bucket, next)
	for key := range r.objects(t, "tierd-backup/") {
		check(t, next.Delete(t.Context(), key))
	}
	check(t, next.Put(t.Context(), r.keysOf(t, read.prefix, ".log")[0], []byte("cut")))
	wantText(t, shown(t, newFile, 1, "pause", "--off"), "CORRUPT +orders-0", "BACKUP .* no restore point", "the copy has problems")
	syncBuckets(t, rclone, r.bucket, next)
	shown(t, newFile, 0, "verify", "--deep")
	r.switchTo(t, r.Brokers[0], moved)
	r.awaitAllInSync(t)
	wantText(t, r.shown(t, 1, "pause", "--off"), "the daemon of broker 2 uses another store")
	r.switchTo(t, r.Brokers[1], moved)
	r.awaitAllInSync(t)
	r.spoil(t, lab.Refuse)
	unread.wantServed(t)
	if now := segmentObjects(); !maps.Equal(now, paused) {
		t.Errorf("under the pause, the bucket has changed from %v to %v", paused, now)
	}
	wantText(t, r.shown(t, 0, "pause", "--off"), "The cluster has moved")

	former := r.bucket
	r.bucket = next
	r.awaitTiered(t, "busy")
	r.verify(t, "busy", 0, 3000)
	stopReading()
	eventually(t, func(context.Context) error {
		if left := r.keysOf(t, late, ".log"); len(left) > 0 {
			return fmt.Errorf("retention has left %q", left)
		}
		return nil
	})
	if left := r.objects(t, deleted); len(left) > 0 {
		t.Errorf("a topic that was deleted between the two copies is in the new bucket: %v", left)
	}
	awaitPoint(t, r.broker)
	r.tierd(t, 0, "verify", "--deep")
	wantText(t, tierd(t, saved(t, r.broker.Settings.With(former.SettingsAt(former.Endpoint))), 1, "doctor"), "FAIL +binding")
}

// awaitAllInSync is the wait after each step of a rolling restart.
func (r *rig) awaitAllInSync(t *testing.T) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, r.client.SeedBrokers()[0])
		for i := 0; err == nil && i < len(resp.Topics); i++ {
			for _, p := range resp.Topics[i].Partitions {
				if len(p.ISR) < len(p.Replicas) {
					err = fmt.Errorf("%s is under-replicated", *resp.Topics[i].Topic)
				}
			}
		}
		return err
	})
}

func syncBuckets(t *testing.T, rclone string, from, to *lab.Bucket) {
	t.Helper()
	cmd := exec.CommandContext(bounded(t), rclone, "sync", "--checksum", "old:"+from.Name, "new:"+to.Name)
	cmd.Env = append(cmd.Environ(), "RCLONE_CONFIG="+os.DevNull, "AWS_CA_BUNDLE=")
	for remote, bucket := range map[string]*lab.Bucket{"OLD": from, "NEW": to} {
		for key, value := range map[string]string{
			"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": bucket.Endpoint, "ACCESS_KEY_ID": lab.AccessKey, "SECRET_ACCESS_KEY": lab.SecretKey,
		} {
			cmd.Env = append(cmd.Env, fmt.Sprintf("RCLONE_CONFIG_%s_%s=%s", remote, key, value))
		}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("rclone: %v\n%s", err, out)
	}
}
