package integration

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/lab"
)

// The differential test writes one history to a tiered topic and to an untiered twin, sends the same
// requests to the twin and to all that serves the tiered one, and compares the replies.
// docs/answers.md lists the intended differences, and a comment marks each where it is allowed for.

var (
	differentialSeeds = flag.Int("seeds", 8, "how many histories the differential test writes in each mode")
	differentialFirst = flag.Int("first-seed", 1, "the seed of the first of them")
)

// A kind is what answers for a tiered topic.
type kind string

const (
	gatewayKind  kind = "the gateway"
	pluginKind   kind = "the plugin's broker"
	replicaKind  kind = "the read replica"
	restoredKind kind = "the restored copy"
)

// A subject is compared with the twin.
type subject struct {
	*twins
	random *rand.Rand
	kind   kind
	// byPlugin says that a broker with the plugin serves it.
	byPlugin bool
	topic    string
	id       [16]byte
	wires    [twinPartitions]*wire // to the leader of each partition
	logs     [twinPartitions]twinLog
	// ends are where its partitions end, onDisk from where on a broker has them, and edges the offsets near which something changes.
	ends, onDisk [twinPartitions]int64
	edges        [twinPartitions][]int64
	counts       *tally
}

// onlyStored says that it ends where the bucket does.
func (s *subject) onlyStored() bool { return s.kind == replicaKind || s.kind == restoredKind }

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *tally) add(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
}

func TestDifferential(t *testing.T) {
	t.Parallel()
	for mode, offload := range map[string]string{"Plugin": "", "Offload": program()} {
		t.Run(mode, func(t *testing.T) {
			// A broker that is fenced under load would give the twins different leader epochs.
			ring := newKeyRing(t)
			r := newRig(t, lab.MinIO, lab.ClusterOptions{Brokers: 2, Offload: offload, Settings: ring.With(lab.Settings{"broker.session.timeout.ms": "60000"})})
			r.ring = ring
			replica := freeAddress()
			r.startReplica(t, "--listen", replica)
			counts := &tally{counts: map[string]int{}}
			var seeds errgroup.Group
			seeds.SetLimit(8) // They mostly wait.
			for i := range *differentialSeeds {
				seed := uint64(*differentialFirst + i)
				seeds.Go(func() error {
					t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { r.compareHistory(t, seed, replica, counts) })
					return nil
				})
			}
			check(t, seeds.Wait())
			for _, what := range slices.Sorted(maps.Keys(counts.counts)) {
				t.Logf("%8d  %s", counts.counts[what], what)
			}
		})
	}
}

func (r *rig) compareHistory(t *testing.T, seed uint64, replica string, counts *tally) {
	w := r.newTwins(t, fmt.Sprint("seed", seed), seed)
	w.writeHistory()
	uploaded := w.awaitUploads()
	whole := subject{twins: w, kind: pluginKind, byPlugin: r.broker.Sidecar == nil, counts: counts}
	if !whole.byPlugin {
		whole.kind = gatewayKind
	}
	for p := range int32(twinPartitions) {
		l := w.readTwin(p)
		whole.logs[p], whole.ends[p], whole.onDisk[p] = l, l.end, uploaded[p]
		whole.edges[p] = append(w.localBases(w.twin, p), 0, l.start, uploaded[p], l.stable, l.end)
	}
	if seed%2 == 0 {
		whole.changeHistory()
	}
	whole.connect(w.tiered, r.Brokers[w.leader-1].Addr)
	whole.compare(seed)

	stored := whole
	stored.kind, stored.byPlugin = replicaKind, false
	stored.connect(w.tiered, replica)
	stored.awaitOffsets(uploaded)
	stored.compare(seed)
	stored.compareCat()

	restored := whole
	restored.kind = restoredKind
	r.tierd(t, 0, "restore", w.tiered, "--to", w.tiered+"-restored", "--replicas", "1", "--apply")
	restored.connect(w.tiered+"-restored", r.broker.Addr)
	restored.awaitOffsets(uploaded)
	restored.compare(seed)

	_, err := r.admin.DeleteTopics(bounded(t), w.tiered, w.twin, restored.topic)
	check(t, err)
}

// connect finds the leaders as a client does.
func (s *subject) connect(topic, address string) {
	s.topic = topic
	bootstrap := dialWire(s.t, address)
	var resp *kmsg.MetadataResponse
	eventually(s.t, func(context.Context) error {
		resp = bootstrap.ask(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).(*kmsg.MetadataResponse)
		if len(resp.Topics[0].Partitions) < twinPartitions {
			return fmt.Errorf("%s has %+v", s.kind, resp.Topics)
		}
		return nil
	})
	s.id = resp.Topics[0].TopicID
	for _, b := range resp.Brokers {
		leader := dialWire(s.t, fmt.Sprintf("%s:%d", b.Host, b.Port))
		for _, p := range resp.Topics[0].Partitions {
			if p.Leader == b.NodeID {
				s.wires[p.Partition] = leader
			}
		}
	}
}

// awaitOffsets waits until the bucket's notes and segments show, and sets where the subject ends.
func (s *subject) awaitOffsets(uploaded [twinPartitions]int64) {
	for p := range int32(twinPartitions) {
		eventually(s.t, func(context.Context) error {
			start, end := s.wires[p].offset(s.topic, p, earliest, 0), s.wires[p].offset(s.topic, p, latest, 0)
			s.ends[p] = end.Offset
			if l := s.logs[p]; start.Offset != l.start || end.Offset < max(uploaded[p], l.start) || end.Offset > max(l.stable, l.start) {
				return fmt.Errorf("partition %d of %s has the offsets %d to %d, and the bucket %d to %d", p, s.kind, start.Offset, end.Offset, l.start, uploaded[p])
			}
			return nil
		})
		s.onDisk[p] = s.ends[p]
		s.edges[p] = append(slices.Clone(s.edges[p]), s.ends[p])
	}
}

// errNotYet marks a reply after which a client would just ask again. It must not last.
var errNotYet = errors.New("there is no answer yet")

func notYet(code int16) bool {
	return code == kerr.KafkaStorageError.Code || code == kerr.RequestTimedOut.Code || code == kerr.ReplicaNotAvailable.Code
}

// compare sends each offered version of each request several times.
func (s *subject) compare(seed uint64) {
	s.random = rand.New(rand.NewPCG(seed, 2))
	for _, c := range []struct {
		key    kmsg.Key
		times  int
		choose func(version int16, partitions []int32) (kmsg.Request, func() error)
	}{{kmsg.Fetch, 10, s.randomFetch}, {kmsg.ListOffsets, 10, s.randomListOffsets}, {kmsg.OffsetForLeaderEpoch, 5, s.randomEpochs}} {
		for _, version := range slices.Repeat(s.wires[0].versions(c.key), c.times) {
			req, compare := c.choose(version, s.somePartitions())
			var difference error
			_ = lab.Poll(s.t.Context(), time.Minute, func(context.Context) error {
				if difference = compare(); errors.Is(difference, errNotYet) {
					s.counts.add("requests that were sent again")
					return difference
				}
				return nil
			})
			if difference != nil {
				s.t.Fatalf("seed %d: %s differs from the twin: %v\nthe twin's request: %s %s\nits settings: %v, with %s timestamps; the offsets near changes: %v",
					seed, s.kind, difference, c.key.Name(), asJSON(req), s.settings, s.dating, s.edges)
			}
			s.counts.add(fmt.Sprintf("%s requests to %s", c.key.Name(), s.kind))
		}
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// somePartitions returns one or more that have the same leader, in any order.
func (s *subject) somePartitions() (partitions []int32) {
	order := s.random.Perm(twinPartitions)
	for _, p := range order[:1+s.random.IntN(twinPartitions)] {
		if s.wires[p] == s.wires[order[0]] {
			partitions = append(partitions, int32(p))
		}
	}
	return partitions
}

// someLeaderEpoch is what a client believes to be the current one. A replica has none, and a restored copy has its own.
func (s *subject) someLeaderEpoch(p int32) int32 {
	if s.onlyStored() {
		return -1
	}
	current := s.logs[p].epoch
	return oneOf(s.random, -1, -1, -1, -1, current, current, current, current, current-1, current+1)
}
