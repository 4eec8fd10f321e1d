package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// A fetch waits for one waitsPerInterval-th of an interval if there is no record, and fetches lie a fetchesPerInterval-th
	// apart. They must be frequent, as Kafka Streams deletes the records of a repartition topic just after it has read them.
	waitsPerInterval   = 20
	fetchesPerInterval = 100
	// The journal is written one flushPhases-th of an interval after a point is taken, so that it mostly completes that point.
	flushPhases = 4
)

// A followed is a partition that this broker leads, since the journal last began it. Only the follower's goroutine uses it.
type followed struct {
	led
	// fetched is where the next fetch begins, and stored is how far the journal in the bucket has come.
	fetched, stored journal.Cursor
	// highWatermark is the last that a fetch has shown.
	highWatermark int64
	// paused says that a fetch has failed, so the partition waits for the next look at the cluster.
	paused bool
}

// An upload is a journal object on its way.
type upload struct {
	ends map[*followed]journal.Cursor
	done chan error
}

// A follower fetches all that is new in the partitions that its broker leads, and writes it to the journal.
type follower struct {
	*service
	filler *filler

	partitions map[segment.Partition]*followed
	// looked is when the cluster was last looked at, and needsLook says that a fetch has shown a change since.
	looked    time.Time
	needsLook bool
	// lookErr and fetchErr are the first failures of that look, and of the fetches since the last report.
	lookErr, fetchErr error

	draft journal.Draft
	// drafted has the partitions in the draft, each with where its pieces end.
	drafted map[*followed]journal.Cursor
	// uploads are in the order in which they began.
	uploads []upload
	// failingSince is when the uploads began to fail, or zero.
	failingSince time.Time
}

func newFollower(s *service, filler *filler) *follower {
	return &follower{service: s, filler: filler, partitions: map[segment.Partition]*followed{}, drafted: map[*followed]journal.Cursor{}}
}

func (f *follower) run(ctx context.Context, fetcher admin.Fetcher) {
	defer f.awaitUploads()
	f.look(ctx)
	flushAt := f.nextTick(f.Interval / flushPhases)
	for ctx.Err() == nil {
		isDue := !time.Now().Before(flushAt)
		hasSeenAChange := f.needsLook && time.Since(f.looked) >= f.Interval/waitsPerInterval
		if hasSeenAChange || (isDue && f.looked.Before(flushAt)) {
			f.look(ctx)
		}
		began := time.Now()
		isBacklog := f.fetch(ctx, fetcher) > 0 && f.isBehind()
		isOverdue := time.Since(flushAt) >= f.Interval/flushPhases
		if isDue && (!isBacklog || isOverdue) {
			f.flush(ctx)
			f.report(ctx, "following the broker's partitions for the backup", cmp.Or(f.lookErr, f.fetchErr))
			f.fetchErr = nil
			flushAt = f.nextTick(f.Interval / flushPhases)
		} else if f.draft.Size >= rsm.FramedSize {
			f.flush(ctx)
		}
		if err := f.collectUploads(ctx); err != nil {
			retry.Sleep(ctx, time.Until(flushAt))
		} else if !isBacklog {
			retry.Sleep(ctx, f.Interval/fetchesPerInterval-time.Since(began))
		}
	}
}

// fetch adds one fetch to the draft, and returns its size.
func (f *follower) fetch(ctx context.Context, fetcher admin.Fetcher) (size int64) {
	from := make(map[segment.Partition]admin.FetchPosition, len(f.partitions))
	for id, p := range f.partitions {
		if !p.paused {
			from[id] = admin.FetchPosition{Offset: p.fetched.Offset, LastEpoch: p.fetched.Epoch, LeaderEpoch: p.leaderEpoch}
		}
	}
	var answers map[segment.Partition]admin.Fetched
	var err error
	if len(from) > 0 {
		answers, err = fetcher.Fetch(ctx, from)
	}
	if len(from) == 0 || err != nil {
		f.fetchErr = cmp.Or(f.fetchErr, err)
		retry.Sleep(ctx, f.Interval/waitsPerInterval)
		return 0
	}
	before := f.draft.Size
	for id, answer := range answers {
		f.take(f.partitions[id], answer)
	}
	return f.draft.Size - before
}

// isBehind reports whether a fetch has left out records for their size, so that the next should follow at once.
func (f *follower) isBehind() bool {
	for _, p := range f.partitions {
		if !p.paused && p.fetched.Offset < p.highWatermark {
			return true
		}
	}
	return false
}

func (f *follower) take(p *followed, answer admin.Fetched) {
	if answer.Diverged || errors.Is(answer.Err, kerr.OffsetOutOfRange) {
		// The log no longer goes on from what was fetched, so the next look begins it anew.
		delete(f.partitions, p.id)
		f.filler.abandon(p.id)
		f.needsLook = true
		return
	}
	pieces, err := journal.Split(p.fetched, answer.Batches)
	err = cmp.Or(answer.Err, err)
	if err != nil {
		p.paused = true
		if kerr.IsRetriable(err) { // The leader has changed, or the topic is gone.
			f.needsLook = true
		} else {
			f.fetchErr = cmp.Or(f.fetchErr, fmt.Errorf("fetch %s: %w%s", p.id, err, remedyFor(err)))
		}
		return
	}
	p.highWatermark = answer.HighWatermark
	for _, piece := range pieces {
		f.draft.Add(journal.KeyOf(p.id), piece)
		p.fetched = piece.End()
		f.drafted[p] = p.fetched
		if p.compacted && !piece.IsWhole() {
			f.filler.hurry(p.id, p.fetched.Offset)
		}
	}
}

func remedyFor(err error) string {
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return "; grant tierd's principal the ACLs that docs/security.md lists for a backup"
	}
	return ""
}

// flush begins the upload of the draft, if that has anything. It waits while all of the backup's buffers are in use.
func (f *follower) flush(ctx context.Context) {
	if f.draft.Size == 0 {
		return
	}
	u := upload{ends: f.drafted, done: make(chan error, 1)}
	f.uploads = append(f.uploads, u)
	draft := f.draft
	f.dropDraft()
	if err := f.Metadata.StoreRefusal(); err != nil {
		u.done <- err
		return
	}
	sealed, err := draft.Seal(ctx, f.backup, f.Broker.ID)
	if err != nil {
		u.done <- err
		return
	}
	go func() { u.done <- sealed.Upload(ctx) }()
}

func (f *follower) dropDraft() {
	f.draft = journal.Draft{}
	f.drafted = map[*followed]journal.Cursor{}
}

// collectUploads takes note of those that have ended. After a failure, all that is not stored is fetched again.
func (f *follower) collectUploads(ctx context.Context) error {
	const work = "writing the backup's journal"
	for len(f.uploads) > 0 && len(f.uploads[0].done) > 0 {
		u := f.uploads[0]
		f.uploads = f.uploads[1:]
		err := <-u.done
		f.report(ctx, work, err)
		if err != nil {
			f.rewind()
			return err
		}
		f.failingSince = time.Time{}
		for p, end := range u.ends {
			p.stored = end
		}
	}
	return nil
}

func (f *follower) awaitUploads() {
	for _, u := range f.uploads {
		<-u.done
	}
	f.uploads = nil
}

func (f *follower) rewind() {
	f.awaitUploads()
	f.dropDraft()
	for _, p := range f.partitions {
		p.fetched = p.stored
	}
	f.failingSince = cmp.Or(f.failingSince, time.Now())
	if time.Since(f.failingSince) > f.SegmentAge {
		// The journal is far behind. It begins anew at the present, and backup segments fill the hole.
		clear(f.partitions)
		f.failingSince = time.Time{}
	}
}
