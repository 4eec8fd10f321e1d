package replica

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/internal/gateway"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

var errLoading = errors.New("the bucket is still being listed")

// A library is the bucket, in the roles of a gateway's cluster and metadata. To
// the gateway, each partition is one whose broker has been trimmed to its end.
type library struct {
	ctx    context.Context // of loads
	loads  sync.WaitGroup
	bucket *rsm.Bucket
	reader *fetch.Reader
	topics fresh[map[string]topic]

	mu   sync.Mutex
	logs map[segment.Partition]*fresh[log]
}

type topic struct {
	id    segment.UUID
	count int32
}

type log struct {
	stored  *catalog.Stored
	history segment.History
	tip     segment.Tip
	spans   []segment.Span // with no holes
	stable  int64
}

func newLibrary(ctx context.Context, bucket *rsm.Bucket, reader *fetch.Reader) *library {
	l := &library{ctx: ctx, bucket: bucket, reader: reader, logs: map[segment.Partition]*fresh[log]{}}
	l.topics.load = l.loadTopics
	return l
}

// loadTopics leaves out the deleted. Of several with one name, it takes the one that was written last.
func (l *library) loadTopics(ctx context.Context, _ *map[string]topic) (*map[string]topic, error) {
	all, err := catalog.Topics(ctx, l.bucket, "")
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(t catalog.Topic) bool { return !t.Deleted().IsZero() })
	topics, written := map[string]topic{}, map[string]time.Time{}
	for i, t := range all {
		var last time.Time
		if i > 0 && all[i-1].Name == t.Name || i+1 < len(all) && all[i+1].Name == t.Name {
			if last, err = t.LastWritten(ctx, l.bucket); err != nil {
				return nil, err
			}
		}
		if !last.Before(written[t.Name]) {
			topics[t.Name], written[t.Name] = topic{t.ID, t.Count()}, last
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.logs, func(p segment.Partition, _ *fresh[log]) bool { return topics[p.Topic].id != p.TopicID })
	return &topics, nil
}

func (l *library) log(ctx context.Context, p segment.Partition) (*log, error) {
	l.mu.Lock()
	f := l.logs[p]
	if f == nil {
		f = &fresh[log]{load: func(ctx context.Context, old *log) (*log, error) { return l.loadLog(ctx, p, old) }}
		l.logs[p] = f
	}
	l.mu.Unlock()
	return f.get(ctx, l)
}

func (l *library) loadLog(ctx context.Context, p segment.Partition, old *log) (_ *log, err error) {
	var known *catalog.Stored
	if old != nil {
		known = old.stored
	}
	partition, next := catalog.Partition{Partition: p}, &log{}
	if partition.Note, err = l.bucket.ReadNote(ctx, p); err != nil {
		return nil, err
	}
	if next.stored, err = catalog.Load(ctx, l.bucket, partition, known); err != nil {
		return nil, err
	}
	next.history, next.tip = next.stored.ForReaders()
	next.stable = next.tip.End
	next.spans = slices.DeleteFunc(next.history.Log(next.tip), func(s segment.Span) bool { return s.Segment == nil })
	if len(next.spans) == 0 {
		return next, nil
	}
	if last := next.spans[len(next.spans)-1].Segment; !next.stored.Entries[last.ID.UUID].KnowsAborted {
		_, undecided, err := l.reader.Aborted(ctx, *last, segment.SegmentsOf(nil))
		next.stable = max(min(next.tip.End, undecided), next.spans[0].First)
		return next, err
	}
	return next, nil
}

// following is for read-ahead.
func (l *library) following(m segment.Metadata) (next segment.Metadata, ok bool) {
	l.mu.Lock()
	f := l.logs[m.ID.Partition]
	l.mu.Unlock()
	if f == nil {
		return next, false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.value == nil {
		return next, false
	}
	spans := f.value.spans
	if i := sort.Search(len(spans), func(i int) bool { return spans[i].Last > m.EndOffset }); i < len(spans) {
		return *spans[i].Segment, true
	}
	return next, false
}

// Resolve implements [gateway.Cluster]. A replica's clients name topics, and know of no leader epoch.
func (l *library) Resolve(ctx context.Context, p segment.Partition) (segment.Partition, int32, error) {
	topics, err := l.topics.get(ctx, l)
	if err != nil {
		return p, 0, err
	}
	t := (*topics)[p.Topic]
	if p.TopicID = t.id; p.Index < 0 || p.Index >= t.count {
		return p, 0, kerr.UnknownTopicOrPartition
	}
	return p, math.MaxInt32, nil
}

// Tiered implements [gateway.Cluster].
func (*library) Tiered(context.Context, string) (bool, error) { return true, nil }

// Bounds implements [gateway.Cluster].
func (l *library) Bounds(ctx context.Context, p segment.Partition) (gateway.Bounds, error) {
	log, err := l.log(ctx, p)
	if err != nil {
		return gateway.Bounds{}, err
	}
	return gateway.Bounds{Start: log.tip.End, Stable: log.stable, End: log.tip.End, StartEpoch: log.tip.Epochs[0].Epoch}, nil
}

// Knows implements [gateway.Metadata].
func (*library) Knows(context.Context, segment.Partition) (bool, error) { return true, nil }

// History implements [gateway.Metadata].
func (l *library) History(ctx context.Context, p segment.Partition, _ bool) (*segment.History, error) {
	log, err := l.log(ctx, p)
	if err != nil {
		return nil, err
	}
	return &log.history, nil
}

// SetLogStart implements [gateway.Metadata].
func (*library) SetLogStart(context.Context, segment.Partition, int32, int64) error {
	return errors.New(readOnly)
}
