package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

// The cases of TestChangingHistory are in repair_test.go, erase_test.go, rekey_test.go and hold_test.go.

// withNoGrace makes a delete that should not happen show at once.
var withNoGrace = lab.Settings{"rsm.config.delete.grace.ms": "0", "rsm.config.delete.unexplained.grace.ms": "0"}

func TestChangingHistory(t *testing.T) {
	t.Parallel()
	for mode, offload := range map[string]string{"Plugin": "", "Offload": program()} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ring := newKeyRing(t)
			r := newRig(t, lab.MinIO, lab.ClusterOptions{Offload: offload, Settings: ring.With(withNoGrace)})
			plain := map[string]*orders{}
			for _, topic := range []string{"orders", "invoices", "payments"} {
				plain[topic] = r.tierOrders(t, topic)
			}
			r.switchTo(t, r.broker, ring.encryptingWith(formerPair).With(lab.Settings{"rsm.config.compression.enabled": "true"}))
			r.awaitMetadata(t)
			var held *orders
			sideBySide(t, map[string]func(*testing.T){
				"RepairPlain":     plain["orders"].repairPlain,
				"RepairEncrypted": r.repairEncrypted,
				"ErasePlain":      plain["invoices"].erasePlain,
				"EraseEncrypted":  r.eraseEncrypted,
				"Hold":            func(t *testing.T) { held = r.hold(t) },
			})

			r.switchTo(t, r.broker, ring.encryptingWith(nextPair).With(backedUp, lab.Settings{
				"rsm.config.backup.segment.ms": "", "rsm.config.storage.s3.storage.class": "REDUCED_REDUNDANCY",
			}))
			r.awaitMetadata(t)
			t.Run("Rekey", func(t *testing.T) { plain["payments"].rekey(t, ring) })
			t.Run("TheBackupAsACopy", r.repairAndEraseWithBackup)
			if held != nil {
				t.Run("AHoldOutlivesItsCluster", held.holdOutlivesCluster)
			}
		})
	}
}

// switchTo gives a daemon other settings, for which in offload mode its broker goes on.
func (r *rig) switchTo(t *testing.T, b *lab.Broker, settings lab.Settings) {
	t.Helper()
	if b.Sidecar == nil {
		r.restartWith(t, b, settings)
		return
	}
	b.Sidecar.Stop()
	b.Settings = b.Settings.With(settings)
	check(t, b.Settings.Write(b.File()))
	b.Sidecar.Start()
	eventually(t, func(context.Context) error {
		if stdout, stderr, _ := attempt(t, b.File(), "status", "--json"); !strings.HasPrefix(stdout, "{") {
			return fmt.Errorf("the daemon does not answer: %s", stderr)
		}
		return nil
	})
}

func TestHistoryIsNotChangedUnderKafkasManager(t *testing.T) {
	t.Parallel()
	kafkas := lab.Settings{"remote.log.metadata.manager.class.name": "", "listeners": "PLAINTEXT://" + freeAddress()}
	bucket := newBucket(t, lab.MinIO)
	file := saved(t, bucket.SettingsAt(bucket.Endpoint).With(lab.Plugin(jar), kafkas))
	for _, command := range []string{"repair orders", "erase orders --key k", "rekey", "hold orders", "pause"} {
		wantText(t, tierd(t, file, 2, strings.Fields(command)...), "needs tierd's metadata manager: with Kafka's own")
	}
}
