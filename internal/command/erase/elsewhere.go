package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// removalTimeout is how long the daemons are given to remove the old segments, after the last that they have removed.
	removalTimeout = 90 * time.Second
	removalPause   = time.Second
)

// The kinds of place.
const (
	brokersDisks    = "brokers"
	oldSegments     = "old segments"
	expiredSegments = "expired segments"
	backupObjects   = "backup"
	otherTopic      = "copy"
	oldVersions     = "old versions"
)

// unknown is the count of a place that could not be searched.
const unknown = -1

// A Place still has records of the keys, or may.
type Place struct {
	// Kind is brokers, old segments, expired segments, backup, copy or old versions.
	Kind  string `json:"kind"`
	Where string `json:"where"`
	// Records is -1 if the place could not be searched. In a backup, a record may count twice.
	Records int64 `json:"records"`
	// Until says when they go, or what removes them.
	Until string `json:"until"`
}

func (e *eraser) note(p Place) {
	if p.Records != 0 {
		e.result.Elsewhere = append(e.result.Elsewhere, p)
	}
}

// sum adds two counts, of which either may be unknown.
func sum(a, b int64) int64 {
	if a == unknown || b == unknown {
		return unknown
	}
	return a + b
}

// countIn returns how many records of the keys a segment has. A damaged one may have more than can be read.
func (e *eraser) countIn(ctx context.Context, m segment.Metadata) (int64, error) {
	remains, err := e.Bucket.Examine(ctx, m)
	counter := &filter{keys: e.Keys}
	if err == nil {
		_, err = records.Salvage(ctx, remains, counter)
	}
	if isObstacle(err) {
		return unknown, nil
	}
	return counter.dropped, err
}

// countListed is countIn for a segment that only a listing has shown.
func (e *eraser) countListed(ctx context.Context, listed rsm.Listed) (int64, error) {
	if listed.Log < 0 {
		return 0, nil
	}
	count := int64(unknown)
	manifest, err := e.Bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
	if err == nil {
		count, err = e.countIn(ctx, manifest.Metadata)
	}
	if err != nil && !fetch.IsDamage(err) && !listed.Archived {
		return 0, err
	}
	if count != unknown {
		return count, nil
	}
	// It may have been removed since the listing.
	again, _, err := e.Bucket.Relist(ctx, segment.Metadata{ID: listed.ID, StartOffset: listed.StartOffset})
	if again.Log < 0 {
		return 0, err
	}
	return unknown, err
}

func (e *eraser) countAll(ctx context.Context, step string, segments []rsm.Listed) (total int64, _ error) {
	done := 0
	for count, err := range ordered.Map(ctx, ordered.Of(slices.Values(segments)), replace.ParallelRewrites, e.countListed) {
		if err != nil {
			return 0, err
		}
		total = sum(total, count)
		done++
		e.Progress(step, done, len(segments))
	}
	return total, nil
}

// awaitOldSegments waits while the daemons remove the segments that this run has replaced. What stays is then searched with the garbage.
func (e *eraser) awaitOldSegments(ctx context.Context) error {
	for i, m := range e.replaced {
		for deadline := time.Now().Add(removalTimeout); ; {
			e.Progress("removing the old segments", i, len(e.replaced))
			isLeft, _, err := e.Bucket.Has(ctx, m)
			if err != nil || time.Now().After(deadline) {
				return err
			}
			if !isLeft {
				break
			}
			retry.Sleep(ctx, removalPause)
		}
	}
	return nil
}

// searchGarbage searches the topic's segments that are in the bucket, and that no reader sees.
func (e *eraser) searchGarbage(ctx context.Context) error {
	if err := e.Metadata.Load(ctx); err != nil {
		return err
	}
	var old, expired []rsm.Listed
	for _, p := range e.partitions {
		copies, err := e.Metadata.Copies(p)
		if err != nil {
			return err
		}
		// A copy that a broker has begun since its disk was searched has no record that was not counted there.
		isInUse := map[segment.ID]bool{}
		for _, m := range copies {
			isInUse[m.ID] = m.State == segment.CopyFinished || (m.State == segment.CopyStarted && !m.ID.UUID.IsReplacement())
		}
		unsettled, err := e.Metadata.Unsettled(p)
		if err != nil {
			return err
		}
		isOld := map[segment.ID]bool{}
		for _, id := range unsettled {
			isOld[segment.ID{Partition: p, UUID: id}] = true
		}
		for listed, err := range e.Bucket.Walk(ctx, p, 0) {
			switch {
			case err != nil:
				return err
			case isInUse[listed.ID]:
			case listed.Outranked || isOld[listed.ID]:
				old = append(old, listed)
			default:
				expired = append(expired, listed)
			}
		}
	}
	endGrace := fmt.Sprintf("`tierd gc --end-grace %s --older-than 0s --apply` removes them now", e.Topic)
	count, err := e.countAll(ctx, "searching old segments", old)
	if err != nil {
		return err
	}
	e.note(Place{Kind: oldSegments, Where: "segments that have been replaced", Records: count,
		Until: "the daemons remove them, unless a restore reads the topic, the store refuses, or a repair keeps them for its grace; " + endGrace})
	count, err = e.countAll(ctx, "searching expired segments", expired)
	storage := e.Config.Storage
	e.note(Place{Kind: expiredSegments, Where: "expired segments and failed copies", Records: count,
		Until: fmt.Sprintf("their grace ends, by %s; %s", human.Time(time.Now().Add(max(storage.DeleteGrace, storage.UnexplainedGrace))), endGrace)})
	return err
}

func (e *eraser) searchBackups(ctx context.Context) error {
	finders, err := recovery.AllFinders(ctx, e.Bucket)
	for _, finder := range finders {
		place := Place{Kind: backupObjects, Where: "the backup of the life " + finder.Life().String()}
		place.Until = fmt.Sprintf("`tierd gc --backup %s --apply` removes it", finder.Life())
		if backup := e.Config.Storage.Backup; backup.Enabled && finder.Life() == e.Metadata.Life() {
			place.Until = fmt.Sprintf("its next sweep takes those that are tiered, by %s; the others stay until they are tiered too, "+
				"or for %s after they expire", human.Time(time.Now().Add(backup.SegmentAge)), human.Seconds(int64((e.Config.Storage.DeleteGrace + 2*backup.SegmentAge).Seconds())))
		}
		place.Records, err = e.countInBackup(ctx, finder)
		if err != nil {
			return err
		}
		e.note(place)
	}
	return err
}

func (e *eraser) countInBackup(ctx context.Context, finder *recovery.Finder) (total int64, _ error) {
	count := func(ctx context.Context, s journal.Stretch) (int64, error) {
		counter := &filter{keys: e.Keys}
		err := finder.Reader().Read(ctx, []journal.Span{{Range: s.Range, Stretch: &s}}, func(b journal.Batch) error { return counter.Add(b.Batch, b.Data) })
		switch {
		case errors.Is(err, rsm.ErrNoObject): // A sweep has removed it.
			return 0, nil
		case fetch.IsDamage(err):
			return unknown, nil
		}
		return counter.dropped, err
	}
	partitions := e.clusterPartitions()
	for done, p := range partitions {
		e.Progress("searching the backup", done, len(partitions))
		stretches, err := finder.Stretches(ctx, journal.KeyOf(p))
		if err != nil {
			return 0, err
		}
		for records, err := range ordered.Map(ctx, ordered.Of(slices.Values(stretches)), replace.ParallelRewrites, count) {
			if err != nil {
				return 0, err
			}
			total = sum(total, records)
		}
	}
	if fetch.FirstUnreadable(finder.Damage()...) != nil {
		return unknown, nil
	}
	return total, nil
}

func (e *eraser) countOldVersions(ctx context.Context) error {
	place := Place{Kind: oldVersions, Where: "old versions in the bucket", Records: unknown}
	counts, err := e.Bucket.CountOldVersions(ctx, e.Store, e.Topic)
	if errors.Is(err, rsm.ErrDenied) {
		place.Until = "a lifecycle rule removes them, if the bucket keeps any; tierd lacks the right to list them"
		e.note(place)
		return nil
	}
	var objects int64
	for _, count := range counts {
		objects += count.Objects
	}
	if objects > 0 {
		place.Until = fmt.Sprintf("a lifecycle rule removes them, or you do; the bucket keeps %s of this topic", human.Count(objects, "object"))
		e.note(place)
	}
	return err
}
