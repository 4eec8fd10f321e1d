package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
)

var (
	soakFor  = flag.Duration("soak", 0, "how long TestSoak injects faults")
	soakMode = flag.String("mode", "plugin", "the mode of TestSoak: plugin or offload")
	soakSeed = flag.Uint64("seed", uint64(time.Now().Unix()), "the seed of TestSoak's faults")
)

// A soak is three brokers under load, while faults strike them and their store.
// The seed fixes the order of the faults, though not what they interrupt.
type soak struct {
	*rig
	t       *testing.T
	random  *rand.Rand
	streams []*stream
	struck  map[string]int
	spoiled atomic.Int64
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("make soak runs this")
	}
	defer func() {
		t.Logf("to repeat these faults: make soak MODE=%s SOAK=%s SEED=%d", *soakMode, *soakFor, *soakSeed)
	}()
	s := &soak{t: t, random: rand.New(rand.NewPCG(*soakSeed, 0)), struck: map[string]int{}}
	offload, known := map[string]string{"plugin": "", "offload": program()}[*soakMode]
	if !known {
		t.Fatalf("the mode %q is unknown; use plugin or offload", *soakMode)
	}
	s.rig = newTrio(t, offload, lab.Settings{
		"min.insync.replicas": "2", "transaction.state.log.min.isr": "2", "replica.lag.time.max.ms": "8000",
		"remote.log.manager.task.interval.ms": "1000", "rsm.config.fetch.chunk.cache.size": "33554432",
		"rsm.config.storage.s3.api.call.attempt.timeout": "5000", "rsm.config.storage.s3.multipart.upload.part.size": "5242880",
	})
	s.streams = []*stream{
		{topic: "idempotent", settings: ownRolls},
		{topic: "transactional", settings: ownRolls, transactional: true},
		{topic: "multipart", settings: lab.Settings{"segment.bytes": "6000000"}},
	}
	for _, st := range s.streams {
		st.prefix = s.create(t, st.topic, st.settings)
	}
	eventually(t, func(ctx context.Context) error { _, err := s.describe(ctx, rlmm.TopicName); return err })
	s.alter(t, rlmm.TopicName, lab.Settings{"segment.ms": "60000"}) // so that it is compacted meanwhile

	load, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for i, st := range s.streams {
		workers.Go(func() { st.produce(load, t, s.rig) })
		workers.Go(func() { st.keepReading(load, t, s.rig, rand.New(rand.NewPCG(*soakSeed, uint64(i+1)))) })
	}
	s.spoil(t, s.badStore())
	for end := time.Now().Add(*soakFor); time.Now().Before(end) && !t.Failed(); time.Sleep(time.Duration(1+s.random.IntN(6)) * time.Second) {
		s.strike()
	}
	s.proxy.SetFault(nil)
	stop()
	workers.Wait()

	for _, st := range s.streams {
		st.readAll(t, s.rig)
		t.Logf("%s: %d records acknowledged and read back, %d aborted and unseen, %d old records checked under faults, %d segments in the bucket",
			st.topic, st.count(acknowledged), st.count(aborted), st.checked, s.awaitNoGarbage(t, st.prefix))
	}
	t.Logf("faults: %v; %d of %d store requests spoiled", s.struck, s.spoiled.Load(), len(s.proxy.Requests(func(lab.Request) bool { return true })))
	for _, b := range s.Brokers {
		if crashes := grep(b.Log(), "(^|tierd: )(panic|fatal error)|has lost records|records were lost"); len(crashes) > 0 {
			t.Errorf("broker %d: %s", b.ID, strings.Join(crashes, "\n"))
		}
	}
}

// badStore spoils one request in twelve.
func (s *soak) badStore() lab.Fault {
	faults := []lab.Fault{lab.Refuse, lab.LoseReply, lab.CutBody, lab.FlipByte, lab.FlipByte, lab.Delay(2 * time.Second), lab.Hang}
	var serial atomic.Uint64
	stream := s.random.Uint64()
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if n := rand.New(rand.NewPCG(stream, serial.Add(1))).IntN(12 * len(faults)); n < len(faults) {
			s.spoiled.Add(1)
			faults[n](w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// strike applies one fault, and waits until the cluster is whole again: Kafka
// itself promises nothing once two of three replicas are gone.
func (s *soak) strike() {
	t, b, pause := s.t, s.Brokers[s.random.IntN(3)], time.Duration(2+s.random.IntN(18))*time.Second
	topic := s.streams[s.random.IntN(len(s.streams))].topic
	freeze := func(pids ...int) {
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			for _, pid := range pids {
				_ = syscall.Kill(pid, signal) // the shim may have replaced a frozen daemon
			}
			if signal == syscall.SIGSTOP {
				time.Sleep(pause)
			}
		}
	}
	faults := []struct {
		name  string
		apply func()
	}{
		{"broker killed", func() { b.Kill(); check(t, b.Start(t.Context())) }},
		{"broker frozen", func() { freeze(b.PID(), signalDaemon(t, b, 0)) }},
		{"daemon killed", func() { signalDaemon(t, b, syscall.SIGKILL) }},
		{"daemon frozen", func() { freeze(signalDaemon(t, b, 0)) }},
		{"leader moved", func() { s.assign(t, topic, b.ID, b.ID%3+1, (b.ID+1)%3+1) }},
		{"disk wiped", func() {
			s.crash(t, b)
			check(t, errors.Join(os.RemoveAll(b.LogDir()), os.RemoveAll(b.CacheDir()), b.Start(t.Context())))
		}},
		{"store down", func() { s.proxy.SetFault(lab.Refuse); time.Sleep(pause); s.proxy.SetFault(s.badStore()) }},
		{"metadata leaders moved", func() { _, _ = s.admin.ElectLeaders(bounded(t), kadm.ElectPreferredReplica, nil) }},
	}
	fault := faults[s.random.IntN(len(faults))]
	fmt.Printf("%s %s (broker %d, %s)\n", time.Now().Format(time.TimeOnly), fault.name, b.ID, pause)
	s.struck[fault.name]++
	fault.apply()
	eventually(t, func(ctx context.Context) error {
		topics, err := s.admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < 3 {
				err = fmt.Errorf("%s-%d has only %v in sync", p.Topic, p.Partition, p.ISR)
			}
		})
		return err
	})
}
