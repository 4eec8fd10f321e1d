package integration

import (
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

// rekey retires the former pair. These orders are plain, and the cluster has other topics under that pair.
func (o *orders) rekey(t *testing.T, ring keyRing) {
	awaitPoint(t, o.broker)
	retired := saved(t, o.broker.Settings.With(ring.only(nextPair)))
	wantText(t, shown(t, retired, 1, "doctor"), `FAIL +keys .*"`+formerPair+`"`)
	wantText(t, shown(t, retired, 1, "verify"), `"`+formerPair+`"`)
	wantText(t, o.shown(t, 0, "ls", "--keys"), formerPair+" +yes +returns ", `\(plain\) +- +payments`, nextPair+` +yes, current +\(backup\)`)

	stop := o.keepReading(t)
	wantText(t, o.shown(t, 0, "rekey"), "returns +"+formerPair+" .* copy inside the store", `payments +\(plain\) .* nothing`, "Nothing was changed")
	prefix := "returns-copy-"
	before := o.keysOf(t, prefix, ".log")
	reads := len(o.logReads(prefix))
	o.shown(t, 0, "rekey", "--apply")
	if standing := o.keysOf(t, prefix, ".stands"); len(standing) != len(before) {
		t.Errorf("rekey has ended while a restore would take only %q in the place of %q", standing, before)
	}
	for _, read := range o.logReads(prefix)[reads:] {
		for _, key := range before {
			if strings.HasSuffix(read.Key, key) {
				t.Errorf("the log %s was downloaded", key)
			}
		}
	}
	o.shown(t, 0, "rekey", o.topic, "--encrypt", "--apply")
	stop()
	o.awaitGone(t, o.all[:1])

	for _, topic := range []string{"payments", "returns", "returns-copy", "shipments"} {
		awaitOutput(t, retired, 0, "0 problems", "verify", topic, "--deep")
	}
	o.wantServed(t)
	// The replacements have the class of the settings.
	wantText(t, o.shown(t, 0, "ls", "--class-price", "REDUCED_REDUNDANCY=1000"), `payments .* REDUCED_REDUNDANCY +\$[1-4]\.\d\d`, `invoices .* STANDARD +<\$0\.01`)

	// A pair that a daemon lacks would leave its readers with nothing.
	stranger, err := lab.Encryption(t.TempDir(), "stranger")
	check(t, err)
	stranger["rsm.config.encryption.key.pairs"] = "stranger," + nextPair
	wantText(t, tierd(t, saved(t, o.broker.Settings.With(stranger)), 2, "rekey", o.topic, "--apply"), `broker 1 lacks the key pair "stranger"`)
}
