package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/lab"
)

// memory measures what readers can make a daemon or a read replica hold. Each case has a new process.
func (l *large) memory(ctx context.Context) error {
	wide, err := l.wideTopic(ctx)
	if err != nil {
		return err
	}
	packed, err := l.packedTopic(ctx)
	if err != nil {
		return err
	}
	live, err := l.prepare(ctx, layout{topics: 1, partitions: 8, segments: 1, records: 32, padding: 64 << 10})
	if err != nil {
		return err
	}
	mixed := l.scaled(300) // The cache outlives a daemon, so two cases do not share a partition.
	for _, c := range []struct {
		row  string
		work func() error
	}{
		{lookupMemory, func() error { return l.lookUp(ctx, packed) }},
		{mixedMemory, func() error { return l.readOldAndLive(ctx, wide[:mixed], live) }},
		{silentMemory, func() error { return l.readFromSilence(ctx, wide[mixed:], live[0]) }},
	} {
		if err := l.measureDaemon(ctx, c.row, wide, c.work); err != nil {
			return fmt.Errorf("%s: %w", c.row, err)
		}
	}
	err = l.measureReplica(ctx, wideMemory, 1, func(ctx context.Context, _ int, broker kmsg.Requestor) error {
		return readAll(ctx, broker, wide...)
	})
	if err != nil {
		return err
	}
	return l.measureReplica(ctx, crowdMemory, l.scaled(1000), func(ctx context.Context, i int, broker kmsg.Requestor) error {
		return readAll(ctx, broker, wide[i%len(wide)])
	})
}

// measureDaemon starts the daemon anew, waits until it serves the partitions, and records its peak after the work.
func (l *large) measureDaemon(ctx context.Context, row string, partitions []topic, work func() error) error {
	l.broker.Sidecar.Stop()
	l.broker.Sidecar.Start()
	err := lab.Poll(ctx, patience, func(ctx context.Context) error {
		return expectOffsets(ctx, l.connection(), partitions, earliest, offsetZero)
	})
	if err != nil {
		return err
	}
	daemon, err := l.broker.Daemon()
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	l.settle()
	return l.recordPeak(row, daemon)
}

func (l *large) measureReplica(ctx context.Context, row string, readers int64, work func(context.Context, int, kmsg.Requestor) error) error {
	v, err := l.site().startReplica(ctx)
	if err != nil {
		return err
	}
	defer v.close()
	if err := crowd(ctx, v.address, readers, work); err != nil {
		return fmt.Errorf("%s: %w\n%.3000s", row, err, v.replica.Log())
	}
	return l.recordPeak(row, v.replica.PID())
}

func (l *large) recordPeak(row string, pid int) error {
	if !lab.Running(pid) {
		return errors.New("the process has died")
	}
	l.record(row, peakOf(pid))
	return nil
}

// packedTopic has one batch in the bucket: a record of zeros for each MB, under zstd.
func (l *large) packedTopic(ctx context.Context) (topic, error) {
	records := l.scaled(500)
	var packed bytes.Buffer
	packer, err := zstd.NewWriter(&packed)
	if err != nil {
		return topic{}, err
	}
	zeros := make([]byte, 1e6)
	for i := range records {
		r := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: timeOf(i).Sub(origin).Milliseconds(), Value: zeros}
		if _, err := packer.Write(batch.AppendRecord(nil, r)); err != nil {
			return topic{}, err
		}
	}
	if err := packer.Close(); err != nil {
		return topic{}, err
	}
	const zstdCodec = 4
	b := batchAt(0)
	b.Attributes, b.Records = zstdCodec, packed.Bytes()
	b.NumRecords, b.LastOffsetDelta, b.MaxTimestamp = int32(records), int32(records-1), timeOf(records-1).UnixMilli()
	partitions, err := l.stored(ctx, layout{topics: 1, partitions: 1, segments: 1, records: records, only: batch.Encode(b)})
	if err != nil {
		return topic{}, err
	}
	return partitions[0], nil
}

// lookUp has four clients ask at once for the time of one of the last four records.
func (l *large) lookUp(ctx context.Context, t topic) error {
	return crowd(ctx, l.broker.Addr, 4, func(ctx context.Context, i int, broker kmsg.Requestor) error {
		offset := t.end - 1 - int64(i)
		for {
			err := expectOffsets(ctx, broker, []topic{t}, timeOf(offset).UnixMilli(), func(topic) int64 { return offset })
			if !kerr.IsRetriable(err) {
				return err
			}
			pause(ctx, 100*time.Millisecond)
		}
	})
}

// readOldAndLive has a consumer for each old partition. It fetches that one and all the live ones, until each has given records.
func (l *large) readOldAndLive(ctx context.Context, old, live []topic) error {
	return crowd(ctx, l.broker.Addr, int64(len(old)), func(ctx context.Context, i int, broker kmsg.Requestor) error {
		places := append(startsOf(old[i]), startsOf(live...)...)
		for slices.ContainsFunc(places, func(at *place) bool { return at.offset == 0 }) {
			if err := fetchOnce(ctx, broker, places...); err != nil {
				return err
			}
		}
		return nil
	})
}

// readFromSilence has consumers fetch all the old partitions from a store that does not answer for a while,
// and records the slowest write meanwhile. Each consumer must get records once the store is back.
func (l *large) readFromSilence(ctx context.Context, old []topic, live topic) error {
	if _, err := produceOne(ctx, l.client, live); err != nil { // The producer's connection is not what is measured.
		return err
	}
	l.store.silent.Store(true)
	defer l.store.silent.Store(false)
	defer time.AfterFunc(l.scaledTime(30*time.Second), func() { l.store.silent.Store(false) }).Stop()
	var slowest float64
	_, err := meanwhile(ctx, func() (float64, error) {
		pause(ctx, 100*time.Millisecond)
		if !l.store.silent.Load() {
			return 0, nil
		}
		ms, err := produceOne(ctx, l.client, live)
		slowest = max(slowest, ms)
		return ms, err
	}, func() error {
		return crowd(ctx, l.broker.Addr, l.scaled(24), func(ctx context.Context, _ int, broker kmsg.Requestor) error {
			for places := startsOf(old...); !slices.ContainsFunc(places, func(at *place) bool { return at.offset > 0 }); {
				if err := fetchOnce(ctx, broker, places...); err != nil {
					return err
				}
			}
			if l.store.silent.Load() {
				return errors.New("records came while the store was silent, so the read was not cold")
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	l.record(silentProduce, slowest)
	return nil
}
