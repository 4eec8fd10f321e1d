package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// In these cases an untiered twin of a topic gives the right answers.

func (r *rig) lookupsByTime(t *testing.T) {
	const records, year = 10_000, 365 * 24 * time.Hour
	start := time.Now().Add(-year)
	// Rising on the whole, and up to a month out of order.
	when := func(offset int64) time.Time {
		jitter := rand.New(rand.NewPCG(1, uint64(offset))).Int64N(int64(year / 12))
		return start.Add(time.Duration(offset)*(year*11/12/records) + time.Duration(jitter))
	}
	r.create(t, "dated")
	r.create(t, "dated-twin", lab.Untiered)
	for _, topic := range []string{"dated", "dated-twin"} {
		check(t, lab.Produce(bounded(t), r.client, topic, 0, records, when))
	}
	r.awaitTiered(t, "dated")

	answers := map[int64]bool{}
	for day := -2; day < 370; day += 3 {
		at := start.AddDate(0, 0, day).UnixMilli()
		eventually(t, func(ctx context.Context) error {
			found, err := r.admin.ListOffsetsAfterMilli(ctx, at, "dated", "dated-twin")
			if err = errors.Join(err, found.Error()); err != nil {
				return err
			}
			got, want := found["dated"][0], found["dated-twin"][0]
			if got.Offset != want.Offset || got.Timestamp != want.Timestamp {
				t.Errorf("day %d: found offset %d at %d, and in the twin %d at %d", day, got.Offset, got.Timestamp, want.Offset, want.Timestamp)
			}
			answers[want.Offset] = true
			return nil
		})
	}
	if len(answers) < 80 {
		t.Errorf("the lookups had only %d different answers", len(answers))
	}
}

// transact writes the same history to each topic: two producers whose transactions
// overlap and span segments, and one that is aborted only after its records are tiered.
func (r *rig) transact(t *testing.T, topics ...string) (committed int) {
	ctx := bounded(t)
	producer := func(name string) *kgo.Client {
		c, err := r.Client(kgo.TransactionalID(topics[0]+name), kgo.TransactionTimeout(5*time.Minute))
		check(t, err)
		t.Cleanup(c.Close)
		return c
	}
	var written int64
	write := func(c *kgo.Client, n int64) {
		for _, topic := range topics {
			check(t, lab.Produce(ctx, c, topic, written, written+n, nil))
		}
		written += n
	}
	end := func(c *kgo.Client, commit bool) {
		check(t, c.EndTransaction(ctx, kgo.TransactionEndTry(commit)))
		// Markers come later. The next write waits for them, so that the offsets match.
		written++
		eventually(t, func(ctx context.Context) error {
			ends, err := r.admin.ListEndOffsets(ctx, topics...)
			for _, topic := range topics {
				if ends[topic][0].Offset != written {
					return errors.Join(err, errors.New("a marker is missing"))
				}
			}
			return nil
		})
	}
	a, b := producer("a"), producer("b")
	for round := range 4 {
		check(t, a.BeginTransaction())
		check(t, b.BeginTransaction())
		write(a, 700)
		write(b, 900)
		write(a, 800)
		end(a, round%2 == 0)
		write(b, 100)
		end(b, round > 1)
	}
	committed = 2*1500 + 2*1000

	check(t, a.BeginTransaction())
	write(a, 2500)
	write(r.client, 10)
	end(a, false) // its marker stays in the open, local segment
	write(r.client, 10)
	return committed + 20
}

func (r *rig) readCommitted(t *testing.T) {
	r.create(t, "txn")
	r.create(t, "txn-twin", lab.Untiered)
	committed := r.transact(t, "txn", "txn-twin")
	r.awaitTiered(t, "txn")
	ends, err := r.admin.ListEndOffsets(bounded(t), "txn")
	check(t, err)
	last := ends["txn"][0].Offset - 1

	read := func(topic string, from int64) (offsets []int64) {
		check(t, r.Consume(bounded(t), topic, from, func(record *kgo.Record) (bool, error) {
			if string(record.Value) != string(lab.Value(topic, record.Offset)) {
				return false, fmt.Errorf("the record at offset %d has another value", record.Offset)
			}
			offsets = append(offsets, record.Offset)
			return record.Offset < last, nil
		}, kgo.FetchIsolationLevel(kgo.ReadCommitted())))
		return offsets
	}
	for from := int64(0); from < last; from += 1777 {
		got, want := read("txn", from), read("txn-twin", from)
		if !slices.Equal(got, want) || from == 0 && len(got) != committed {
			t.Errorf("from offset %d: read %d records, and %d in the twin; %d are committed in all", from, len(got), len(want), committed)
		}
	}
}
