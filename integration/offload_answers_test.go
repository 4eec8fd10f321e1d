package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/lab"
)

func TestOffloadAnswers(t *testing.T) {
	t.Parallel()
	r := newRig(t, lab.MinIO, lab.ClusterOptions{Offload: program()})
	t.Run("OneOversizedBatch", r.oneOversizedBatch)
	t.Run("SilentStoreFailsNoLiveFetch", r.silentStoreFailsNoLiveFetch)
	t.Run("CompactionIsRefused", r.compactionIsRefused)
	t.Run("CompactionPastTheGateway", r.compactionPastTheGateway)
	t.Run("DeleteRecordsPastTheGateway", r.deleteRecordsPastTheGateway)
	t.Run("ShareGroupHoldsTheTrim", r.shareGroupHoldsTheTrim)
	t.Run("ReplicaNoticesANameUsedAgain", r.replicaNoticesANameUsedAgain)
	t.Run("ReadersUseTheHints", r.readersUseTheHints)
}

// pastTheGateway returns a rig whose clients use the direct listener.
func (r *rig) pastTheGateway(t *testing.T) *rig {
	client, err := r.Client(kgo.SeedBrokers(r.broker.Direct))
	check(t, err)
	t.Cleanup(client.Close)
	return &rig{Cluster: r.Cluster, broker: r.broker, client: client, admin: kadm.NewClient(client)}
}

func fetchBoth(first, second *kmsg.FetchRequest) *kmsg.FetchRequest {
	both := *first
	both.Topics = []kmsg.FetchRequestTopic{first.Topics[0], second.Topics[0]}
	return &both
}

func (r *rig) oneOversizedBatch(t *testing.T) {
	producer, err := r.Client(kgo.ProducerBatchMaxBytes(4 << 20))
	check(t, err)
	defer producer.Close()
	r.create(t, "huge", lab.Settings{"max.message.bytes": "4000000", "segment.bytes": "4000000"})
	r.create(t, "huge-live", lab.Untiered, lab.Settings{"max.message.bytes": "4000000", "segment.bytes": "4000000"})
	for _, topic := range []string{"huge", "huge", "huge-live"} {
		check(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: topic, Value: make([]byte, 3_000_000)}).FirstErr())
	}
	r.awaitTiered(t, "huge")
	gateway, old, live := dialWire(t, r.broker.Addr), fetchAt("huge", 0, 0), fetchAt("huge-live", 0, 0)
	gateway.fetch(old) // Now it is in the cache.
	for _, req := range []*kmsg.FetchRequest{fetchBoth(old, live), fetchBoth(live, old)} {
		req.MaxBytes = 1 << 20
		eventually(t, func(context.Context) error {
			topics := gateway.ask(req).(*kmsg.FetchResponse).Topics
			first, second := len(topics[0].Partitions[0].RecordBatches), len(topics[1].Partitions[0].RecordBatches)
			if first > 0 && second > 0 {
				t.Fatalf("one reply has %d and %d bytes", first, second)
			}
			if first == 0 {
				return fmt.Errorf("%s is first, and has no records", topics[0].Topic)
			}
			return nil
		})
	}
}

// The reply must come by the fetch's longest wait. If it came by the read's time limit, it would have that failure in it.
func (r *rig) silentStoreFailsNoLiveFetch(t *testing.T) {
	prefix := r.tier(t, "silent", 2_500)
	r.create(t, "silent-live", lab.Untiered)
	r.spoil(t, lab.When(under(prefix, http.MethodGet), lab.Hang))
	req := fetchBoth(fetchAt("silent", 0, 0), fetchAt("silent-live", 0, 0))
	req.MinBytes, req.MaxWaitMillis = 1, 500
	if old := dialWire(t, r.broker.Addr).fetch(req); old.ErrorCode != 0 || len(old.RecordBatches) > 0 {
		t.Errorf("the old partition has %+v", old)
	}
}

func (r *rig) compactionIsRefused(t *testing.T) {
	r.tier(t, "history", 2_500)
	r.create(t, "no-history", lab.Untiered)
	compact := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}
	expectRefusal := func() {
		t.Helper()
		for _, alter := range []func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error){r.admin.AlterTopicConfigs, r.admin.AlterTopicConfigsState} {
			answers, err := alter(bounded(t), compact, "history", "no-history")
			check(t, err)
			for _, a := range answers {
				refused := errors.Is(a.Err, kerr.InvalidConfig) && strings.Contains(a.ErrMessage, "deleted keys would come back")
				if (a.Name == "history") != refused || (!refused && a.Err != nil) {
					t.Errorf("got %+v", a)
				}
			}
		}
	}
	expectRefusal()
	_, err := r.admin.AlterTopicConfigs(bounded(t), []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "local.retention.bytes"}}, "history")
	check(t, err)
	expectRefusal()
	r.verify(t, "history", 0, 2_500)

	_, err = r.admin.DeleteRecords(bounded(t), kadm.Offsets{"history": {0: {At: -1}}})
	check(t, err)
	r.alter(t, "history", lab.Settings{"cleanup.policy": "compact"})
}

func (r *rig) compactionPastTheGateway(t *testing.T) {
	prefix := r.tier(t, "switched", 4_000)
	direct, gateway := r.pastTheGateway(t), dialWire(t, r.broker.Addr)
	direct.alter(t, "switched", lab.Settings{"cleanup.policy": "compact"})
	eventually(t, func(context.Context) error {
		if got := gateway.fetch(fetchAt("switched", 0, 0)); got.ErrorCode != kerr.KafkaStorageError.Code {
			return fmt.Errorf("an old offset gives the code %d and %d bytes", got.ErrorCode, len(got.RecordBatches))
		}
		return nil
	})
	wantText(t, r.tierd(t, 1, "status"), "switched-0 +STUCK .*deleted keys would come back; set cleanup.policy=delete")
	r.verify(t, "switched", r.localStart(t, "switched"), 4_000)

	r.alter(t, "switched", lab.Settings{"cleanup.policy": "compact,delete", "retention.ms": "1"})
	r.awaitEmpty(t, prefix)
	eventually(t, func(context.Context) error {
		if start := r.logStart(t, "switched"); start != 4_000 {
			return fmt.Errorf("the log starts at offset %d", start)
		}
		return nil
	})
	wantText(t, r.tierd(t, 0, "status"), "switched-0 +PAUSED .*the topic is compacted")
	if alarms := grep(r.broker.Log(), "records were lost.*switched"); alarms != nil {
		t.Error(alarms)
	}
}

func (r *rig) deleteRecordsPastTheGateway(t *testing.T) {
	r.create(t, "bypassed", lab.Settings{"local.retention.bytes": "100000000"})
	r.produce(t, "bypassed", 0, 4_000)
	eventually(t, func(context.Context) error {
		if manifests := r.keysOf(t, "bypassed-", ".rsm-manifest"); len(manifests) < 3 {
			return fmt.Errorf("only %v are stored", manifests)
		}
		return nil
	})
	deleteThrough := func(r *rig) {
		answers, err := r.admin.DeleteRecords(bounded(t), kadm.Offsets{"bypassed": {0: {At: 1_500}}})
		check(t, errors.Join(err, answers.Error()))
	}
	deleteThrough(r.pastTheGateway(t))
	const notice = `bypassed-0: the broker has dropped its records before offset 1500.*repeat it through the gateway.*offset\\?":1500`
	awaitLine(t, r.broker, 0, notice)
	r.alter(t, "bypassed", lab.Settings{"local.retention.bytes": "1"})
	r.awaitTiered(t, "bypassed")
	wantText(t, r.tierd(t, 0, "status"), notice)
	r.verify(t, "bypassed", 0, 4_000)

	deleteThrough(r)
	if out := r.tierd(t, 0, "status"); strings.Contains(out, "has dropped") || r.logStart(t, "bypassed") != 1_500 {
		t.Errorf("after the same delete through the gateway:\n%s", out)
	}
	if notices := grep(r.broker.Log(), "has dropped its records"); len(notices) != 1 {
		t.Errorf("the log has %q", notices)
	}
}

func (r *rig) shareFromEarliest(t *testing.T, group string) {
	earliestFirst := kmsg.IncrementalAlterConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}
	_, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{earliestFirst}}).RequestWith(bounded(t), r.client)
	check(t, err)
}

func (r *rig) shareGroupHoldsTheTrim(t *testing.T) {
	const records = 5_000
	r.create(t, "queue")
	r.shareFromEarliest(t, "workers")
	delivered := map[int64]bool{}
	workUpTo := func(end int) {
		worker, err := r.Client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("queue"), kgo.FetchMaxWait(500*time.Millisecond))
		check(t, err)
		defer worker.Close()
		ctx := bounded(t)
		for ; len(delivered) < end; check(t, ctx.Err()) {
			for record := range worker.PollFetches(ctx).RecordsAll() {
				delivered[record.Offset] = true
				record.Ack(kgo.AckAccept)
			}
		}
		check(t, worker.FlushAcks(ctx))
	}
	r.produce(t, "queue", 0, 500)
	workUpTo(500)
	r.produce(t, "queue", 500, records)
	eventually(t, func(context.Context) error {
		if out := r.tierd(t, 0, "status"); len(grep(out, "queue-0 +ok +0 .*trims wait for the share group workers, whose start offset is")) == 0 {
			return errors.New(out)
		}
		return nil
	})
	throughout(t, 2*time.Second, func(context.Context) error {
		if start := r.localStart(t, "queue"); start > 500 {
			return fmt.Errorf("the broker is trimmed to offset %d", start)
		}
		return nil
	})
	workUpTo(records)
	r.produce(t, "queue", records, records+1) // The broker stores the group's start offset with the next acknowledgement.
	workUpTo(records + 1)
	r.awaitTiered(t, "queue")
}

// The new topic reaches past the reader's offset when the replica first shows it.
func (r *rig) replicaNoticesANameUsedAgain(t *testing.T) {
	r.tier(t, "reused", 1_500)
	address := freeAddress()
	r.startReplica(t, "--listen", address)
	reading := dialWire(t, address)
	idOf := func() [16]byte {
		return reading.ask(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("reused")}}}).(*kmsg.MetadataResponse).Topics[0].TopicID
	}
	byID := fetchAt("", 0, 500)
	byID.Version, byID.Topics[0].TopicID = 16, idOf()
	expect := func(w *wire, req *kmsg.FetchRequest, want error) {
		t.Helper()
		if got := kerr.ErrorForCode(w.fetch(req).ErrorCode); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", asJSON(req.Topics), got, want)
		}
	}
	expect(reading, byID, nil)
	expect(reading, fetchAt("reused", 0, 9_000), nil)

	r.deleteTopic(t, "reused")
	r.tier(t, "reused", 3_500)
	eventually(t, func(context.Context) error {
		if idOf() == byID.Topics[0].TopicID || reading.offset("reused", 0, latest, 0).Offset < 2_000 {
			return errors.New("it still serves the old topic")
		}
		return nil
	})
	expect(reading, byID, kerr.UnknownTopicID)
	expect(reading, fetchAt("reused", 0, 500), kerr.OffsetOutOfRange)
	expect(reading, fetchAt("reused", 0, 500), nil)
	expect(dialWire(t, address), fetchAt("reused", 0, 9_000), kerr.OffsetOutOfRange)
}
