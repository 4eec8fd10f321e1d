package recovery

import (
	"context"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/ordered"
)

// A Cluster is what a restore brings back of all partitions of a point.
type Cluster struct {
	Logs map[journal.Key]*Log
	// MaybeTorn are the ids of the producers whose last transaction may be restored in only some of its partitions.
	MaybeTorn []int64
}

// AllRecords returns each log as far as the bucket has it, with no regard to the others.
func (s *Source) AllRecords(ctx context.Context) (Cluster, error) {
	c := Cluster{Logs: map[journal.Key]*Log{}}
	read := func(ctx context.Context, at place) (l uncutLog, err error) {
		l.place = at
		l.Log, err = s.Furthest(ctx, at.topic, at.index, Scope{})
		return l, err
	}
	for l, err := range ordered.Map(ctx, placesOf(s.Point), parallelPartitions, read) {
		if err != nil {
			return c, err
		}
		c.Logs[l.key()] = l.Log
	}
	return c, nil
}

// An uncutLog is a log whose transactions around the cut are not decided yet.
type uncutLog struct {
	place
	*Log
	// spans go up to the reach, and transactions are those from the stable offset on.
	spans        []journal.Span
	transactions []journal.Transaction
}

// AtCut returns the logs as the point has them. A transaction is kept in all of its partitions, or in none.
func (s *Source) AtCut(ctx context.Context) (Cluster, error) {
	var logs []uncutLog
	seen := markers{newest: map[int64]int16{}, commits: map[producerEpoch]bool{}, commitsInOneEpoch: map[producerEpoch]bool{}}
	for l, err := range ordered.Map(ctx, placesOf(s.Point), parallelPartitions, s.readUncut) {
		if err != nil {
			return Cluster{}, err
		}
		logs = append(logs, l)
		seen.add(l.transactions, l.partition().Cut)
	}
	c := Cluster{Logs: map[journal.Key]*Log{}}
	maybeTorn := map[int64]bool{}
	for _, l := range logs {
		l.decide(seen, maybeTorn)
		c.Logs[l.key()] = l.Log
	}
	c.MaybeTorn = slices.Sorted(maps.Keys(maybeTorn))
	return c, nil
}

func (s *Source) readUncut(ctx context.Context, at place) (l uncutLog, err error) {
	l.place = at
	p := at.partition()
	if p.Unknown {
		// The partition has had no later leader by the time of the point.
		l.Log, err = s.furthest(ctx, at, Scope{}, p.LeaderEpoch)
		return l, err
	}
	found, err := s.find(ctx, at)
	if err != nil {
		return l, err
	}
	w := at.topic.Want(p, p.Start)
	l.spans, err = s.finder.Spans(ctx, found, w)
	if err != nil {
		return l, err
	}
	l.Log = newLog(found.Stored, s.finder.holdings(found), w, l.spans, p.End)
	if l.End < l.Cut { // The bucket has lost the log's end, so no transaction that is open there can be kept whole.
		return l, s.cutOffOpen(ctx, l.Log, p)
	}
	err = s.Reader.Transactions(ctx, journal.Clip(l.spans, p.Stable, p.Reach), func(t journal.Transaction) {
		l.transactions = append(l.transactions, t)
	})
	return l, err
}

// decide sorts the transactions that do not end before the log does into those that are kept, and those that are cut off.
func (l uncutLog) decide(seen markers, maybeTorn map[int64]bool) {
	end := l.Cut
	for _, t := range l.transactions {
		endsInLog := t.HasMarker() && t.Marker < l.Cut
		if endsInLog || !t.HasRecords() {
			continue
		}
		if seen.keeps(t, l.partition().Cut) {
			if t.Last >= l.Cut {
				l.Kept = append(l.Kept, t)
				end = max(end, t.Last+1)
			}
			continue
		}
		if t.First < l.Cut {
			l.CutOff = append(l.CutOff, t)
		}
		mayHaveCommitted := t.Outcome != journal.Aborted && seen.commitsInOneEpoch[producerEpoch{t.Producer, t.Epoch}]
		if mayHaveCommitted {
			maybeTorn[t.Producer] = true
		}
	}
	if l.Kept != nil {
		l.endAt(l.spans, end)
	}
}

type producerEpoch struct {
	producer int64
	epoch    int16
}

// markers are the transaction markers that any partition has before its cut, and after its stable offset.
// A transaction with an earlier one had all of its markers by the time of the cut, as the point waited for that.
type markers struct {
	// newest has the highest epoch of each producer's markers.
	newest  map[int64]int16
	commits map[producerEpoch]bool
	// commitsInOneEpoch are those with the epoch of their batches, as before KIP-890. Such an epoch names many transactions.
	commitsInOneEpoch map[producerEpoch]bool
}

func (m markers) add(transactions []journal.Transaction, cut int64) {
	for _, t := range transactions {
		if !t.HasMarker() || t.Marker >= cut {
			continue
		}
		m.newest[t.Producer] = max(m.newest[t.Producer], t.MarkerEpoch)
		if t.Outcome != journal.Committed {
			continue
		}
		id := producerEpoch{t.Producer, t.MarkerEpoch}
		m.commits[id] = true
		if t.HasRecords() && t.MarkerEpoch == t.Epoch {
			m.commitsInOneEpoch[id] = true
		}
	}
}

// keeps reports whether a transaction was committed before the cut, in any of its partitions. All its records then lie before the reach.
func (m markers) keeps(t journal.Transaction, cut int64) bool {
	switch t.Outcome {
	case journal.Committed:
		// A producer's transactions follow each other, so one with a later marker before the cut had ended too.
		isNamedByEpoch := t.MarkerEpoch > t.Epoch
		return t.Marker < cut || (isNamedByEpoch && m.newest[t.Producer] >= t.MarkerEpoch)
	case journal.Open:
		return m.commits[producerEpoch{t.Producer, t.Epoch + 1}]
	}
	return false
}
