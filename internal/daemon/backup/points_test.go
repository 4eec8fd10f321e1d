package backup

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/rlmm"
)

// expectPositions checks the groups' offsets in one topic of the newest point.
func (w *world) expectPositions(t *topic, want map[string]int64) {
	w.Helper()
	positions := listed(w.newestPoint(), t).Positions
	got := map[string]int64{}
	for _, p := range positions {
		got[p.Name] = p.Offset
	}
	if !maps.Equal(got, want) || len(positions) != len(want) {
		w.Errorf("the positions are %v, want %v", positions, want)
	}
}

// expectWarning checks that the newest point has a warning with some text, or with "" that it has none.
func (w *world) expectWarning(text string) {
	w.Helper()
	warnings := strings.Join(w.newestPoint().Warnings, "\n")
	if !strings.Contains(warnings, text) || (text == "" && warnings != "") {
		w.Errorf("the warnings are %q, want %q", warnings, text)
	}
}

func (w *world) partitionOf(t *topic) journal.Partition {
	return listed(w.newestPoint(), t).Partitions[0]
}

func TestPositionsThatCannotBeReadStayAsTheyWere(t *testing.T) {
	for name, c := range map[string]struct {
		fault   func(*cluster)
		want    map[string]int64
		warning string
	}{
		"no group answers": {
			fault: func(c *cluster) { c.failing["Positions"] = errInjected },
			want:  map[string]int64{"billing": 1, "shipping": 2}, warning: "injected",
		},
		"one coordinator is down": {
			fault: func(c *cluster) { c.unreadGroup = "billing" },
			want:  map[string]int64{"billing": 1, "shipping": 7}, warning: "COORDINATOR_NOT_AVAILABLE",
		},
		"the transactions cannot be listed": {
			fault: func(c *cluster) { c.failing["Committing"] = errInjected },
			want:  map[string]int64{"billing": 1, "shipping": 2}, warning: "injected",
		},
		"a commit does not end": {
			fault: func(c *cluster) { c.committing = []string{"checkout"} },
			want:  map[string]int64{"billing": 1, "shipping": 2}, warning: `"checkout"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d, orders := w.withOrders()
				orders.commit("billing", 1)
				orders.commit("shipping", 2)
				w.wait(settle)

				w.cluster.change(func() { c.fault(w.cluster) })
				orders.produce(3)
				orders.commit("billing", 6)
				orders.commit("shipping", 7)
				w.wait(settle)
				w.expectPositions(orders, c.want)
				w.expectWarning(c.warning)
				w.expect(w.restore(orders, newest), orders.table())

				// A new lead daemon takes the values from the bucket.
				d.stopBackup()
				w.startBackup(d)
				orders.produce(1)
				w.wait(settle)
				w.expectPositions(orders, c.want)
				w.expect(w.restore(orders, newest), orders.table())

				w.cluster.change(func() {
					clear(w.cluster.failing)
					w.cluster.unreadGroup = ""
					w.cluster.committing = nil
				})
				w.wait(settle)
				w.expectPositions(orders, map[string]int64{"billing": 6, "shipping": 7})
				w.expectWarning("")
			})
		})
	}
}

func TestAGroupThatHasLostItsOffsetsLeavesThePoints(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		orders.commit("billing", 1)
		w.wait(settle)
		w.expectPositions(orders, map[string]int64{"billing": 1})
		w.cluster.change(func() { clear(w.cluster.positions["billing"]) })
		w.wait(settle)
		w.expectPositions(orders, nil)
	})
}

func TestANewTopicDoesNotInheritThePositionsOfItsNamesake(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		orders.commit("billing", 4)
		w.wait(settle)
		w.cluster.fail("Positions", errInjected)
		successor := w.cluster.create("orders", "delete")
		w.wait(settle)
		w.expectPositions(successor, nil)
		w.expectPositions(orders, map[string]int64{"billing": 4})
	})
}

func TestATopicWithPositionsKeepsItsEndWhileTheTransactionsCannotBeListed(t *testing.T) {
	inWorld(t, func(w *world) {
		offsets := w.cluster.create("connect-offsets", "compact")
		offsets.put("connector", "1")
		_, orders := w.withOrders()
		w.cluster.fail("Committing", errInjected)
		orders.produce(1)
		offsets.put("connector", "2")
		w.wait(settle)
		w.expect(w.restore(orders, newest), orders.table())
		w.expect(w.restore(offsets, newest), table{"connector": "1"})
	})
}

func TestTheCutIsReadAfterTheCommitsAndThePositionsBefore(t *testing.T) {
	inWorld(t, func(w *world) {
		offsets := w.cluster.create("connect-offsets", "compact")
		_, orders := w.withOrders()
		orders.commit("billing", 5)
		w.cluster.change(func() { w.cluster.committing = []string{"checkout"} })
		w.wait(interval + time.Second) // The next point has now waited for a second.
		orders.produce(1)
		orders.commit("billing", 6)
		offsets.put("connector", "1")
		// A commit that was decided later is not waited for.
		w.cluster.change(func() { w.cluster.committing = []string{"later"} })
		w.wait(time.Second)
		w.expectWarning("")
		w.expectPositions(orders, map[string]int64{"billing": 5})
		if output, positions := w.partitionOf(orders), w.partitionOf(offsets); output.End != 6 || positions.End != 0 || positions.Cut != 1 {
			w.Errorf("the point has %+v of the output, and %+v of the connector's offsets", output, positions)
		}
	})
}

func TestACLsThatCannotBeReadStayAsTheyWere(t *testing.T) {
	inWorld(t, func(w *world) {
		want := []clusterstate.ACL{{ResourceName: "orders", Principal: "User:billing"}}
		w.cluster.acls = want
		w.withOrders()
		w.cluster.fail("ACLs", errInjected)
		w.wait(settle)
		w.expectWarning("ACLs")
		if got := w.newestPoint().ACLs; !slices.Equal(got, want) {
			w.Errorf("the ACLs are %v, want %v", got, want)
		}
	})
}

func TestAPartitionWithNoLeaderIsMarkedAndHoldsNothingUp(t *testing.T) {
	inWorld(t, func(w *world) {
		payments := w.cluster.create("payments", "delete")
		payments.produce(3)
		_, orders := w.withOrders()
		backedUp := payments.table()
		payments.produce(1)
		payments.elect(noLeader)
		orders.produce(1)
		w.wait(2 * interval)
		w.expect(w.restore(orders, newest), orders.table())
		w.expect(w.restore(payments, newest), backedUp)
		w.expectWarning("payments-0")
		if p := w.partitionOf(payments); !p.Unknown || p.Reach != 3 {
			w.Errorf("with no leader, the point has %+v", p)
		}

		payments.elect(1)
		w.wait(settle)
		w.expect(w.restore(payments, newest), payments.table())
		w.expectWarning("")
		if p := w.partitionOf(payments); p.Unknown || p.Reach != 4 {
			w.Errorf("with a leader again, the point has %+v", p)
		}
	})
}

func TestASilentLeaderHoldsThePointsUpOnlyForAWhile(t *testing.T) {
	inWorld(t, func(w *world) {
		payments := w.cluster.create("payments", "delete")
		_, orders := w.withOrders()
		before := orders.table()
		payments.change(func() { payments.silent = true })
		orders.produce(1)
		w.wait(leaderPatience)
		w.expect(w.restore(orders, newest), before)
		w.wait(settle)
		w.expect(w.restore(orders, newest), orders.table())
		w.expectWarning("payments-0")
	})
}

func TestAPointIsNotCompleteWhileTheBucketLacksItsRecords(t *testing.T) {
	inWorld(t, func(w *world) {
		_, orders := w.withOrders()
		failed := time.Now()
		w.cluster.fail("Fetch", errInjected)
		orders.produce(2)
		w.wait(2 * settle)
		point := w.newestPoint()
		if point.Name.Complete.IsZero() || point.Name.Complete.Time().After(failed) {
			w.Errorf("the point of %s counts as complete", point.Name.Complete.Time())
		}
		if len(point.Lacking) != 1 || point.Lacking[0].Topic != "orders" || point.Lacking[0].First != 5 || point.Lacking[0].Last != 6 {
			w.Errorf("the bucket is said to lack %+v", point.Lacking)
		}
		w.cluster.fail("Fetch", nil)
		w.wait(settle)
		if point := w.newestPoint(); !point.Name.Complete.Time().After(failed) || point.Lacking != nil {
			w.Errorf("the newest complete point is of %s, and the bucket is said to lack %+v", point.Name.Complete.Time(), point.Lacking)
		}
	})
}

func TestInternalTopicsAndThoseBeingRestoredAreLeftOut(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		must(w, d.Metadata.SetRestoreLock(w.Context(), "restored", []byte("{}")))
		var leftOut []*topic
		for _, name := range []string{"restored", "__consumer_offsets", "__transaction_state", rlmm.TopicName} {
			t := w.cluster.create(name, "delete")
			t.produce(1)
			leftOut = append(leftOut, t)
		}
		orders.produce(1)
		w.wait(settle)
		w.expect(w.restore(orders, newest), orders.table())
		for _, t := range leftOut {
			if listed(w.newestPoint(), t) != nil || len(w.stored(t)) > 0 {
				w.Errorf("%s is in the backup", t.id)
			}
		}
	})
}

// Only the earlier points know of the hidden topic.
func TestANewLeadDaemonGoesOnFromTheNewestPointThatItCanRead(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		orders.change(func() { orders.hidden = true })
		w.wait(settle)
		d.stopBackup()
		w.damage(w.backup().Key(w.points()[0].String()))
		w.startBackup(d)
		w.wait(pastGrace)
		w.expect(w.restore(orders, newest), orders.table())
	})
}

// A point of its own would drop the topics that only the unread point knows.
func TestALeadDaemonTakesNoPointAfterOneOfALaterVersion(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		d.stopBackup()
		later := journal.PointName{PointID: w.points()[0].Next(time.Now())}
		must(w, w.backup().PutDocument(w.Context(), later.String(), fmt.Appendf(nil, `{"version":%d}`, journal.Version+1)))
		before := w.objects("points/")
		w.startBackup(d)
		orders.produce(1)
		w.wait(pastGrace)
		if last, gone := w.points()[0], w.goneOf(before); last.PointID != later.PointID || len(gone) > 0 {
			w.Errorf("the newest point is of %s, and %q are deleted", last.Time(), gone)
		}
	})
}
