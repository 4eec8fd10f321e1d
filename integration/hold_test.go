package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

// hold leaves a deleted topic on hold.
func (r *rig) hold(t *testing.T) *orders {
	o := r.tierOrders(t, "trades")
	logs := r.keysOf(t, o.prefix, ".log")
	stored := lines[line](t, r.broker.File(), 0, "cat", o.topic)
	unheld := r.tier(t, "quotes", 2500)
	r.shown(t, 0, "hold", o.topic)
	wantText(t, r.shown(t, 0, "ls"), `trades \(held\)`)
	wantText(t, r.shown(t, 2, "erase", o.topic, "--key", "customer-42", "--apply"), "trades is on hold")

	areKept := func(context.Context) error {
		if left := r.keysOf(t, o.prefix, ".log"); len(left) < len(logs) || !slices.Equal(left[:len(logs)], logs) {
			return fmt.Errorf("of the held logs %q, these are left: %q", logs, left)
		}
		return nil
	}
	// The topic with no hold shows when the daemon would have removed them.
	for _, topic := range []string{o.topic, "quotes"} {
		r.alter(t, topic, lab.Settings{"retention.bytes": "1"})
	}
	eventually(t, func(context.Context) error {
		if left := r.keysOf(t, unheld, ".log"); len(left) > 0 || r.logStart(t, o.topic) == 0 {
			return fmt.Errorf("retention has left %q", left)
		}
		return nil
	})
	throughout(t, 3*time.Second, areKept)
	sameRecords(t, "cat of expired records", lines[line](t, r.broker.File(), 0, "cat", o.topic, "--include-expired"), stored)
	if out, _, _ := attempt(t, r.broker.File(), "status"); grep(out, "trades has been on hold since") == nil {
		t.Errorf("status shows no hold:\n%s", out)
	}

	r.deleteTopic(t, o.topic)
	r.deleteTopic(t, "quotes")
	r.awaitEmpty(t, unheld)
	throughout(t, 3*time.Second, areKept)
	end := stored[len(stored)-1].Offset
	o.drop(func(one order) bool { return one.Offset > end })
	return o
}

func (o *orders) holdOutlivesCluster(t *testing.T) {
	logs := o.keysOf(t, o.prefix, ".log")
	wantText(t, o.shown(t, 0, "gc", "--end-grace", o.topic, "--older-than", "0s", "--apply"), "its topic is on hold")
	settings := lab.Settings{}
	for key, value := range o.broker.Settings {
		if strings.HasPrefix(key, "rsm.config.encryption.") {
			settings[key] = value
		}
	}
	options := lab.ClusterOptions{Settings: settings.With(withNoGrace)}
	if o.broker.Sidecar != nil {
		options.Offload = program()
	}
	o.crash(t, o.broker)
	r := layRigOn(t, o.bucket, options)
	check(t, r.Start(t.Context()))
	r.awaitMetadata(t)

	id := strings.TrimSuffix(strings.TrimPrefix(o.prefix, o.topic+"-"), "/")
	wantText(t, r.shown(t, 1, "gc", "--topic-id="+id, "--older-than", "0s", "--apply"), "its topic is on hold")
	if left := r.keysOf(t, o.prefix, ".log"); !slices.Equal(left, logs) {
		t.Fatalf("of the held logs %q, these are left: %q", logs, left)
	}
	r.shown(t, 0, "restore", o.topic, "--to", "evidence", "--include-expired", "--apply")
	restored := &orders{rig: r, topic: "evidence", all: o.all}
	check(t, restored.read(bounded(t), 0, uncommitted))
	r.shown(t, 0, "hold", o.topic, "--off")
	if out := r.tierd(t, 0, "ls"); strings.Contains(out, "(held)") {
		t.Errorf("a hold that was lifted still shows:\n%s", out)
	}
}
