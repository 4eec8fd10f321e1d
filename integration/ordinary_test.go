package integration

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

const ordinary = "ordinary"

func (l *lost) ordinaryArgs(r *rig) []string {
	return []string{
		"restore", "orders", "--topic-id", l.id(), "--to", ordinary, "--set", "remote.storage.enable=false",
		"--skip-offsets", fmt.Sprint(aBillion), "--replicas", fmt.Sprint(len(r.Brokers)), "--apply",
	}
}

// restoreOrdinary ends with one new record, after the skipped offsets.
func (l *lost) restoreOrdinary(t *testing.T, r *rig) {
	out := r.tierd(t, 0, l.ordinaryArgs(r)...)
	wantText(t, out, "remote.storage.enable=false", `Broker \d+ gets up to \d+ MB`, "ordinary is restored")
	if settings := grep(out, "^Settings:.*local.retention"); settings != nil {
		t.Errorf("it is to be tiered: %s", settings)
	}
	next := l.end + aBillion
	if start, end := r.logStart(t, ordinary), r.endOf(t, ordinary); start != lostStart || end != next {
		t.Fatalf("it has the offsets %d to %d, want %d to %d", start, end, lostStart, next)
	}
	r.produce(t, ordinary, next, next+1)
	l.checkOrdinary(t, r)
	if objects := r.objects(t, ordinary+"-"); len(objects) > 0 {
		t.Errorf("the bucket has %v", objects)
	}
	for _, b := range r.Brokers {
		if receipts, _ := filepath.Glob(b.LogDir() + "*/*/tierd-download"); receipts != nil {
			t.Errorf("broker %d is left with %v", b.ID, receipts)
		}
	}
}

func (l *lost) checkOrdinary(t *testing.T, r *rig) {
	t.Helper()
	sameRecords(t, "all", r.readAll(t, ordinary, lostStart, l.end, uncommitted), l.committed)
	sameRecords(t, "committed", r.readAll(t, ordinary, lostStart, l.end, committed), l.committed)
	r.checkLookups(t, ordinary, l.committed)
}

// The command and a broker are killed while that broker downloads. The brokers have two log directories each.
func (l *lost) restoreOrdinaryThroughACrash(t *testing.T, r *rig) {
	r.spoil(t, lab.When(lab.Request.ReadsLog, lab.Hang))
	p, err := lab.Start(filepath.Join(t.TempDir(), "log"), nil, program(), append(l.ordinaryArgs(r), "--config", r.broker.File())...)
	check(t, err)
	defer p.Kill()
	var downloader *lab.Broker
	eventually(t, func(context.Context) error {
		for _, b := range r.Brokers {
			all, _ := filepath.Glob(b.LogDir() + "*/tierd-restore-*/log")
			whole, _ := filepath.Glob(b.LogDir() + "*/tierd-restore-*/log/tierd-download")
			if len(all) == 1 && whole == nil && len(r.logReads(l.orders)) > 0 {
				downloader = b
				return nil
			}
		}
		return errors.New("no broker downloads: " + p.Log())
	})
	p.Kill()
	out, _, _ := attempt(t, r.broker.File(), "doctor")
	wantText(t, out, "the restore to ordinary has not finished")
	r.crash(t, downloader)
	r.proxy.SetFault(nil)
	r.revive(t, downloader)
	l.restoreOrdinary(t, r)

	next := l.end + aBillion
	for name, read := range programReaders(t) {
		got, err := read(bounded(t), reading{r.broker.Addr, ordinary, 0, l.end + 5, next})
		if err != nil || len(got) != 1 || got[0].offset != next {
			t.Errorf("%s resumes in the skipped offsets, and gets %v: %v", name, got, err)
		}
	}
	partitions, err := r.describe(bounded(t), ordinary)
	check(t, err)
	followerFirst := slices.Clone(partitions[0].Replicas)
	slices.Reverse(followerFirst)
	r.assign(t, ordinary, followerFirst...)
	l.checkOrdinary(t, r)
}

// The command is killed while it downloads, and a client creates the topic before it is run again.
func (l *lost) refuseAClientsTopic(t *testing.T, r *rig) {
	const name = "by-a-client"
	args := []string{"restore", "orders", "--topic-id", l.id(), "--to", name, "--set", "remote.storage.enable=false", "--apply"}
	r.spoil(t, lab.When(lab.Request.ReadsLog, lab.Hang))
	before := len(r.logReads(l.orders))
	p, err := lab.Start(filepath.Join(t.TempDir(), "log"), nil, program(), append(args, "--config", r.broker.File())...)
	check(t, err)
	defer p.Kill()
	eventually(t, func(context.Context) error {
		if len(r.logReads(l.orders)) == before {
			return errors.New("no broker downloads: " + p.Log())
		}
		return nil
	})
	p.Kill()
	_, err = r.admin.CreateTopic(bounded(t), 3, 1, nil, name)
	check(t, err)
	r.proxy.SetFault(nil)
	eventually(t, func(context.Context) error {
		out, problem, code := attempt(t, r.broker.File(), args...)
		if code != 1 || !strings.Contains(out+problem, "a client has created the topic "+name) {
			return fmt.Errorf("it exits with %d: %s%s", code, out, problem)
		}
		return nil
	})
	wantText(t, r.tierd(t, 0, "restore", "orders", "--to", name, "--cancel", "--apply"), "The topic stays")
	for _, b := range r.Brokers {
		if left, _ := filepath.Glob(b.LogDir() + "*/tierd-restore-*/log"); left != nil {
			t.Errorf("broker %d is left with %v", b.ID, left)
		}
	}
}

// After a restart, Kafka may give a topic the settings of a deleted one of the same name. This does the same by hand.
func (r *rig) checkOrdinaryStaysUntiered(t *testing.T) {
	check(t, lab.Alter(bounded(t), r.client, ordinary, lab.Settings{"local.retention.bytes": "1"}))
	eventually(t, func(context.Context) error {
		if out, _, _ := attempt(t, r.broker.File(), "doctor"); grep(out, ordinary+" .*is not tiered") == nil {
			return errors.New(out)
		}
		return nil
	})
}
