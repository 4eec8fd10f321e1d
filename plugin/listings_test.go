package plugin

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// expiryInterval is how often a broker lists each partition that it leads.
const expiryInterval = 30 * time.Second

var errRetentionAsked = errors.New("the topic's retention was asked for")

// A listingRig is broker 1 with its daemon, and the daemon of another broker, in virtual time.
type listingRig struct {
	*testing.T
	admin.Client
	ours  *metadata
	other *rlmm.Manager
	// logDirs are two, of which the first has the partitions.
	logDirs [2]string
	// startEpoch is the broker's leader epoch at its log start.
	startEpoch int32
	// requests counts those of broker 1's daemon.
	requests atomic.Int32
}

func (r *listingRig) BrokerSettings(context.Context, int32) (admin.Settings, error) {
	r.requests.Add(1)
	dirs := kadm.Config{Key: "log.dirs", Value: new(r.logDirs[0] + "," + r.logDirs[1])}
	return admin.Settings{ResourceConfig: kadm.ResourceConfig{Configs: []kadm.Config{dirs}}}, nil
}

func (r *listingRig) Offsets(context.Context, admin.Query, ...segment.Partition) []admin.Offset {
	r.requests.Add(1)
	return []admin.Offset{{Epoch: r.startEpoch}}
}

// TopicSettings is asked only for a leader that lacks epochs.
func (r *listingRig) TopicSettings(context.Context, int32, ...string) (map[string]admin.Settings, error) {
	return nil, errRetentionAsked
}

func inListingRig(t *testing.T, test func(r *listingRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &listingRig{T: t, logDirs: [2]string{t.TempDir(), t.TempDir()}}
		log := fake.NewLog(1)
		counted := log.Through(func(_ context.Context, _ string, do func() error) error {
			r.requests.Add(1)
			return do()
		})
		broker := tiering.Broker{ID: 1, Mode: tiering.Plugin, Admin: r}
		r.ours = &metadata{
			manager: rlmm.New(counted, rlmm.Options{BrokerID: 1}), broker: broker,
			leaderships: tiering.NewLeaderships(broker), reader: new(fetch.Reader),
		}
		r.other = rlmm.New(log, rlmm.Options{BrokerID: 2})
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		for _, m := range []*rlmm.Manager{r.ours.manager, r.other} {
			running.Go(func() { m.Run(t.Context()) })
			synctest.Wait()
		}
		time.Sleep(time.Second) // The test acts between two reads in the background.
		test(r)
	})
}

func (r *listingRig) folder(p segment.Partition) string {
	return filepath.Join(r.logDirs[0], p.String())
}

func (r *listingRig) writeEpochs(p segment.Partition, epochs ...segment.Epoch) {
	must(r, os.MkdirAll(r.folder(p), 0o700))
	must(r, os.WriteFile(r.folder(p)+"/partition.metadata", []byte("version: 0\ntopic_id: "+p.TopicID.String()), 0o600))
	must(r, os.WriteFile(r.folder(p)+"/leader-epoch-checkpoint", segment.FormatCheckpoint(epochs), 0o600))
}

func (r *listingRig) startCopy(m *rlmm.Manager, p segment.Partition) {
	must(r, m.Start(r.Context(), segment.Metadata{ID: segment.ID{Partition: p, UUID: segment.UUID{1}}, Size: 1, Epochs: []segment.Epoch{{}}}))
}

func (r *listingRig) list(p segment.Partition) (segments int, err error) {
	page, err := r.ours.firstPage(r.Context(), p, rlmm.AllEpochs, 10)
	return len(page), err
}

func TestSettledLeadersAreListedWithNoRequest(t *testing.T) {
	for _, partitions := range []int32{5, 50} {
		inListingRig(t, func(r *listingRig) {
			forEach := func(do func(segment.Partition)) {
				for index := range partitions {
					do(segment.Partition{TopicID: fake.Partition.TopicID, Topic: "orders", Index: index})
				}
			}
			expect := func(want int) {
				forEach(func(p segment.Partition) {
					got, err := r.list(p)
					if got != want || err != nil {
						r.Errorf("%s has %d segments, want %d: %v", p, got, want, err)
					}
				})
			}
			forEach(func(p segment.Partition) { r.writeEpochs(p, segment.Epoch{}) })
			expect(0)
			time.Sleep(expiryInterval)
			forEach(func(p segment.Partition) { r.startCopy(r.ours.manager, p) })
			r.requests.Store(0)
			expect(1)
			if n := r.requests.Load(); n > 0 {
				r.Errorf("the listings of %d partitions made %d requests", partitions, n)
			}
		})
	}
}

func TestAnyOtherLeaderIsCheckedAndShownTheNewest(t *testing.T) {
	p := fake.Partition
	own := segment.Epoch{Epoch: 1, Start: 10}
	elect := func(r *listingRig) { r.writeEpochs(p, segment.Epoch{}, own, segment.Epoch{Epoch: 3, Start: 20}) }
	for name, change := range map[string]func(*listingRig){
		"elected again": elect,
		"elected a moment ago": func(r *listingRig) {
			elect(r)
			_, err := r.list(p)
			must(r, err)
		},
		"without its first epochs": func(r *listingRig) { r.writeEpochs(p, own) },
		"in another log directory": func(r *listingRig) { must(r, os.Rename(r.folder(p), filepath.Join(r.logDirs[1], p.String()))) },
		"with no files": func(r *listingRig) {
			must(r, os.RemoveAll(r.folder(p)))
			_, err := r.list(p)
			must(r, err)
			time.Sleep(expiryInterval)
		},
	} {
		inListingRig(t, func(r *listingRig) {
			r.writeEpochs(p, segment.Epoch{}, own)
			_, err := r.list(p)
			must(r, err)
			time.Sleep(expiryInterval)
			change(r)

			r.startEpoch = -1
			if _, err := r.list(p); !errors.Is(err, errRetentionAsked) {
				r.Errorf("%s: its epochs were not checked: %v", name, err)
			}
			r.startEpoch = 0
			r.startCopy(r.other, p)
			if segments, err := r.list(p); segments != 1 {
				r.Errorf("%s: another broker's segment is not listed: %v", name, err)
			}
		})
	}
}
