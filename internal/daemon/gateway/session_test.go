package gateway

import (
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/segment"
)

func positionsAt(offset int64, partitions int32) map[int32]int64 {
	positions := map[int32]int64{}
	for index := range partitions {
		positions[index] = offset
	}
	return positions
}

func TestAnIdleFetchInASessionCostsWhatItDoesDirectly(t *testing.T) {
	inRig(t, func(r *rig) {
		broker := newSessionBroker(30, 100)
		direct, far := net.Pipe()
		defer direct.Close()
		go broker.serve(far)
		cost := func(conn net.Conn, partitions int32) int {
			c := r.newConsumer(conn, positionsAt(30, partitions))
			c.positions[7] = 20
			c.poll()
			c.poll()
			return c.bytes
		}
		want := cost(direct, 50)
		for _, partitions := range []int32{50, 500} {
			if got := cost(r.connectTo(broker), partitions); got != want {
				r.Errorf("with %d partitions it takes %d bytes, and %d directly", partitions, got, want)
			}
		}
	})
}

// The first three partitions have stored records, then a gap, and then the broker's. The others have only the broker's.
func TestASessionDeliversEachRecordOnce(t *testing.T) {
	local := []int64{20, 21, 22, 23, 24, 25, 26, 27, 28, 29}
	whole := append([]int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, local...)
	inRig(t, func(r *rig) {
		for index := range int32(3) {
			must(r.T, r.manager().AddGap(r.Context(), orders(index), 0, segment.Range{First: 10, Last: 19}))
		}
		for seed := range uint64(24) {
			random := rand.New(rand.NewPCG(seed, 0))
			broker := newSessionBroker(30, smallReply)
			c := r.newConsumer(r.connectTo(broker), map[int32]int64{0: 0, 1: 0, 2: 0, 3: 20, 4: 20})
			c.version = []int16{7, 11, 12, 13, 18}[seed%5]
			paused := map[int32]int64{}
			for polls := 0; !maps.Equal(c.positions, positionsAt(30, 5)); polls++ {
				if polls == 500 {
					r.Fatalf("seed %d: the consumer is stuck at %v", seed, c.positions)
				}
				c.maxBytes = []int32{1, fake.BatchSize, 3 * fake.BatchSize}[random.IntN(3)]
				var taken int64
				switch index := random.Int32N(5); random.IntN(12) {
				case 0:
					broker.evictAll()
				case 1:
					c.conn = r.connectTo(broker)
				case 2, 3:
					taken = r.memory.takeFree(1, recordMemory)
				case 4:
					if position, fetched := c.positions[index]; fetched {
						paused[index] = position
						delete(c.positions, index)
					}
				case 5, 6:
					maps.Copy(c.positions, paused)
					clear(paused)
				}
				resp := c.poll()
				r.memory.giveBack(taken)
				if resp.ErrorCode == kerr.InvalidFetchSessionEpoch.Code {
					r.Fatalf("seed %d: the session's epoch has been disturbed", seed)
				}
				for key, answer := range answersIn(resp) {
					if answer.ErrorCode != 0 {
						r.Fatalf("seed %d: partition %d got %v", seed, key.Index, kerr.ErrorForCode(answer.ErrorCode))
					}
				}
			}
			for index, want := range [][]int64{whole, whole, whole, local, local} {
				if got := c.read[int32(index)]; !slices.Equal(got, want) {
					r.Errorf("seed %d: partition %d got the offsets %v", seed, index, got)
				}
			}
		}
	})
}

func TestASessionGoesOnAcrossAGap(t *testing.T) {
	inRig(t, func(r *rig) {
		must(r.T, r.manager().AddGap(r.Context(), orders(0), 0, segment.Range{First: 10, Last: 19}))
		c := r.newConsumer(r.connectTo(newSessionBroker(30, 100)), map[int32]int64{0: 9})
		for _, want := range []int64{10, 21, 22} {
			c.poll()
			if c.positions[0] != want || c.id != 1 {
				r.Errorf("it is at %d in session %d, want %d in the first", c.positions[0], c.id, want)
			}
		}
	})
}

func TestPartitionsOfASessionTakeTurns(t *testing.T) {
	inRig(t, func(r *rig) {
		c := r.newConsumer(r.connectTo(newSessionBroker(30, fake.BatchSize)), map[int32]int64{0: 0, 1: 0, 2: 0, 3: 20})
		c.maxBytes = fake.BatchSize
		for range 8 {
			c.poll()
		}
		if want := (map[int32]int64{0: 2, 1: 2, 2: 2, 3: 22}); !maps.Equal(c.positions, want) {
			r.Errorf("the positions are %v, want %v", c.positions, want)
		}
	})
}

func TestALivePartitionThatTheBrokerOmitsDoesNotWaitForTheStore(t *testing.T) {
	inRig(t, func(r *rig) {
		r.silenceStore()
		c := r.newConsumer(r.connectTo(newSessionBroker(30, 100)), map[int32]int64{0: 0, 3: 30})
		c.poll()
		began := time.Now()
		if resp := c.poll(); len(resp.Topics[0].Partitions) != 1 || time.Since(began) != 500*time.Millisecond {
			r.Errorf("after %v it got %+v", time.Since(began), resp)
		}
	})
}

func TestSessionsPastTheirMemoryFallBackOnFullFetches(t *testing.T) {
	inRig(t, func(r *rig) {
		r.sessions = newBudget(3 * sessionPartitionMemory)
		broker := newSessionBroker(30, 100)
		first := r.newConsumer(r.connectTo(broker), positionsAt(20, 2))
		second := r.newConsumer(r.connectTo(broker), positionsAt(0, 2))
		first.poll()
		second.poll()
		if first.id == 0 || second.id != 0 || second.positions[1] != 10 {
			r.Errorf("the sessions are %d and %d, and the second has got to %v", first.id, second.id, second.positions)
		}

		first.positions[2], first.positions[3] = 0, 20
		if resp := first.poll(); resp.ErrorCode != kerr.FetchSessionIDNotFound.Code {
			r.Errorf("a session that has grown too large got the code %d", resp.ErrorCode)
		}
		first.poll()
		if first.id != 0 || first.positions[2] != 10 {
			r.Errorf("it has the session %d, and has got to %v", first.id, first.positions)
		}

		second.positions = positionsAt(20, 3)
		second.poll()
		_ = second.conn.Close()
		if second.id == 0 || r.inUse(r.sessions) != 0 {
			r.Errorf("the session %d has left %d bytes in use", second.id, r.inUse(r.sessions))
		}
	})
}
