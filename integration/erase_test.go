package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

// dropStored drops the orders of some customers that are only in the bucket.
func (o *orders) dropStored(customers ...string) []order {
	start := o.localStart()
	return o.drop(func(one order) bool { return one.Offset < start && slices.Contains(customers, string(one.Key)) })
}

func (o *orders) storedOnly() []order {
	start := o.localStart()
	return slices.DeleteFunc(slices.Clone(o.all), func(one order) bool { return one.Offset >= start })
}

func (o *orders) erasePlain(t *testing.T) {
	plain := o.plainSettings(t)
	o.wantServed(t)
	replica := &orders{rig: o.startReplicas(t), topic: o.topic, all: o.storedOnly()}
	check(t, replica.read(bounded(t), 0, uncommitted))
	erased := o.dropStored("customer-42")
	eventually(t, func(context.Context) error {
		if objects, files := o.holders(t, erased); objects == nil || files == nil {
			return fmt.Errorf("before the erasure, the records are in %q and in %q", objects, files)
		}
		return nil
	})
	wantText(t, o.shown(t, 0, "erase", o.topic, "--key", "customer-42", "--key", "costumer-7"),
		fmt.Sprintf("Nothing was changed. --apply erases %d records", len(erased)), "Still in the brokers' disks alone", `No record was found .*"costumer-7"`)

	// A command that is killed in the middle of an upload is just run again.
	var uploads atomic.Int32
	o.spoil(t, lab.When(under(o.prefix, "PUT"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasSuffix(r.URL.Path, ".rsm-manifest") || uploads.Add(1) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		lab.Hang(w, r, next)
	}))
	killed := start(t, program(), "erase", o.topic, "--key", "customer-42", "--apply", "--config", plain)
	eventually(t, func(context.Context) error {
		if uploads.Load() < 3 {
			return errors.New(killed.Log())
		}
		return nil
	})
	killed.Kill()
	o.proxy.SetFault(nil)
	if out := shown(t, plain, 0, "erase", o.topic, "--key", "customer-42", "--apply"); strings.Contains(out, "Still in the topic") {
		t.Error("another topic passes for a copy")
	}

	o.awaitGone(t, erased)
	o.wantServed(t)
	replica.all = o.storedOnly()
	eventually(t, func(ctx context.Context) error { return replica.read(ctx, 0, uncommitted) })
	o.tierd(t, 0, "verify", o.topic, "--deep")
}

func (r *rig) eraseEncrypted(t *testing.T) {
	o := r.tierOrders(t, "returns")
	before := r.keysOf(t, o.prefix, ".log")
	r.tierd(t, 0, "restore", o.topic, "--to", "returns-copy", "--apply")

	file := filepath.Join(t.TempDir(), "leavers.txt")
	check(t, os.WriteFile(file, []byte("\ufeffcustomer-7\r\n\r\ncustomer-49 \r\n"), 0o600))
	erased := o.dropStored("customer-7", "customer-49")
	wantText(t, r.shown(t, 0, "erase", o.topic, "--keys-file", file, "--apply"),
		fmt.Sprintf("erased %d records from %d segments", len(erased), len(before)), fmt.Sprintf("Still in the topic returns-copy .*: %d records", len(erased)))
	o.wantServed(t)
	after := r.keysOf(t, o.prefix, ".log")
	if slices.ContainsFunc(before, func(key string) bool { return slices.Contains(after, key) }) {
		t.Errorf("of the logs %q, some are still among %q", before, after)
	}

	// The last record of the first segment is erased, and so is that of the last.
	r.tierd(t, 0, "restore", o.topic, "--to", "returns-on-disk", "--set", "remote.storage.enable=false", "--apply")
	ordinary := &orders{rig: r, topic: "returns-on-disk", all: slices.Clone(o.all)}
	ordinary.drop(func(one order) bool { return one.Offset > 3000 || one.isAborted })
	check(t, ordinary.read(bounded(t), 0, committed))
	r.deleteTopic(t, ordinary.topic)

	wantText(t, r.tierd(t, 0, "erase", "returns-copy", "--key", "customer-8"), "Still in the topic returns with")
	wantText(t, r.tierd(t, 0, "erase", o.topic, "--keys-file", file, "--apply"), "found nothing to erase")
	if again := r.keysOf(t, o.prefix, ".log"); !slices.Equal(again, after) {
		t.Errorf("segments with no such record were rewritten: %q are now %q", after, again)
	}
}
