package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/lab"
)

// The backup's costs are measured under two steady loads, in bytes a second, of which half is tiered. Part
// of the CPU goes into waking up, ten times a second whatever the load, so a light load costs more for each byte.
const (
	lightRate = 10_000_000
	busyRate  = 40_000_000
)

// A cost is what one steady load takes.
type cost struct {
	cpuPerGB, uploadedPerByte float64
	// sizes are the backup's mean sizes in the two halves of the measured time.
	sizes [2]float64
}

type costs struct {
	light, busy cost
	peakMiB     float64
}

// steadyLoad runs the same loads on m and on a broker with backup off. They run at the same time, as a machine's speed
// drifts by more than the difference between them. So their JVMs are of one age too.
func (m *backupBench) steadyLoad(ctx context.Context, withoutBackup *backupBench) error {
	var on, off costs
	group, ctx := errgroup.WithContext(ctx)
	for bench, into := range map[*backupBench]*costs{m: &on, withoutBackup: &off} {
		group.Go(func() error {
			if err := bench.measureCosts(ctx, into); err != nil {
				return bench.withLog(err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	m.column.record(backupUploads, on.light.uploadedPerByte)
	m.column.record(busyCPU, off.busy.cpuPerGB)
	m.column.record(busyBackupCPU, on.busy.cpuPerGB-off.busy.cpuPerGB)
	m.column.record(lightCPU, off.light.cpuPerGB)
	m.column.record(lightBackupCPU, on.light.cpuPerGB-off.light.cpuPerGB)
	m.column.record(backupMemory, on.peakMiB-off.peakMiB)
	m.column.record(backupGrowth, 100*on.light.sizes[1]/max(on.light.sizes[0], 1))
	return nil
}

func (m *backupBench) measureCosts(ctx context.Context, into *costs) error {
	// Untiered records stay long enough to be uploaded a second time, in backup segments.
	retention := lab.Settings{"retention.ms": fmt.Sprint((12 * m.interval()).Milliseconds()), "segment.bytes": "16777216"}
	untiered, err := m.create(ctx, 4, retention)
	if err != nil {
		return err
	}
	tiered, err := m.create(ctx, 1, m.cluster.Tiered().With(retention))
	if err != nil {
		return err
	}
	// The first warm-up lasts until the backup's size has levelled off, and the second until its segments are of the new load.
	into.light, err = m.costOf(ctx, lightRate, 360*time.Second, untiered, tiered)
	if err != nil {
		return err
	}
	into.busy, err = m.costOf(ctx, busyRate, 110*time.Second, untiered, tiered)
	if err != nil {
		return err
	}
	into.peakMiB = m.notePeak()
	return m.drop(ctx, untiered, tiered)
}

func (m *backupBench) costOf(ctx context.Context, rate int64, warmUp time.Duration, streams ...stream) (c cost, _ error) {
	const half, samples = 50 * time.Second, 10
	if _, err := m.writeFor(ctx, warmUp, rate, streams...); err != nil {
		return c, err
	}
	var produced int64
	cpu, uploaded := m.cpu(), m.store.uploaded.Load()
	for i := range 2 * samples {
		bytes, err := m.writeFor(ctx, half/samples, rate, streams...)
		if err != nil {
			return c, err
		}
		produced += bytes
		objects, err := m.bucket.Objects(ctx, backupFolder)
		if err != nil {
			return c, err
		}
		for _, size := range objects {
			c.sizes[i/samples] += float64(size) / samples
		}
	}
	c.cpuPerGB = (m.cpu() - cpu) / (float64(produced) / 1e9)
	c.uploadedPerByte = float64(m.store.uploaded.Load()-uploaded) / float64(produced)
	return c, nil
}
