package replace

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// ErrDamaged means that a segment must be repaired before anything else is done to it.
var ErrDamaged = errors.New("it is damaged; run `tierd repair`")

var errChanged = errors.New("two readings of its records differ; run this again")

// Content passes the batches of a new log to a sink. It is called twice, and must pass the same both
// times: first to measure the log, and then to upload it. So no record is ever written to this machine's disk.
type Content func(context.Context, records.Sink) error

// Whole returns the Content of a segment as it is, which fails with [ErrDamaged] if any of it is.
func Whole(old *rsm.Remains) Content {
	return func(ctx context.Context, sink records.Sink) error {
		if old.Damage != nil {
			return ErrDamaged
		}
		isDamaged, err := records.Salvage(ctx, old, sink)
		if err == nil && isDamaged {
			return ErrDamaged
		}
		return err
	}
}

// A Draft is a replacement whose log has been measured.
type Draft struct {
	replacer *Replacer
	old      *rsm.Remains
	content  Content
	// before is what is known of the transactions where the segment begins.
	before   transactionsBefore
	measured *newLog
	// completed says that Complete has run, and set the next two.
	completed bool
	txnIndex  []byte
	// Undecided counts the transactions whose outcome is lost. They count as aborted.
	Undecided int
}

// Measure reads content once, and changes nothing.
func (r *Replacer) Measure(ctx context.Context, old *rsm.Remains, content Content) (d *Draft, err error) {
	d = &Draft{replacer: r, old: old, content: content}
	d.before, err = r.transactionsBefore(ctx, old)
	if err != nil {
		return nil, err
	}
	d.measured = newLogOf(old, d.before, io.Discard)
	return d, content(ctx, d.measured)
}

// Lost returns the offsets whose records the new log lacks, as they could not be read.
func (d *Draft) Lost() []segment.Range { return d.measured.lost }

// Complete works out the new transaction index, for which it may read later segments, and the broker's log. It changes nothing.
func (d *Draft) Complete(ctx context.Context) error {
	if d.completed {
		return nil
	}
	aborted, undecided, err := d.abortedTransactions(ctx)
	for _, a := range aborted {
		d.txnIndex = a.AppendTo(d.txnIndex)
	}
	d.Undecided = undecided
	d.completed = err == nil
	return err
}

// Store puts the new segment in the old one's place, with more marks, and returns its id. Its error may be [rlmm.ErrOvertaken].
// lastCheck may be nil. It is called once the new segment has been read back, and may still refuse.
func (d *Draft) Store(ctx context.Context, marks segment.Marks, lastCheck func(context.Context) error) (id segment.ID, _ error) {
	r := d.replacer
	if err := errors.Join(r.Bucket.CheckRewrite(d.old), d.Complete(ctx)); err != nil {
		return id, fmt.Errorf("%s: %w", d.old.ID, err)
	}
	history, err := r.Metadata.HistoryFrom(d.old.ID.Partition, d.old.EndOffset+1)
	if err != nil {
		return id, err
	}
	ending := d.ending(len(history.Segments) == 0)
	if err := d.measured.end(ending); err != nil {
		return id, err
	}
	indexes, marks, err := d.indexes(marks)
	if err != nil {
		return id, err
	}
	next, err := successorOf(d.old.Metadata, marks)
	if err != nil {
		return id, err
	}
	next.Size = d.measured.indexer.Size()
	next.TxnIndexEmpty = d.txnIndex == nil
	// Kafka dates a segment whose records have no times by its file, and that date stays.
	if newest := d.measured.indexer.MaxTimestamp(); newest >= 0 || !d.measured.hasBatches {
		next.MaxTimestamp = newest
	}
	store := func(ctx context.Context) ([]byte, error) {
		custom, err := d.upload(ctx, next, indexes, ending)
		if err == nil {
			err = d.readBack(ctx, next)
		}
		if err == nil && lastCheck != nil {
			err = lastCheck(ctx)
		}
		return custom, err
	}
	// A store may only seem to have lost something, so what is left of the old segment then stays for a while.
	keepsOld := d.Lost() != nil || d.Undecided > 0
	return next.ID, r.replace(ctx, rlmm.Replacement{Old: d.old.Metadata, New: next, Store: store, KeepsOld: keepsOld})
}

// ending returns a batch to end the new log with, or nil. A log with no batch becomes a filler. Where the last offsets have no
// record, a broker with the plugin reads on into the next stored segment, but not into its own disk. So the last one needs a batch there.
func (d *Draft) ending(isLastStored bool) []byte {
	old := d.old
	if !d.measured.hasBatches {
		return batch.Empty(old.StartOffset, old.EndOffset)
	}
	if d.measured.next > old.EndOffset || !isLastStored || d.replacer.Config.Offload {
		return nil
	}
	marker := batch.TransactionMarker(old.EndOffset)
	segment.SetLeaderEpoch(marker, segment.EpochAt(old.Epochs, old.EndOffset))
	return marker
}

// indexes also returns the marks with those that the draft itself calls for.
func (d *Draft) indexes(marks segment.Marks) ([5][]byte, segment.Marks, error) {
	indexes, areStored := d.old.Indexes()
	if !areStored {
		history, err := d.replacer.Metadata.HistoryFrom(d.old.ID.Partition, 0)
		if err != nil {
			return indexes, 0, err
		}
		indexes[segment.LeaderEpochs] = segment.FormatCheckpoint(history.EpochsUpTo(d.old.Metadata))
		indexes[segment.ProducerSnapshot] = segment.EmptySnapshot()
		marks |= segment.Rebuilt
	}
	if d.Lost() != nil || d.Undecided > 0 {
		marks |= segment.Lossy
	}
	indexes[segment.OffsetIndex], indexes[segment.TimeIndex] = d.measured.indexer.Finish()
	indexes[segment.TransactionIndex] = d.txnIndex
	return indexes, marks, nil
}

func (d *Draft) upload(ctx context.Context, m segment.Metadata, indexes [5][]byte, ending []byte) (custom []byte, _ error) {
	reader, writer := io.Pipe()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		log := newLogOf(d.old, d.before, writer)
		err := d.content(ctx, log)
		if err == nil {
			err = log.end(ending)
		}
		if errors.Is(err, io.ErrClosedPipe) || (err == nil && log.checksum != d.measured.checksum) {
			err = errChanged
		}
		writer.CloseWithError(err)
		return err
	})
	g.Go(func() (err error) {
		rewrite := rsm.Rewrite{Log: reader, Indexes: indexes, Lost: d.measured.lostForManifest(), ClusterID: d.replacer.Cluster.ID}
		custom, err = d.replacer.Bucket.Rewrite(ctx, d.old, m, rewrite)
		reader.CloseWithError(err)
		return err
	})
	err := g.Wait()
	return custom, err
}

// readBack reads all of the new segment as a reader would, and compares its log with the one that was measured.
func (d *Draft) readBack(ctx context.Context, m segment.Metadata) error {
	stored, err := d.replacer.Bucket.Examine(ctx, m)
	if err != nil {
		return err
	}
	var checksum logChecksum
	if stored.Damage == nil {
		for part, err := range stored.Log(ctx) {
			if err != nil {
				return err
			}
			checksum.add(part.Data)
		}
	}
	if checksum != d.measured.checksum {
		return errors.New("the store does not give back what was written; run `tierd doctor --store`")
	}
	return nil
}
