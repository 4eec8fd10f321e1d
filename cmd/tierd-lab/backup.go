package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

const (
	backupPhase = "backup"
	// backupFolder is where a backup's objects lie in a bucket with no key.prefix.
	backupFolder = "tierd-backup/"
)

// A backupBench measures the backup on a broker of its own. It is in plugin mode, and the backup works the same in the other.
type backupBench struct {
	*subject
	scale
	column *subject // It gets the figures.
}

// backup has a second broker beside the first, with backup off, for as long as the costs are measured.
func (b *bench) backup(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	on := b.newBackupBench()
	defer on.stop()
	off := b.newBackupBench()
	defer off.stop()
	// The interval is the default, and the other times are short, so that the backup's size levels off within minutes.
	settings := backupSettings(on.interval(), 5*on.interval(), 5*on.interval())
	if err := on.startWith(ctx, b.store, filepath.Join(b.dir, backupPhase), settings); err != nil {
		return err
	}
	if err := off.startWith(ctx, b.store, filepath.Join(b.dir, backupPhase+"-off"), nil); err != nil {
		return err
	}
	if err := on.steadyLoad(ctx, off); err != nil {
		return err
	}
	off.stop()
	for _, step := range []func(context.Context) error{on.manyPartitions, on.restoreUntiered} {
		if err := step(ctx); err != nil {
			return on.withLog(err)
		}
	}
	return nil
}

func (b *bench) newBackupBench() *backupBench {
	return &backupBench{subject: newSubject(b.plugin.name, true, b.plugin.options), scale: scale(b.mb), column: b.plugin}
}

func (m *backupBench) startWith(ctx context.Context, store lab.Store, dir string, settings lab.Settings) error {
	if err := m.layOut(ctx, store, dir); err != nil {
		return err
	}
	m.store.shapesAll.Store(true)
	m.broker.Settings = m.broker.Settings.With(settings)
	return m.start(ctx)
}

func (m *backupBench) interval() time.Duration {
	return max(m.scaledTime(10*time.Second), 500*time.Millisecond)
}

func backupSettings(interval, segment, grace time.Duration) lab.Settings {
	return lab.Settings{
		"rsm.config.backup.enable":      "true",
		"rsm.config.backup.interval.ms": fmt.Sprint(interval.Milliseconds()),
		"rsm.config.backup.segment.ms":  fmt.Sprint(segment.Milliseconds()),
		"rsm.config.delete.grace.ms":    fmt.Sprint(grace.Milliseconds()),
	}
}

// A stream is the partitions of a topic that a load goes to in turn.
type stream struct {
	topic      string
	partitions int32
}

func (m *backupBench) create(ctx context.Context, partitions int32, settings lab.Settings) (stream, error) {
	m.serial++
	s := stream{topic: fmt.Sprint(benchPrefix, m.serial), partitions: partitions}
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	admin := kadm.NewClient(m.client)
	if _, err := admin.CreateTopic(ctx, partitions, 1, configs, s.topic); err != nil {
		return s, err
	}
	return s, lab.Poll(ctx, patience, func(ctx context.Context) error {
		ends, err := admin.ListEndOffsets(ctx, s.topic)
		return errors.Join(err, ends.Error())
	})
}

func (m *backupBench) drop(ctx context.Context, streams ...stream) error {
	for _, s := range streams {
		if _, err := kadm.NewClient(m.client).DeleteTopic(ctx, s.topic); err != nil {
			return err
		}
	}
	return nil
}

// write produces so many bytes to the streams in turn, at a rate if that is not 0.
func (m *backupBench) write(ctx context.Context, bytes, rate int64, streams ...stream) error {
	first := kgo.AbortingFirstErrPromise(m.client)
	began := time.Now()
	for i := range int(bytes / lab.RecordSize) {
		s := streams[i%len(streams)]
		record := &kgo.Record{Topic: s.topic, Partition: int32(i/len(streams)) % s.partitions, Value: values()[i%len(values())]}
		m.client.Produce(ctx, record, first.Promise())
		if rate > 0 && i%100 == 0 {
			pause(ctx, time.Duration(i)*lab.RecordSize*time.Second/time.Duration(rate)-time.Since(began))
		}
	}
	return first.Err()
}

// writeFor returns how many bytes it has produced.
func (m *backupBench) writeFor(ctx context.Context, d time.Duration, rate int64, streams ...stream) (int64, error) {
	bytes := int64(m.scaledTime(d).Seconds() * float64(rate))
	return bytes, m.write(ctx, bytes, rate, streams...)
}

// manyPartitions writes to each of them in every interval, under the default settings.
func (m *backupBench) manyPartitions(ctx context.Context) error {
	const rate, intervals = 500_000, 6
	interval := m.interval()
	if err := m.restartWith(ctx, backupSettings(interval, time.Hour, 24*time.Hour)); err != nil {
		return err
	}
	for row, partitions := range map[string]int64{fewPartitionWrites: 10, manyPartitionWrites: m.scaled(1000)} {
		s, err := m.create(ctx, int32(partitions), nil)
		if err != nil {
			return err
		}
		if err := m.write(ctx, int64(2*interval.Seconds()*rate), rate, s); err != nil {
			return err
		}
		began, before := time.Now(), m.store.journalWrites.Load()
		if err := m.write(ctx, int64(intervals*interval.Seconds()*rate), rate, s); err != nil {
			return err
		}
		m.column.record(row, float64(m.store.journalWrites.Load()-before)/(time.Since(began).Seconds()/interval.Seconds()))
		if err := errors.Join(m.awaitPoint(ctx), m.drop(ctx, s)); err != nil {
			return err
		}
	}
	return nil
}

// awaitPoint waits for a complete restore point from after the call.
func (m *backupBench) awaitPoint(ctx context.Context) error {
	since := time.Now()
	return lab.Poll(ctx, patience, func(ctx context.Context) error { return checkPoint(ctx, m.broker, since) })
}

func checkPoint(ctx context.Context, b *lab.Broker, since time.Time) error {
	var report struct {
		Backup struct{ RestorePoint time.Time }
	}
	out, err := runTierd(ctx, b.File(), "status")
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, &report); err != nil || report.Backup.RestorePoint.Before(since) {
		return errors.Join(err, fmt.Errorf("the backup has no restore point after %v: %s", since, out))
	}
	return nil
}

// restoreUntiered times the whole command, which also plans, creates the topic and checks it.
func (m *backupBench) restoreUntiered(ctx context.Context) error {
	s, err := m.create(ctx, 4, nil)
	if err != nil {
		return err
	}
	bytes := 4 * int64(m.scale) << 20
	if err := errors.Join(m.write(ctx, bytes, 0, s), m.awaitPoint(ctx)); err != nil {
		return err
	}
	syscall.Sync() // Writing the source out must not run beside what is measured.
	began := time.Now()
	if _, err := runTierd(ctx, m.broker.File(), "restore", s.topic, "--to", "restored", "--apply"); err != nil {
		return err
	}
	m.column.record(backupRestoreSpeed, float64(bytes)/1e6/time.Since(began).Seconds())
	ends, err := kadm.NewClient(m.client).ListEndOffsets(ctx, "restored")
	var records int64
	ends.Each(func(end kadm.ListedOffset) { records += end.Offset })
	if err == nil && records != bytes/lab.RecordSize {
		return fmt.Errorf("%d of %d records are restored", records, bytes/lab.RecordSize)
	}
	return err
}
