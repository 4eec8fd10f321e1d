package seed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// storeTimeout is how long a download goes on trying a store that fails.
const storeTimeout = time.Minute

// Fits reports whether a restore may write so many bytes to a disk. It leaves a fifth of what is free to the other topics.
func Fits(bytes, free int64) bool { return bytes <= free-free/5 }

// A download writes the records of a restore's partitions to one broker's disks.
type download struct {
	bucket *rsm.Bucket
	// rate is in bytes per second, or 0 for no limit.
	rate int64
	// finder is nil unless the command names a backup.
	finder  *recovery.Finder
	broker  int32
	logDirs []string
	topic   string
	command Command
	// bytes counts what is done of the source's logs.
	bytes atomic.Int64
}

// run skips the partitions that an earlier run has finished.
func (d *download) run(ctx context.Context) error {
	var source catalog.Topic
	err := withStore(ctx, func() (err error) {
		source, err = d.findSource(ctx)
		return err
	})
	if err != nil {
		return err
	}
	for index, seed := range d.command.seedsOf(d.broker) {
		id := segment.Partition{Topic: d.topic, Index: index}
		before := d.bytes.Load()
		if err := d.stage(ctx, source.Partition(index), id, seed); err != nil {
			return fmt.Errorf("download %s: %w", id, err)
		}
		d.bytes.Store(before + seed.Records.Bytes)
	}
	return nil
}

func (d *download) findSource(ctx context.Context) (catalog.Topic, error) {
	if d.finder != nil {
		if err := d.finder.Refresh(ctx); err != nil {
			return catalog.Topic{}, err
		}
	}
	source, err := catalog.SelectOne(ctx, d.bucket, d.command.SourceTopic, d.command.Source.String())
	if d.finder != nil && errors.Is(err, catalog.ErrNoTopic) { // Only the backup has it.
		return catalog.Topic{Name: d.command.SourceTopic, ID: d.command.Source}, nil
	}
	return source, err
}

// withStore tries again after any failure that may pass.
func withStore(ctx context.Context, attempt func() error) error {
	return retry.Do(ctx, storeTimeout, time.Second, func() error {
		err := attempt()
		if fetch.IsDamage(err) {
			return retry.Permanent(err)
		}
		return err
	})
}

func (d *download) stage(ctx context.Context, source catalog.Partition, id segment.Partition, seed Seed) error {
	key := d.command.keyOf(seed)
	folders := logdir.Folders(d.logDirs, id)
	if slices.ContainsFunc(folders, func(f logdir.Folder) bool { return f.HasDownload(key) }) {
		return nil
	}
	if err := inEach(folders, logdir.Folder.RemoveDownload); err != nil {
		return err
	}
	roomiest, err := roomiestDir(d.logDirs, seed.Records.Bytes)
	if err != nil {
		return err
	}
	bounds := logdir.Bounds{Start: seed.Start, Local: seed.LocalStart(), Next: seed.Next, Shared: seed.Records.Shared}
	var spans []segment.Span
	if d.command.IsOrdinary() {
		bounds.Local = seed.Start
		spans, err = d.plannedSpans(ctx, source, seed)
		if err != nil {
			return err
		}
	}
	tail, err := d.plannedTail(ctx, source, seed)
	if err != nil {
		return err
	}
	return folders[roomiest].Download(key, bounds, func(w *logdir.Writer) error { return d.copy(ctx, seed, spans, tail, w) })
}

// roomiestDir returns the position in dirs of the one with the most free space, which must be enough for bytes.
func roomiestDir(dirs []string, bytes int64) (int, error) {
	free := make([]int64, len(dirs))
	for i, dir := range dirs {
		free[i], _ = logdir.FreeBytes(dir) // A disk that has failed has no room.
	}
	most := slices.Max(free)
	if !Fits(bytes, most) {
		return 0, fmt.Errorf("it takes %s, and none of log.dirs has over %s free, of which a fifth must stay so; make room",
			human.Bytes(bytes), human.Bytes(most))
	}
	return slices.Index(free, most), nil
}

// plannedSpans returns the stretches of the source that hold the seed's records. It fails if they are not those of the restore's plan.
func (d *download) plannedSpans(ctx context.Context, source catalog.Partition, seed Seed) ([]segment.Span, error) {
	if seed.Start == seed.End {
		return nil, nil
	}
	var stored *catalog.Stored
	err := withStore(ctx, func() (err error) {
		stored, err = catalog.Load(ctx, d.bucket, source, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	history := stored.History
	history.LogStart = seed.Start
	lastEpoch := segment.Epoch{Epoch: seed.Records.Epoch, Start: seed.Records.EpochStart}
	var spans []segment.Span
	var missing int64
	for _, span := range history.Log(segment.Tip{End: seed.End, Epochs: []segment.Epoch{lastEpoch}}) {
		if span.Segment == nil {
			missing += span.Last - span.First + 1
		} else if !span.Segment.IsFiller() {
			spans = append(spans, span)
		}
	}
	return spans, checkMissing(missing, seed.Records.Missing)
}

// plannedTail is plannedSpans for the seed's tail. It keeps the holes.
func (d *download) plannedTail(ctx context.Context, source catalog.Partition, seed Seed) (spans []journal.Span, _ error) {
	if seed.Tail() == nil {
		return nil, nil
	}
	err := withStore(ctx, func() error {
		found, err := d.finder.Find(ctx, source)
		if err == nil {
			spans, err = d.finder.Spans(ctx, found, d.command.Backup.Want(seed))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = checkMissing(journal.Missing(spans), seed.Tail().Missing)
	if err != nil {
		return nil, cmp.Or(fetch.FirstUnreadable(d.finder.Damage()...), err)
	}
	return spans, nil
}

func checkMissing(missing, planned int64) error {
	if missing != planned {
		return fmt.Errorf("the bucket lacks %d of its offsets, and the plan says %d; run the restore again, for a new plan", missing, planned)
	}
	return nil
}
