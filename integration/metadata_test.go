package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

func TestMetadataTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t, lab.MinIO, lab.ClusterOptions{Settings: lab.Settings{"rlmm.config.remote.log.metadata.topic.num.partitions": "1"}})
	t.Run("Unchanged", r.metadataUnchanged)
	t.Run("Compacted", r.metadataCompacted)
	t.Run("PolicyDelete", func(t *testing.T) {
		r.refusesAfter(t, "policy", "cleanup.policy=delete it can lose records; set cleanup.policy=compact", func() {
			r.alter(t, rlmm.TopicName, lab.Settings{"cleanup.policy": "delete"})
		})
		r.alter(t, rlmm.TopicName, lab.Settings{"cleanup.policy": "compact"})
		r.verify(t, "policy", 0, 4_000)
	})
	const unknown = "the bucket holds its segment .* does not know"
	t.Run("Truncated", func(t *testing.T) {
		r.refusesAfter(t, "truncated", "tiering the topic truncated fails.*"+unknown, func() {
			ends, err := r.admin.ListEndOffsets(bounded(t), rlmm.TopicName)
			check(t, err)
			r.alter(t, rlmm.TopicName, lab.Settings{"cleanup.policy": "delete"})
			eventually(t, func(ctx context.Context) error {
				// The last segment's records stay, so the rest looks like a partition that retention has trimmed.
				answers, err := r.admin.DeleteRecords(ctx, kadm.Offsets{rlmm.TopicName: {0: {At: ends[rlmm.TopicName][0].Offset - 2}}})
				return errors.Join(err, answers.Error())
			})
			r.alter(t, rlmm.TopicName, lab.Settings{"cleanup.policy": "compact"})
		})
	})
	t.Run("Deleted", func(t *testing.T) {
		r.refusesAfter(t, "deleted", "tiering the topic deleted fails.*"+unknown, func() { r.deleteTopic(t, rlmm.TopicName) })
	})
	t.Run("RebuiltFromTheBucket", func(t *testing.T) {
		r.tierd(t, 0, "gc", "--apply", "--older-than", "0s") // all is unknown now, and must stay
		wantText(t, r.tierd(t, 0, "import", "--from-bucket"), "Nothing was changed. --apply imports 4 partitions.")
		r.tierd(t, 0, "import", "--from-bucket", "--apply")
		wantText(t, r.tierd(t, 0, "import", "--from-bucket", "--apply"), "Imported 0 partitions.")
		for _, topic := range []string{"policy", "truncated", "deleted"} {
			r.produce(t, topic, 4_000, 6_000)
			r.awaitTiered(t, topic)
			r.verify(t, topic, 0, 6_000)
		}
		r.endsSound(t)
	})
}

// metadataUnchanged checks that a shard counts as unchanged only for a reader that is at its end.
func (r *rig) metadataUnchanged(t *testing.T) {
	topic := rlmm.NewTopic(r.client, rlmm.TopicOptions{MustExist: true})
	var shape rlmm.Shape
	var end rlmm.Cursor
	isUnchanged := func(id segment.UUID, at rlmm.Cursor) bool {
		_, found := topic.Unchanged(bounded(t), id, shape.Leaders[0], map[int32]rlmm.Cursor{0: at})[0]
		return found
	}
	eventually(t, func(ctx context.Context) (err error) {
		shape, err = topic.Describe(ctx)
		if err != nil {
			return err
		}
		page, err := topic.Read(ctx, shape.ID, 0, rlmm.Cursor{})
		end = page.Next
		if err == nil && (end.Offset == 0 || !isUnchanged(shape.ID, end)) {
			return fmt.Errorf("the shard is not unchanged at %+v", end)
		}
		return err
	})
	behind := rlmm.Cursor{Offset: end.Offset - 1, Epoch: end.Epoch}
	ahead := rlmm.Cursor{Offset: end.Offset + 1000, Epoch: end.Epoch}
	ofLaterLeader := rlmm.Cursor{Offset: end.Offset, Epoch: end.Epoch + 1}
	for _, at := range []rlmm.Cursor{behind, ahead, ofLaterLeader} {
		if isUnchanged(shape.ID, at) {
			t.Errorf("a shard that ends at %+v is unchanged at %+v", end, at)
		}
	}
	if isUnchanged(segment.UUID{1}, end) {
		t.Error("a shard of another topic is unchanged")
	}
}

// refusesAfter tiers a topic, and harms the metadata. Then tierd must say so,
// and nothing may move, also after a restart, when the broker asks anew where
// its log starts.
func (r *rig) refusesAfter(t *testing.T, topic, complaint string, harm func()) {
	prefix := r.tier(t, topic, 4_000)
	objects, from := r.objects(t, prefix), len(r.broker.Log())
	harm()
	for restarts := 0; ; restarts++ {
		awaitLine(t, r.broker, from, "ERROR tierd")
		eventually(t, func(ctx context.Context) error {
			attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			err := r.Verify(attempt, topic, 0, 1)
			if err != nil && attempt.Err() == nil {
				t.Fatalf("a reader must wait, and not be sent elsewhere: %v", err)
			}
			if len(grep(r.broker.Log()[from:], complaint)) == 0 || err == nil {
				return fmt.Errorf("tierd has not refused with %q", complaint)
			}
			return nil
		})
		if start, left := r.logStart(t, topic), r.objects(t, prefix); start != 0 || !maps.Equal(left, objects) {
			t.Fatalf("after %d restarts the log starts at %d, and %d of %d objects are left", restarts, start, len(left), len(objects))
		}
		if restarts == 1 {
			return
		}
		r.broker.Stop() // after kill -9 it would forget that it has truncated the topic
		from = len(r.broker.Log())
		check(t, r.broker.Start(t.Context()))
	}
}

func (r *rig) metadataCompacted(t *testing.T) {
	prefix := r.tier(t, "churn", 2_000, lab.Settings{"retention.bytes": "4000000"})
	r.alter(t, rlmm.TopicName, lab.Settings{"segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
	end := int64(20_000)
	r.produce(t, "churn", 2_000, end)
	r.awaitTiered(t, "churn")
	// Only tombstones let the cleaner remove anything, and it leaves the active
	// segment alone. One sweep may write them all, so a later write must roll that.
	eventually(t, func(ctx context.Context) error {
		err := r.metadataHasAHole(ctx)
		if err != nil {
			r.produce(t, "churn", end, end+500)
			end += 500
		}
		return err
	})
	r.awaitTiered(t, "churn")
	start := r.awaitTrimmed(t, "churn", prefix, end-6_000, end-1_000) // the broker may count a segment twice while it copies it
	r.broker.Kill()
	check(t, r.broker.Start(t.Context()))
	r.produce(t, "churn", end, end+10)
	r.awaitNoGarbage(t, prefix)
	r.verify(t, "churn", max(start, r.logStart(t, "churn")), end+10)
}

func (r *rig) metadataHasAHole(ctx context.Context) error {
	ends, err := r.admin.ListEndOffsets(ctx, rlmm.TopicName)
	if err != nil {
		return err
	}
	next := int64(0)
	return r.Consume(ctx, rlmm.TopicName, 0, func(record *kgo.Record) (bool, error) {
		if record.Offset > next {
			return false, nil
		}
		next++
		if next >= ends[rlmm.TopicName][0].Offset {
			return false, errors.New("the cleaner has removed nothing")
		}
		return true, nil
	})
}

// Either half works without the other. Kafka's own tests run the metadata half alone.
func TestWithKafkasMetadataManager(t *testing.T) {
	t.Parallel()
	r := newRig(t, orMinIO(t, lab.SeaweedFS), lab.ClusterOptions{Settings: lab.Settings{
		"remote.log.metadata.manager.class.name": "", "remote.log.metadata.manager.class.path": "",
		"rlmm.config.remote.log.metadata.topic.replication.factor": "1", "rlmm.config.remote.log.metadata.topic.min.isr": "1",
		"rlmm.config.remote.log.metadata.topic.num.partitions": "1",
	}})
	t.Run("Retention", r.retention)
	t.Run("ThereAndBack", func(t *testing.T) {
		prefix, theirs := r.tier(t, "theirs", 3_000), r.broker.Settings
		r.endsSound(t)
		objects := r.objects(t, prefix)
		r.restartWith(t, r.broker, lab.Plugin(jar))
		r.produce(t, "theirs", 3_000, 6_000)
		r.verify(t, "theirs", 0, 6_000)
		awaitLine(t, r.broker, 0, "tierd follows __remote_log_metadata, read-only")
		wantText(t, r.tierd(t, 0, "status"), "PAUSED", "copies wait for `tierd import --apply`")
		if r.logStart(t, "theirs") != 0 || !maps.Equal(r.objects(t, prefix), objects) {
			t.Error("the log start or the objects have changed")
		}
		r.restartWith(t, r.broker, theirs)
		r.awaitTiered(t, "theirs")
		r.verify(t, "theirs", 0, 6_000)
	})
	t.Run("InAFolder", func(t *testing.T) {
		root := t.TempDir()
		r.restartWith(t, r.broker, lab.Settings{
			"rsm.config.storage.backend.class": "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage", "rsm.config.storage.root": root,
			"rsm.config.key.prefix": "secret/", "rsm.config.key.prefix.mask": "true",
		})
		r.tier(t, "filed", 3_000)
		r.verify(t, "filed", 0, 3_000)
		logs, _ := filepath.Glob(root + "/secret/filed-*/0/*.log")
		check(t, os.Remove(logs[0]))
		wantText(t, r.tierd(t, 1, "verify", "filed", "--deep"), "MISSING +filed-0 offsets 0-.*: <prefix>/filed-", "Checked 2 segments")
	})
}
