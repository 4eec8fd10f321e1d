package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/command/repair"
	"github.com/tierd/tierd/internal/lab"
)

// keptLocally tiers a topic, and leaves all of it on the broker's disk.
var keptLocally = lab.Settings{"local.retention.bytes": "1000000000"}

func (o *orders) repairPlain(t *testing.T) {
	segments := o.segments(t)
	o.lose(t, segments[0].key+".indexes", segments[1].key+".rsm-manifest")
	o.flipMiddle(t, segments[2].key+".log")

	// A reader that waits at the damage costs the store little.
	const waiting = 15 * time.Second
	before := len(o.proxy.Requests(under(segments[0].key, "GET")))
	ctx, cancel := context.WithTimeout(t.Context(), waiting)
	defer cancel()
	for ctx.Err() == nil {
		if o.read(ctx, 0, committed) == nil {
			t.Fatal("a reader has got past the damage")
		}
	}
	requests := len(o.proxy.Requests(under(segments[0].key, "GET"))) - before
	t.Logf("a reader that waited for %v cost %d requests", waiting, requests)
	if requests > 40 {
		t.Errorf("a reader that waited for %v cost %d requests", waiting, requests)
	}

	objects := o.keysOf(t, o.prefix, ".log")
	wantText(t, o.shown(t, 1, "repair", o.topic), `3 damaged\. Nothing was changed\. --apply repairs 2\.`, "it needs --accept-loss")
	if now := o.keysOf(t, o.prefix, ".log"); !slices.Equal(now, objects) {
		t.Errorf("a plan has changed the logs from %q to %q", objects, now)
	}
	wantText(t, o.shown(t, 1, "repair", o.topic, "--apply"), "3 damaged, 2 repaired")
	if standing := o.keysOf(t, o.prefix, ".stands"); len(standing) != 2 {
		t.Errorf("repair has ended while a restore would take only these new segments: %q", standing)
	}
	loss := lines[repair.Finding](t, o.broker.File(), 1, "repair", o.topic)[0]
	if len(loss.Lost) != 1 {
		t.Fatalf("one changed byte has cost %+v", loss)
	}
	shown(t, o.plainSettings(t), 0, "repair", o.topic, "--accept-loss", "--apply")
	// The loss is not forgotten with the manifest that names it.
	for _, key := range o.keysOf(t, o.prefix, ".rsm-manifest") {
		if startOf(key) == segments[2].first && !strings.HasPrefix(key, segments[2].key) {
			o.lose(t, key)
		}
	}
	wantText(t, o.tierd(t, 0, "repair", o.topic, "--apply"), "1 damaged, 1 repaired")
	lost := o.drop(func(one order) bool { return loss.Lost[0].First <= one.Offset && one.Offset <= loss.Lost[0].Last })
	if len(lost) > 50 {
		t.Errorf("one changed byte has cost more than one batch: %+v", loss)
	}
	o.wantServed(t)

	awaitOutput(t, o.broker.File(), 0, fmt.Sprintf("LOST .*%d-%d", loss.Lost[0].First, loss.Lost[0].Last), "verify", o.topic, "--deep")
	eventually(t, func(context.Context) error {
		if out, _, _ := attempt(t, o.broker.File(), "status"); grep(out, o.topic+"-0 has lost records .* That was accepted") == nil {
			return errors.New(out)
		}
		return nil
	})
	wantText(t, o.tierd(t, 0, "repair", o.topic), "none is damaged")
}

func (r *rig) repairEncrypted(t *testing.T) {
	o := r.writeOrders(t, "shipments", keptLocally)
	eventually(t, func(context.Context) error {
		if stored, local := r.keysOf(t, o.prefix, ".rsm-manifest"), r.broker.LocalSegments(o.topic, 0); len(stored) < len(local)-1 {
			return fmt.Errorf("%d of %d segments are stored", len(stored), len(local))
		}
		return nil
	})
	awaitOutput(t, r.broker.File(), 0, fmt.Sprintf("Checked %d segments", len(o.segments(t))), "repair", o.topic)
	segments := o.segments(t)
	r.lose(t, segments[0].key+".rsm-manifest", segments[1].key+".log")
	r.flipMiddle(t, segments[2].key+".log")
	wantText(t, r.shown(t, 0, "repair", o.topic, "--apply"), "3 damaged, 3 repaired", `(?s)(taken from broker 1.*){3}`)

	// With no other copy left, the loss of a manifest is that of its log's key.
	r.alter(t, o.topic, lab.Settings{"local.retention.bytes": "1"})
	r.awaitTiered(t, o.topic)
	r.lose(t, segments[3].key+".rsm-manifest")
	wantText(t, r.shown(t, 1, "repair", o.topic, "--apply"), fmt.Sprintf("No copy was found of offsets %d-", segments[3].first))
	r.tierd(t, 0, "repair", o.topic, "--accept-loss", "--apply")
	start := o.localStart()
	o.drop(func(one order) bool { return segments[3].has(one) && one.Offset < start })
	o.wantServed(t)
	r.tierd(t, 0, "verify", o.topic, "--deep")
}

// repairAndEraseWithBackup has the backup take the records before they are tiered, so that both have them.
func (r *rig) repairAndEraseWithBackup(t *testing.T) {
	o := r.writeOrders(t, "refunds", lab.Untiered)
	awaitPoint(t, r.broker)
	r.alter(t, o.topic, r.Tiered())
	r.awaitTiered(t, o.topic)
	r.lose(t, o.segments(t)[1].key+".log")
	wantText(t, r.shown(t, 0, "repair", o.topic, "--apply"), "taken from the backup")
	o.wantServed(t)
	wantText(t, r.shown(t, 0, "erase", o.topic, "--key", "customer-42"), "Still in the backup of the life .*: 57 records")
}
