package integration

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

func (r *rig) startReplica(t *testing.T, args ...string) {
	if runtime.GOOS != "linux" {
		args = append(args, "--allow-anyone") // Only Linux tells the replica which user a client is.
	}
	p, err := lab.Start(filepath.Join(t.TempDir(), "log"), nil, program(), append([]string{"replica", "--config", r.bucketOnly(t)}, args...)...)
	check(t, err)
	t.Cleanup(func() {
		if p.Stop(); t.Failed() {
			t.Log(p.Log())
		}
	})
	eventually(t, func(context.Context) error {
		if !strings.Contains(p.Log(), "the replica listens") {
			return errors.New(p.Log())
		}
		return nil
	})
}

// startReplicas returns a rig whose clients know only two replicas.
func (r *rig) startReplicas(t *testing.T) *rig {
	addresses := []string{freeAddress(), freeAddress()}
	for _, address := range addresses {
		r.startReplica(t, "--listen", address, "--advertise", strings.Join(addresses, ","))
	}
	replica := &rig{broker: &lab.Broker{Addr: addresses[0]}}
	replica.Cluster = &lab.Cluster{Brokers: []*lab.Broker{replica.broker}}
	var err error
	replica.client, err = replica.Client()
	check(t, err)
	t.Cleanup(replica.client.Close)
	replica.admin = kadm.NewClient(replica.client)
	return replica
}

func (l *lost) readFromReplica(t *testing.T, r *rig) {
	eventually(t, func(context.Context) error {
		if start, end := r.logStart(t, "orders"), r.endOf(t, "orders"); start != lostStart || end != l.end {
			return fmt.Errorf("the replica has the offsets %d to %d", start, end)
		}
		return nil
	})
	topics, err := r.admin.ListTopics(bounded(t))
	if p := topics["orders"].Partitions; err != nil || !slices.Equal(topics.Names(), []string{"orders", "plain"}) || len(p) != 3 || p[0].Leader == p[1].Leader {
		t.Errorf("it lists %v: %v", topics, err)
	}
	l.checkLookups(t, r, "orders")
	sameRecords(t, "all", r.readAll(t, "orders", lostStart, l.end, uncommitted), l.all)
	last := l.committed[len(l.committed)-1].Offset
	sameRecords(t, "committed", r.readAll(t, "orders", lostStart, last+1, committed), l.committed)

	var want strings.Builder
	for _, record := range l.committed {
		fmt.Fprintln(&want, *record.Value)
	}
	java := func(args ...string) *exec.Cmd {
		return exec.CommandContext(bounded(t), "java", lab.Java(kafkaJars(t), append([]string{
			"org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", r.broker.Addr, "--topic", "orders"}, args...)...)...)
	}
	kcat := func(args ...string) *exec.Cmd {
		return exec.CommandContext(bounded(t), validator(t, "kcat"), append([]string{"-b", r.broker.Addr, "-X", "check.crcs=true"}, args...)...)
	}
	for name, cmd := range map[string]*exec.Cmd{
		"Java":       java("--partition", "0", "--offset", "earliest", "--isolation-level", "read_committed", "--max-messages", fmt.Sprint(len(l.committed))),
		"librdkafka": kcat("-C", "-t", "orders", "-o", "beginning", "-e", "-q"), // all partitions, to their ends
	} {
		if out, err := cmd.Output(); err != nil || string(out) != want.String() {
			t.Errorf("%s read %d lines, want %d: %v", name, strings.Count(string(out), "\n"), len(l.committed), err)
		}
	}

	out, _ := java("--group", "some").CombinedOutput()
	wantText(t, string(out), "GroupAuthorizationException")
	producer := kcat("-P", "-t", "orders", "-p", "0")
	producer.Stdin = strings.NewReader("x\n")
	out, _ = producer.CombinedOutput()
	if wantText(t, string(out), "Policy violation"); !errors.Is(r.client.ProduceSync(bounded(t), &kgo.Record{Topic: "plain"}).FirstErr(), kerr.PolicyViolation) {
		t.Error("a write was not refused")
	}

	t.Run("OnlyWithACertificate", func(t *testing.T) {
		wantText(t, tierd(t, l.bucketOnly(t), 2, "replica", "--listen", ":0"), "could read every topic")
		file, address := certificates(t), freeAddress()
		l.startReplica(t, "--listen", address, "--tls-cert", file("cert.pem"), "--tls-key", file("key.pem"), "--tls-client-ca", file("ca.pem"))
		args := []string{"-b", address, "-X", "security.protocol=ssl", "-X", "ssl.ca.location=" + file("ca.pem"), "-L"}
		if exec.CommandContext(bounded(t), "kcat", append(args, "-m", "2")...).Run() == nil {
			t.Error("a client with no certificate was admitted")
		}
		wantText(t, mustRun(t, "kcat", append(args, "-m", "60", "-X", "ssl.certificate.location="+file("cert.pem"), "-X", "ssl.key.location="+file("key.pem"))...), `topic "plain"`)
	})
}
