package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
)

// A broker asks about each partition of a deleted topic in turn, on a thread
// that its shutdown waits for. By then it has closed its listener, so the daemon
// can read no metadata. Were each question to wait out its deadline, this many
// partitions would take twice the test's patience.
func (r *rig) brokerStopsAmidTopicDeletes(t *testing.T) {
	const topic, partitions = "doomed", 120
	prefix := r.tier(t, topic, 2_000)
	answers, err := r.admin.UpdatePartitions(bounded(t), partitions, topic)
	check(t, errors.Join(err, answers.Error()))
	eventually(t, func(context.Context) error {
		// A partition has a note once the daemon serves it.
		if notes := len(r.objects(t, "tierd-topics/"+prefix)); notes < partitions {
			return fmt.Errorf("only %d partitions have a note", notes)
		}
		return nil
	})

	// A frozen daemon holds the broker at its first question, as a busy machine may.
	daemon := signalDaemon(t, r.broker, syscall.SIGSTOP)
	r.deleteTopic(t, topic)
	eventually(t, func(context.Context) error {
		if len(r.broker.LocalSegments(topic, 0)) > 0 {
			return errors.New("the broker has not begun the delete")
		}
		return nil
	})
	from := len(r.broker.Log())
	r.broker.Signal(syscall.SIGTERM)
	eventually(t, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.broker.Addr)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil
		}
		if err == nil {
			_ = conn.Close()
		}
		return errors.Join(err, errors.New("the broker still listens"))
	})
	_ = syscall.Kill(daemon, syscall.SIGCONT) // The broker may have replaced it.

	failures := func() int { return len(grep(r.broker.Log()[from:], "ERROR .*"+topic)) }
	select {
	case <-r.broker.Exited():
	case <-bounded(t).Done():
		t.Fatalf("the broker is still stopping, and has given up on %d of %d partitions", failures(), partitions)
	}
	if failures() == 0 {
		t.Error("the broker has finished its deletes before it stopped, so this has shown nothing")
	}
}
