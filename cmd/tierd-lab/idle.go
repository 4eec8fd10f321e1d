package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

// idle adds partitions to those of the other phases, and counts the daemon's requests while nobody writes or reads.
func (l *large) idle(ctx context.Context) error {
	const kafkasRound = 30 * time.Second
	missing := max(l.scaled(2000)-l.tieredCount, 1)
	if _, err := l.stored(ctx, layout{topics: 1, partitions: missing, segments: 1, records: 1}); err != nil {
		return err
	}
	round := l.scaledTime(kafkasRound)
	if round >= time.Second { // A shorter one is too near to the usual one to be worth a restart.
		if err := l.restartWith(ctx, roundEvery(round)); err != nil {
			return err
		}
	}
	if err := lab.Poll(ctx, patience, l.checkAllTiered); err != nil {
		return err
	}
	pause(ctx, round) // The first round after a start has more to do.
	began, before := time.Now(), l.relay.requests.Load()
	pause(ctx, 2*round)
	rate := float64(l.relay.requests.Load()-before) / time.Since(began).Seconds()
	if before == 0 {
		return errors.New("the daemon does not use the relay")
	}
	l.record(idleRate, rate)
	return l.checkAllTiered(ctx)
}

// checkAllTiered fails unless `tierd status` has every partition as ok, with records in the bucket.
func (l *large) checkAllTiered(ctx context.Context) error {
	var report struct {
		Partitions []struct {
			State       string
			RemoteBytes int64
		}
	}
	out, err := runTierd(ctx, l.broker.File(), "status")
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, &report); err != nil {
		return err
	}
	var sound int64
	for _, p := range report.Partitions {
		if p.State == "ok" && p.RemoteBytes > 0 {
			sound++
		}
	}
	if sound != l.tieredCount {
		return fmt.Errorf("tierd status has %d of %d partitions as tiered", sound, l.tieredCount)
	}
	return nil
}
