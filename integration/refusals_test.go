package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
)

const keyPrefix = "rsm.config.key.prefix"

// wantRefusal checks each place where an operator may look. The words name the cause and the way out.
func (r *rig) wantRefusal(t *testing.T, cause, doctorsCheck, words string) {
	t.Helper()
	wantText(t, r.tierd(t, 1, "doctor"), "FAIL +"+doctorsCheck+" .*"+words)
	wantText(t, r.tierd(t, 1, "status"), words)
	eventually(t, func(context.Context) error {
		body, status := r.get(t, "/readyz")
		if status != http.StatusServiceUnavailable || len(grep(body, words)) == 0 {
			return fmt.Errorf("/readyz answers %d: %s", status, body)
		}
		return nil
	})
	r.awaitMetric(t, `refused.cause="`+cause+`". 1`)
}

func (r *rig) awaitNoRefusal(t *testing.T) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if body, status := r.get(t, "/readyz"); status != http.StatusOK {
			return errors.New(body)
		}
		return nil
	})
	metrics, _ := r.get(t, "/metrics")
	if refusals := grep(metrics, "^tierd_refused.* 1"); len(refusals) > 0 {
		t.Errorf("it is ready, and yet has %q", refusals)
	}
	r.tierd(t, 0, "status")
}

// awaitComplaint waits for a line of the broker's log after byte from. Meanwhile intact may end the test.
func (r *rig) awaitComplaint(t *testing.T, from int, pattern string, intact func()) {
	t.Helper()
	eventually(t, func(context.Context) error {
		complaints := grep(r.broker.Log()[from:], pattern)
		intact()
		if len(complaints) == 0 {
			return fmt.Errorf("broker %d has not logged %q", r.broker.ID, pattern)
		}
		return nil
	})
}

// keepsItsFirstSegment ends the test if the broker has dropped that, or has moved its log on.
func (r *rig) keepsItsFirstSegment(t *testing.T, topic string) {
	t.Helper()
	local := r.broker.LocalSegments(topic, 0)
	if len(local) > 0 && startOf(local[0]) > 0 {
		t.Fatalf("the log of %s on broker %d starts at offset %d", topic, r.broker.ID, startOf(local[0]))
	}
}

func (r *rig) brokerWithAnotherPrefixIsRefused(t *testing.T) {
	const old, young, records = "before-the-typo", "after-the-typo", 4_000
	odd := r.seenFrom(r.Brokers[1])
	prefix := r.create(t, old)
	r.assign(t, old, 1)
	r.produce(t, old, 0, records)
	r.awaitTiered(t, old, r.broker)
	objects := r.objects(t, prefix)

	from := len(odd.broker.Log())
	r.restartWith(t, odd.broker, lab.Settings{keyPrefix: "typo/"})
	r.create(t, young)
	r.assign(t, young, 2)
	r.produce(t, young, 0, records)
	r.beginMove(t, old, 2)
	intact := func() {
		if strays := r.objects(t, "typo/"+young); len(strays) > 0 {
			t.Fatalf("broker 2 has stored %d objects where broker 1 cannot read them", len(strays))
		}
		odd.keepsItsFirstSegment(t, young)
		odd.keepsItsFirstSegment(t, old)
		r.stillStored(t, prefix, objects)
	}
	const words = "not the one that the cluster's metadata is bound to.*the same bucket and key.prefix.*tierd bind"
	odd.awaitComplaint(t, from, "ERROR tierd .*"+words, intact)
	odd.wantRefusal(t, "other_store", "binding", words)
	wantText(t, odd.tierd(t, 0, "bind"), "The daemons refuse this store", "Nothing was changed")
	r.awaitNoRefusal(t)
	intact()

	r.restartWith(t, odd.broker, lab.Settings{keyPrefix: ""})
	r.assign(t, old, 2)
	r.verify(t, old, 0, records)
	r.awaitTiered(t, young, odd.broker)
	r.assign(t, young, 1)
	r.verify(t, young, 0, records)
	odd.awaitNoRefusal(t)
}

// MinIO drops a key's leading slash when it stores or serves an object, but lists nothing under one.
func TestPrefixThatTheStoreDoesNotList(t *testing.T) {
	t.Parallel()
	const topic, records = "slashed", 4_000
	const words = `does not list it; use a key.prefix with no leading "/"`
	unlisted, listed := lab.Settings{keyPrefix: "/kafka/"}, lab.Settings{keyPrefix: "kafka/"}
	r := newRig(t, lab.MinIO, lab.ClusterOptions{Settings: unlisted.With(lab.Settings{metricsListen: freeAddress()})})
	prefix := "kafka/" + r.create(t, topic)
	r.produce(t, topic, 0, records)

	t.Run("IsRefused", func(t *testing.T) {
		r.wantRefusal(t, "unlisted", "store", words)
		r.keepsItsFirstSegment(t, topic)
		if objects := r.objects(t, prefix); len(objects) > 0 {
			t.Errorf("%d objects are stored that no listing shows", len(objects))
		}
	})

	r.restartWith(t, r.broker, listed)
	r.awaitTiered(t, topic)
	r.awaitNoRefusal(t)

	t.Run("IsNotTakenForAnEmptyStore", func(t *testing.T) {
		objects := r.objects(t, prefix)
		r.deleteTopic(t, rlmm.TopicName)
		r.broker.Stop()
		from := len(r.broker.Log())
		r.restartWith(t, r.broker, unlisted)
		r.awaitComplaint(t, from, "ERROR tierd .*does not list it", func() {
			if start := r.logStart(t, topic); start != 0 {
				t.Fatalf("the log start has jumped to %d", start)
			}
		})
		r.wantRefusal(t, "unlisted", "store", words)

		r.restartWith(t, r.broker, listed)
		r.wantRefusal(t, "metadata", "partitions", "tierd import --from-bucket")
		r.tierd(t, 0, "import", "--from-bucket", "--apply")
		r.verify(t, topic, 0, records)
		r.stillStored(t, prefix, objects)
	})
}

// tierInTwoEpochs has broker 2 lead for the first half of the records, and then the replicas that are given.
func (r *rig) tierInTwoEpochs(t *testing.T, topic string, records int64, replicas ...int32) (prefix string) {
	t.Helper()
	prefix = r.create(t, topic)
	r.assign(t, topic, 2, 1)
	r.produce(t, topic, 0, records/2)
	r.awaitTiered(t, topic)
	r.assign(t, topic, replicas...)
	r.produce(t, topic, records/2, records)
	for _, id := range replicas {
		r.awaitTiered(t, topic, r.Brokers[id-1])
	}
	return prefix
}

func (r *rig) newReplicaWaitsForMissingEpochs(t *testing.T) {
	const topic, records = "moved", 8_000
	newcomer := r.Brokers[1]
	prefix := r.tierInTwoEpochs(t, topic, records, 1)
	objects := r.objects(t, prefix)
	indexes := r.keysOf(t, prefix, ".indexes")
	newest := indexes[len(indexes)-1]

	t.Run("WhileTheyAreMissing", func(t *testing.T) {
		r.harm(t, newest, nil)
		from := len(newcomer.Log())
		r.beginMove(t, topic, newcomer.ID)
		awaitLine(t, newcomer, from, "Exception.*"+filepath.Base(newest))
		newcomer.Stop()
		r.seenFrom(newcomer).keepsItsFirstSegment(t, topic)
	})

	r.revive(t, newcomer)
	r.assign(t, topic, newcomer.ID)
	r.verify(t, topic, 0, records)
	r.stillStored(t, prefix, objects)
}

// The checkpoint is made to look like that of a replica that has joined without the older epochs.
func (r *rig) leaderWithoutItsEpochsDeletesNothing(t *testing.T) {
	const topic, records = "forgetful", 8_000
	forgetful := r.seenFrom(r.Brokers[1])
	prefix := r.tierInTwoEpochs(t, topic, records, 1, 2)
	objects := r.objects(t, prefix)

	forgetful.broker.Stop()
	file := filepath.Join(forgetful.broker.LogDir(), topic+"-0", "leader-epoch-checkpoint")
	fields := strings.Fields(readText(t, file))
	lastEpoch := strings.Join(fields[len(fields)-2:], " ")
	check(t, os.WriteFile(file, []byte("0\n1\n"+lastEpoch+"\n"), 0o644))
	from := len(forgetful.broker.Log())
	r.revive(t, forgetful.broker)
	r.assign(t, topic, 2, 1)

	const words = "lacks the leader epochs of stored records.*move the leadership to another replica"
	forgetful.awaitComplaint(t, from, words, func() { r.stillStored(t, prefix, objects) })
	forgetful.wantRefusal(t, "leader_epochs", "partitions", words)

	r.assign(t, topic, 1)
	r.verify(t, topic, 0, records)
	r.stillStored(t, prefix, objects)
	forgetful.awaitNoRefusal(t)
}
