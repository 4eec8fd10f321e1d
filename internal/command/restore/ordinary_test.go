package restore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/rlmm"
)

type disks struct {
	admin.Client
	free int64
}

func (d disks) FreeBytes(context.Context, int32) (int64, error) { return d.free, nil }

func TestAnOrdinaryTopicIsSpreadBySizeAndMustFit(t *testing.T) {
	const unit = fake.BatchSize
	p := &Plan{State: New, Ordinary: true, env: &env.Env{Cluster: admin.Cluster{Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}, {NodeID: 2}}}}}
	for _, batches := range []int64{1, 4, 2, 3} {
		p.Partitions = append(p.Partitions, newWorld(t, []int64{0, batches - 1, 0, 0}).plan(t, 0, unbounded, unbounded))
	}
	for _, c := range []struct {
		replicas   int
		free, each int64
		fits       bool
	}{{1, 7, 5, true}, {1, 6, 5, false}, {2, 13, 10, true}, {2, 12, 10, false}} {
		p.Replicas, p.env.Admin = c.replicas, disks{free: c.free * unit}
		loads := newLoads(p.env)
		err := errors.Join(loads.place(p), loads.checkRoom(t.Context()))
		p.Loads = loads.list()
		if c.fits != (err == nil) || p.Loads[0].Bytes != c.each*unit || p.Loads[len(p.Loads)-1].Bytes != c.each*unit {
			t.Errorf("%+v: the loads are %v: %v", c, p.Loads, err)
		}
	}
}

func TestASeedCountsOnlyTheGapsWithinIt(t *testing.T) {
	p := newWorld(t, []int64{2, 3, 0, 2}, []int64{7, 9, 3, 7}).plan(t, 0, unbounded, unbounded)
	if got := new(Plan).records(p, seed.Seed{Start: p.Start, End: p.End}); got.Missing != 3 || got.Epoch != 3 || got.EpochStart != 7 {
		t.Errorf("got %+v, with the gaps %v", got, p.Gaps)
	}
}

func askForDownload(t *testing.T) (lock *restoreLock, daemon *rlmm.Client) {
	log := fake.NewLog(1)
	e := &env.Env{Config: config.Server{Offload: true}, Metadata: rlmm.NewClient(log, rlmm.Options{})}
	daemon = rlmm.New(log, rlmm.Options{BrokerID: 1}).Client
	must(t, e.Load(t.Context()))
	must(t, daemon.Load(t.Context()))
	seeds := []seed.Seed{{Broker: 1, Records: &seed.Records{}}}
	lock = &restoreLock{env: e, topic: "new", command: seed.Command{Version: seed.OrdinaryVersion, Serial: "S", Step: seed.Download, Seeds: seeds}}
	must(t, e.Metadata.SetRestoreLock(t.Context(), "new", lock.command.Encode()))
	return lock, daemon
}

func TestAWaitThatCannotSucceedEndsAtOnce(t *testing.T) {
	for want, happen := range map[string]func(context.Context, *rlmm.Client) error{
		"broker 1: full": func(ctx context.Context, c *rlmm.Client) error {
			return c.Reply(ctx, "new", []byte(`{"serial":"S","error":"full","final":true}`))
		},
		"another run has ended": func(ctx context.Context, c *rlmm.Client) error { return c.SetRestoreLock(ctx, "new", nil) },
		"or taken over": func(ctx context.Context, c *rlmm.Client) error {
			return c.SetRestoreLock(ctx, "new", seed.Command{Version: seed.OrdinaryVersion, Serial: "T", Step: seed.Cancel}.Encode())
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			lock, other := askForDownload(t)
			must(t, happen(t.Context(), other))
			began := time.Now()
			err := lock.awaitReplies(t.Context(), func(int64) {})
			if !strings.Contains(fmt.Sprint(err), want) || time.Since(began) >= retryPause {
				t.Errorf("after %v: got %v, want %q", time.Since(began), err, want)
			}
		})
	}
}

func TestThePlanTellsOfRecordsBehindOneThatIsDatedLate(t *testing.T) {
	for laterTime, remarks := range map[int64]int{12: 1, 21: 0} {
		w := newWorld(t)
		must(t, fake.NewTimedSegment(t, 0, 0, 10, 99, 11).Upload(t.Context(), w.bucket))
		must(t, fake.NewTimedSegment(t, 3, 0, laterTime).Upload(t.Context(), w.bucket))
		p := &Plan{Partitions: []Partition{w.plan(t, 0, unbounded, 20)}}
		p.remarkOnEarlyEnds()
		if p.Partitions[0].End != 1 || len(p.Remarks) != remarks {
			t.Errorf("with a record of the time %d, it ends at %d, and says %q", laterTime, p.Partitions[0].End, p.Remarks)
		}
	}
}

func TestADownloadIsAwaitedWhileItsDaemonIsHeardFrom(t *testing.T) {
	for lastReply, want := range map[string]string{
		`{"serial":"S","bytes":9}`:                 "",
		`{"serial":"S","bytes":9,"workingAtMs":1}`: "has not replied",
		`{"serial":"S","bytes":9,"error":"full"}`:  "broker 1: full",
	} {
		synctest.Test(t, func(t *testing.T) {
			lock, daemon := askForDownload(t)
			began := time.Now()
			go func() {
				for ; time.Since(began) < 3*stepTimeout; time.Sleep(5 * time.Second) {
					_ = daemon.Reply(t.Context(), "new", fmt.Appendf(nil, `{"serial":"S","workingAtMs":%d}`, time.Now().UnixMilli()))
				}
				_ = daemon.Reply(t.Context(), "new", []byte(lastReply))
			}()
			var bytes int64
			err := lock.awaitReplies(t.Context(), func(n int64) { bytes = n })
			if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) || time.Since(began) < 3*stepTimeout || bytes != 9 {
				t.Errorf("after %v and %d bytes: got %v, want %q", time.Since(began), bytes, err, want)
			}
		})
	}
}
