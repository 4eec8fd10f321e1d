package plugin

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

const (
	// The broker waits for us with no limit of its own, and at times on a thread
	// that all its leadership changes need.
	queryTimeout  = 3 * time.Second
	updateTimeout = 10 * time.Second

	// startPatience is how long "not ready" is no news. rlmm reports real trouble by itself.
	startPatience = 30 * time.Second

	maxPage = 10_000
)

// metadata is the daemon's end of the broker's RemoteLogMetadataManager.
type metadata struct {
	began     time.Time
	clusterID string
	manager   *rlmm.Manager
	lineage   lineage
	reader    *fetch.Reader // nil with another storage manager
}

// configureMetadata is told by paired whether the storage manager is ours too.
func (s *session) configureMetadata(ctx context.Context, settings map[string]string, paired bool) error {
	var st *storage
	if paired {
		var err error
		if st, err = s.storage.await(ctx); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.metadata.peek() != nil {
		return nil
	}
	c, warnings, err := config.ParseMetadata(settings)
	s.warn(warnings)
	if err != nil {
		return refuse(err)
	}
	client, err := kgo.NewClient(c.Client...)
	if err != nil {
		return refuse(err)
	}
	o := rlmm.Options{BrokerID: c.BrokerID, Predecessor: rlmm.NewPredecessor(client), Report: s.health.Report}
	if paired {
		o.Bucket, o.DeleteGrace = st.bucket, st.config.DeleteGrace
	}
	md := &metadata{began: time.Now(), clusterID: c.ClusterID, manager: rlmm.New(rlmm.NewTopic(client, c.Topic), o), lineage: lineage{client: client}}
	if paired {
		md.reader = st.reader
		s.running.Go(func() { st.tier.Attend(s.ctx, client, md.manager, false) })
	}
	s.closers = append(s.closers, client.Close)
	s.running.Go(func() { md.manager.Run(s.ctx) })
	s.metadata.set(md)
	return nil
}

func (s *session) metadataCall(ctx context.Context, o op, r *request) ([]byte, error) {
	md, err := s.metadata.await(ctx)
	if err != nil {
		return nil, err
	}
	work, timeout, answer := "answering queries on segment metadata", queryTimeout, md.query
	if o == opStart || o == opFinish || o == opDelete {
		work, timeout, answer = "recording segment metadata", updateTimeout, md.update
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := answer(callCtx, o, r)
	notReady := errors.Is(err, rlmm.ErrNotReady)
	if !notReady || time.Since(md.began) > startPatience {
		s.report(ctx, work, err)
	}
	if notReady {
		err = retryLater(err)
	}
	return reply, err
}

func (md *metadata) update(ctx context.Context, o op, r *request) ([]byte, error) {
	if o == opStart {
		m := r.metadata()
		if err := r.done(); err != nil {
			return nil, err
		}
		return nil, md.manager.Start(ctx, m)
	}
	p := r.partition()
	var updates []rlmm.Update
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		updates = append(updates, rlmm.Update{
			Segment: r.Uuid(), State: segment.State(r.Int8()), BrokerID: r.Int32(), EventTime: r.Int64(), Custom: r.NullableBytes(),
		})
	}
	switch {
	case r.done() != nil || o == opFinish && len(updates) != 1:
		return nil, errMalformed
	case o == opFinish:
		return nil, md.manager.Finish(ctx, p, updates[0])
	}
	return nil, md.manager.Delete(ctx, p, updates...)
}

// query reads the same fields for every op; each uses those that it needs.
func (md *metadata) query(ctx context.Context, o op, r *request) ([]byte, error) {
	p, epoch, offset, after, limit := r.partition(), r.Int32(), r.Int64(), segment.UUID(r.Uuid()), int(r.Int32())
	if r.done() != nil || limit < 0 || limit > maxPage {
		return nil, errMalformed
	}
	switch o {
	case opReady:
		return nil, md.manager.Ready(ctx, p)
	case opFind:
		return found(md.find(ctx, p, epoch, offset))
	case opFindWithTxnIndex:
		return found(md.manager.FindWithTxnIndex(ctx, p, epoch, offset))
	case opHighestOffset:
		highest, err := md.manager.HighestOffset(ctx, p, epoch)
		return kbin.AppendInt64(nil, highest), err
	case opSize:
		size, err := md.manager.Size(ctx, p, epoch)
		return kbin.AppendInt64(nil, size), err
	case opList:
		var last *segment.Metadata
		if offset >= 0 {
			last = &segment.Metadata{ID: segment.ID{UUID: after}, StartOffset: offset}
		}
		page, err := md.manager.List(ctx, p, epoch, last, limit)
		return segmentList(page...), err
	}
	return nil, errMalformed
}

// find names a segment only once its indexes are at hand, which the broker
// asks for next in any case. A replica that rebuilds moves its log to the
// segment's end before it fetches the leader epochs. If that fetch failed and
// the leader then changed, it would go on without them, and as a leader could
// find no old offset.
func (md *metadata) find(ctx context.Context, p segment.Partition, epoch int32, offset int64) (segment.Metadata, bool, error) {
	m, ok, err := md.manager.Find(ctx, p, epoch, offset)
	if ok && md.reader != nil {
		md.reader.Expect(m, offset)
		// Damage does not pass, and the read that follows reports it as such.
		if _, err := md.reader.Index(ctx, m, segment.LeaderEpochs); err != nil && !fetch.IsDamage(err) {
			return m, false, retryLater(err)
		}
	}
	return m, ok, err
}

func found(m segment.Metadata, ok bool, err error) ([]byte, error) {
	if !ok {
		return segmentList(), err
	}
	return segmentList(m), err
}

func segmentList(segments ...segment.Metadata) []byte {
	b := kbin.AppendArrayLen(make([]byte, 0, 4+80*len(segments)), len(segments))
	for _, m := range segments {
		b = appendSegment(b, m)
	}
	return b
}
