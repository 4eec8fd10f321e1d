package logdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/tierd/tierd/segment"
)

const txnIndexSuffix = ".txnindex"

// TxnIndex returns the path of a segment's transaction index, or "" if it has none.
func (f Folder) TxnIndex(base int64) string {
	path := f.File(base, txnIndexSuffix)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}

// maxListings bounds the folders that [TxnIndexes] remembers. Only one with a backlog is remembered at all.
const maxListings = 10_000

// TxnIndexes finds the transaction indexes of folders. It lists a folder once for a whole backlog of segments.
// Its zero value is ready, and it is safe for concurrent use.
type TxnIndexes struct {
	mu       sync.Mutex
	listings map[Folder]*txnListing
}

// A txnListing says which segments of a folder had a transaction index at one moment. Later
// aborts go to the segment that was open then, or to a newer one, and the listing misses them.
type txnListing struct {
	bases []int64
	// settled is an offset before which every transaction had ended in a closed segment. Up to there, the listing misses nothing.
	settled int64
	// snapshot is the file of the producers' state at the offset open, where the open segment began.
	// A truncation that reaches a closed segment removes that file, and a new folder has another.
	snapshot fs.FileInfo
	open     int64
}

// AbortedAcross returns the aborted transactions of f that began before end, and whose transaction markers lie
// in the segments from end on. Kafka indexes a transaction only in the segment of that marker. The offset end
// must not lie above the last stable offset.
//
// The broker deletes the oldest segments first. So if this misses an index that is being deleted, the
// segment before end is gone too, and its upload fails.
func (t *TxnIndexes) AbortedAcross(f Folder, end int64) (aborted []segment.AbortedTransaction, err error) {
	listing := t.take(f)
	if listing == nil || !listing.holdsFor(f, end) {
		listing, err = f.listTxnIndexes(end)
		if err != nil {
			return nil, err
		}
	}
	aborted, err = f.abortedBefore(end, listing.bases)
	if err == nil && listing.settled > end {
		t.keep(f, listing)
	}
	return aborted, err
}

// take removes the listing of f, and returns it, or nil.
func (t *TxnIndexes) take(f Folder) *txnListing {
	t.mu.Lock()
	defer t.mu.Unlock()
	listing := t.listings[f]
	delete(t.listings, f)
	return listing
}

func (t *TxnIndexes) keep(f Folder, listing *txnListing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.listings == nil || len(t.listings) >= maxListings {
		t.listings = map[Folder]*txnListing{}
	}
	t.listings[f] = listing
}

// holdsFor reports whether l still has every index that names a transaction which began before end.
func (l *txnListing) holdsFor(f Folder, end int64) bool {
	if end > l.settled {
		return false
	}
	now, err := os.Stat(f.File(l.open, snapshotSuffix))
	return err == nil && os.SameFile(now, l.snapshot) && now.ModTime().Equal(l.snapshot.ModTime())
}

// listTxnIndexes returns a listing that holds for end. It holds for later offsets too, as far as the open segment's snapshot shows.
func (f Folder) listTxnIndexes(end int64) (*txnListing, error) {
	names, err := f.names()
	if err != nil {
		return nil, err
	}
	listing := &txnListing{}
	if segments := basesOf(names, ".log"); len(segments) > 0 {
		listing = f.settledAt(segments[len(segments)-1])
	}
	if listing.settled > end {
		// A listing is not of one moment: the first may show a new segment, and lack an index that was written just before.
		names, err = f.names()
		if err != nil {
			return nil, err
		}
	}
	listing.bases = basesOf(names, txnIndexSuffix)
	return listing, nil
}

// settledAt returns a listing without its bases, given where the open segment begins. With no snapshot there, nothing is settled.
func (f Folder) settledAt(open int64) *txnListing {
	info, err := os.Stat(f.File(open, snapshotSuffix))
	snapshot := f.readSnapshot(open)
	if err != nil || snapshot == nil {
		return &txnListing{}
	}
	listing := &txnListing{settled: open, snapshot: info, open: open}
	for _, transaction := range segment.OpenIn(snapshot) {
		listing.settled = min(listing.settled, transaction.First)
	}
	return listing
}

// abortedBefore returns the transactions that began before end, from those indexes of bases that lie at or after end.
func (f Folder) abortedBefore(end int64, bases []int64) (aborted []segment.AbortedTransaction, err error) {
	first, _ := slices.BinarySearch(bases, end)
	for _, base := range bases[first:] {
		allEnded := false
		err := f.readTxnIndex(base, func(a segment.AbortedTransaction) (more bool) {
			if a.First < end {
				aborted = append(aborted, a)
			}
			allEnded = a.Stable >= end // Every transaction that began before end had ended by then.
			return !allEnded
		})
		if err != nil {
			return nil, err
		}
		if allEnded {
			break
		}
	}
	return aborted, nil
}

// readTxnIndex passes the entries of an index to use, while that returns true. It reads
// in pieces, as the first entry mostly ends a search, and an index may have megabytes.
func (f Folder) readTxnIndex(base int64, use func(segment.AbortedTransaction) bool) error {
	index, err := os.Open(f.File(base, txnIndexSuffix))
	if err != nil {
		return err
	}
	defer index.Close()
	piece := make([]byte, 128*segment.TxnEntrySize)
	for {
		n, err := io.ReadFull(index, piece)
		for a := range segment.AbortedIn(piece[:n]) {
			if !use(a) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
