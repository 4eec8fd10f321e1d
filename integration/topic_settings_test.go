package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierd/tierd/internal/lab"
)

func (r *rig) preallocatedSpaceIsNotData(t *testing.T) {
	const topic, records = "preallocated", 10
	r.create(t, topic, lab.Settings{"preallocate": "true", "segment.bytes": "67108864", "retention.bytes": "50000000", "segment.ms": "60000"})
	// The records lie an hour apart, so each gets a segment of its own.
	hourly := func(offset int64) time.Time { return time.Now().Add(time.Duration(offset-records) * time.Hour) }
	for offset := range int64(records) {
		check(t, lab.Produce(bounded(t), r.client, topic, offset, offset+1, hourly))
	}
	r.awaitTiered(t, topic)

	type partition struct {
		Topic     string
		OpenBytes int64
	}
	partitions := lines[struct{ Partitions []partition }](t, r.broker.File(), 0, "status")[0].Partitions
	i := slices.IndexFunc(partitions, func(p partition) bool { return p.Topic == topic })
	if i < 0 || partitions[i].OpenBytes/lab.RecordSize != 1 {
		t.Errorf("the open segment holds one record, and status says %+v", partitions)
	}
	if start := r.logStart(t, topic); start != 0 {
		t.Fatalf("%d of %d records have expired", start, records)
	}
	r.verify(t, topic, 0, records)
}

// createWithNoCleanup gives a topic the retention of a day, and an empty cleanup.policy, which means "keep for ever".
func (r *rig) createWithNoCleanup(t *testing.T, topic string) {
	t.Helper()
	configs := map[string]*string{}
	for key, value := range r.Tiered().With(lab.Settings{"retention.ms": "86400000", "cleanup.policy": ""}) {
		configs[key] = &value
	}
	_, err := r.admin.CreateTopic(bounded(t), 1, 1, configs, topic)
	check(t, err)
	r.awaitSetting(t, topic, "cleanup.policy", "")
}

func (r *rig) awaitSetting(t *testing.T, topic, key, value string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		described, err := r.admin.DescribeTopicConfigs(ctx, topic)
		if err != nil {
			return err
		}
		isSet := func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == value }
		if !slices.ContainsFunc(described[0].Configs, isSet) {
			return fmt.Errorf("%s of %s is not %q", key, topic, value)
		}
		return nil
	})
}

func (r *rig) emptyCleanupPolicyExpiresNothing(t *testing.T) {
	const topic, records = "for-ever", 5_000
	r.createWithNoCleanup(t, topic)
	lastYear := func(int64) time.Time { return time.Now().AddDate(-1, 0, 0) }
	check(t, lab.Produce(bounded(t), r.client, topic, 0, records, lastYear))
	r.awaitTiered(t, topic) // The daemon applies the retention before it trims.
	if start := r.logStart(t, topic); start != 0 {
		t.Fatalf("%d of %d records have expired", start, records)
	}
	r.verify(t, topic, 0, records)
}

// The records are young, so that nothing but the policy tells the restore to lift the retention.
func (r *rig) emptyCleanupPolicyOutlivesARestore(t *testing.T) {
	const topic, to = "kept", "still-kept"
	r.createWithNoCleanup(t, topic)
	r.produce(t, topic, 0, 2_000)
	r.awaitTiered(t, topic)
	r.awaitNote(t, topic+"-")
	printed := r.tierd(t, 0, "restore", topic, "--to", to, "--apply")
	wantText(t, printed, "Settings: .* retention.bytes=-1 retention.ms=-1 ", "cleanup.policy is empty, so it kept its records for ever")
	r.awaitSetting(t, to, "retention.ms", "-1")
}

// With the plugin it is Kafka that expires such a topic, so tierd can only warn.
func (r *rig) doctorFailsOnAnEmptyCleanupPolicy(t *testing.T) {
	const topic = "for-ever"
	r.createWithNoCleanup(t, topic)
	wantText(t, r.tierd(t, 1, "doctor"), "FAIL +topics +"+topic+" has an empty cleanup.policy.*set retention.ms=-1")
	r.alter(t, topic, lab.Settings{"retention.ms": "-1"})
	r.awaitSetting(t, topic, "retention.ms", "-1")
	r.tierd(t, 0, "doctor")
}

// The broker rolls the segments anew as it moves them, so the first keeps its name and changes its size.
func (r *rig) copiesGoOnInAnotherLogDirectory(t *testing.T) {
	const topic, records = "relocated", 8_000
	prefix := r.create(t, topic)
	isUpload := under(prefix, http.MethodPut)
	r.spoil(t, lab.When(isUpload, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) }))
	r.produce(t, topic, 0, records)
	eventually(t, func(context.Context) error {
		if len(r.proxy.Requests(isUpload)) == 0 {
			return errors.New("the daemon has not seen the first segment yet")
		}
		return nil
	})
	r.alter(t, topic, lab.Settings{"segment.bytes": "3500000"})
	r.awaitSetting(t, topic, "segment.bytes", "3500000")

	before := r.broker.LocalSegments(topic, 0)
	other := r.broker.LogDir() + "-2"
	if strings.HasPrefix(before[0], other) {
		other = r.broker.LogDir()
	}
	_, err := r.admin.AlterBrokerReplicaLogDirs(bounded(t), r.broker.ID, kadm.AlterReplicaLogDirsReq{other: {topic: {0: {}}}})
	check(t, err)
	eventually(t, func(context.Context) error {
		after := r.broker.LocalSegments(topic, 0)
		moved := len(after) > 0 && strings.HasPrefix(after[0], other+"/")
		if !moved || len(after) >= len(before) {
			return fmt.Errorf("the segments have not moved and grown: %v", after)
		}
		return nil
	})

	r.proxy.SetFault(nil)
	r.awaitTiered(t, topic)
	r.verify(t, topic, 0, records)
	if alarms := grep(r.broker.Log(), topic+".*corrupt"); len(alarms) > 0 {
		t.Errorf("a sound file is called corrupt: %q", alarms)
	}
}

func (r *rig) futureRecordHoldsNoTrimBack(t *testing.T) {
	const topic, records = "postdated", 4_000
	r.create(t, topic, lab.Settings{"local.retention.bytes": "", "local.retention.ms": "1", "message.timestamp.after.max.ms": "100000000000"})
	check(t, lab.Produce(bounded(t), r.client, topic, 0, records, func(offset int64) time.Time {
		if offset == 500 {
			return time.Now().AddDate(1, 0, 0)
		}
		return time.Now()
	}))
	r.awaitTiered(t, topic)
	r.verify(t, topic, 0, records)
}
