// Package rlmm keeps the metadata of stored segments in a compacted Kafka
// topic, and answers a broker's questions about it.
//
// A broker believes an empty answer: it raises the log start, and deletes all
// below. So unsure is an error, never an empty answer. An answer that says
// "nothing" comes from a view that was brought up to date during the call, and
// a partition is served only once its part of the bucket has been found to hold
// nothing that the topic does not know.
//
// Nothing is deleted without a record that says so, and the record stays until
// the objects are gone. No single witness is believed: the store must show that
// it is this cluster's, the topic that it has lost nothing, and retention must
// explain a delete, or the objects stay for a grace.
package rlmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// ErrNotReady means that the Manager cannot be sure of its answer. The caller
// must try again later, and conclude nothing.
var ErrNotReady = errors.New("segment metadata is not ready")

const (
	tick           = 2 * time.Second
	parallelShards = 8
	maxEvents      = 2000 // in one write, which must fit a record batch
)

// Options configure a [Manager].
type Options struct {
	// BrokerID is the broker that this Manager serves, or -1 for a command, which never binds a store by itself.
	BrokerID int32
	// Bucket is where the segments are. If it is nil, another storage manager
	// owns them: nothing is swept, and the broker's deletes take their usual course.
	Bucket Bucket
	// Offload says that the broker has no plugin. A partition stays in the mode that first tiered it.
	Offload bool
	// DeleteGrace is how long a deleted segment's objects stay.
	DeleteGrace time.Duration
	// UnexplainedGrace is how long they stay if retention does not explain the
	// delete. The default is DefaultUnexplainedGrace, and a negative one is none.
	UnexplainedGrace time.Duration
	// Tiered, if set, returns the offsets of p that its leader holds to be only in a
	// store. A partition is not claimed while one of them has no segment.
	Tiered func(ctx context.Context, p segment.Partition) (segment.Range, error)
	// Predecessor, if set, is the topic of Kafka's own metadata manager. If it has
	// records, it answers all queries until the import, and writes are refused.
	Predecessor Log
	// Report is told how each kind of background work went, again and again;
	// nil means well. The default logs failures.
	Report func(work string, err error)
}

// A Manager is safe for concurrent use, and works while [Manager.Run] runs.
type Manager struct {
	log  Log
	opts Options

	claims claims
	copies copies
	old    predecessor

	checking *semaphore.Weighted // held while the store is compared with the metadata

	listingNotes *semaphore.Weighted // guards notes
	notes        noteListing

	mu      sync.Mutex
	losses  int           // how often records were lost
	shards  []*shard      // nil until the topic has been described
	leaders []int32       // of the shards
	refusal error         // why nothing is served now
	lost    error         // the first loss of records that was seen
	verdict verdict       // on the store
	changed chan struct{} // closed when shards or refusal has been set
}

// New returns a Manager on log. It makes no request.
func New(log Log, o Options) *Manager {
	if o.Report == nil {
		o.Report = func(work string, err error) {
			if err != nil {
				slog.Warn(work+" failed", "cause", err)
			}
		}
	}
	o.UnexplainedGrace = cmp.Or(o.UnexplainedGrace, DefaultUnexplainedGrace)
	return &Manager{
		log: log, opts: o, checking: semaphore.NewWeighted(1), listingNotes: semaphore.NewWeighted(1), refusal: errLoading, changed: make(chan struct{}),
		claims: claims{byKey: map[partitionKey]*claim{}, queue: make(chan *claim, 4096)},
		copies: copies{byID: map[segment.ID]*openCopy{}},
		old:    predecessor{followed: map[partitionKey]*shard{}},
	}
}

func (m *Manager) isCommand() bool { return m.opts.BrokerID < 0 }

// Run follows the topic, watches the store, abandons this broker's failed copies, and sweeps the
// shards that this broker leads. It returns when ctx ends, and outlasts failures.
func (m *Manager) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for range parallelClaims {
		wg.Go(func() { m.serveClaims(ctx) })
	}
	if m.opts.Bucket != nil {
		wg.Go(func() { m.watchStore(ctx) })
	}
	sweeper := newSweeper(m)
	deletions := &deletions{Manager: m}
	wg.Go(func() { m.repeat(ctx, "abandoning failed copies", tick, m.abandonFailed) })
	wg.Go(func() { m.repeat(ctx, "removing deleted segments", tick, sweeper.sweep) })
	wg.Go(func() { m.repeat(ctx, "looking for deleted topics", deletionCheck, deletions.check) })
	m.repeat(ctx, "reading "+TopicName, tick, m.follow)
}

func (m *Manager) repeat(ctx context.Context, work string, every time.Duration, step func(context.Context) error) {
	for {
		err := step(ctx)
		if ctx.Err() != nil {
			return
		}
		m.opts.Report(work, err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
		}
	}
}

// follow notices changes to the topic, and reads what other brokers wrote.
func (m *Manager) follow(ctx context.Context) error {
	m.claims.dropStale()
	shards, err := m.describe(ctx)
	if err != nil {
		for _, s := range m.usableShards(false) {
			s.silence.Store(&err)
		}
		return err
	}
	return syncAll(ctx, slices.Concat(shards, m.followedShards()))
}

func (m *Manager) describe(ctx context.Context) ([]*shard, error) {
	shape, err := m.log.Describe(ctx)
	m.mu.Lock()
	shards := m.shards
	m.mu.Unlock()
	if err != nil && shards != nil && !errors.Is(err, ErrUnsafe) {
		return nil, err // what we have read still holds
	}
	if err == nil && (shards == nil || shards[0].topic != shape.ID) {
		if shards != nil {
			m.noteLoss(fmt.Errorf("%w: it was deleted, and has been created again", ErrLost))
			m.install(nil, nil, errLoading)
		}
		shards, err = m.openShards(ctx, shape)
	}
	m.install(shards, shape.Leaders, err)
	return shards, err
}

func (m *Manager) install(shards []*shard, leaders []int32, refusal error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shards, m.leaders, m.refusal = shards, leaders, refusal
	close(m.changed)
	m.changed = make(chan struct{})
}

// openShards reads the layout record, or writes it. With it, shards that are
// added to the topic later stay unused, and no partition changes its shard.
func (m *Manager) openShards(ctx context.Context, shape Shape) ([]*shard, error) {
	hideFrom := segment.DeleteFinished
	if m.opts.Bucket != nil {
		hideFrom = segment.DeleteStarted // from there on it is the sweeper's
	}
	mode := int8(pluginMode)
	if m.opts.Offload {
		mode = offloadMode
	}
	shards := make([]*shard, len(shape.Leaders))
	for i := range shards {
		shards[i] = &shard{
			log: m.log, topic: shape.ID, number: int32(i), mode: mode, hideFrom: hideFrom, maxAge: shape.TombstoneLife / 2,
			onLoss: m.noteLoss, reading: semaphore.NewWeighted(1),
		}
		shards[i].first = shards[0]
		shards[i].reset()
	}
	first := shards[0]
	err := first.sync(ctx)
	if err == nil && first.layout == 0 {
		layout := m.event(layoutKind, segment.ID{})
		layout.shards = int32(len(shards))
		err = first.write(ctx, layout)
	}
	if err != nil {
		return nil, err
	}
	if first.layout < 1 || int(first.layout) > len(shards) {
		return nil, fmt.Errorf("%w: its records are spread over %d partitions, and it has %d", ErrUnsafe, first.layout, len(shards))
	}
	return shards[:first.layout], nil
}

func (m *Manager) noteLoss(err error) {
	m.mu.Lock()
	m.lost = cmp.Or(m.lost, err)
	m.losses++
	m.mu.Unlock()
	m.old.mu.Lock()
	clear(m.old.followed) // a partition whose claim was lost must not fall back on the predecessor
	m.old.mu.Unlock()
	m.opts.Report("keeping "+TopicName+" whole", err)
}

func (m *Manager) event(k kind, id segment.ID) event {
	return event{kind: k, meta: segment.Metadata{ID: id, BrokerID: m.opts.BrokerID, EventTime: time.Now().UnixMilli()}}
}

func (m *Manager) shardOf(ctx context.Context, p segment.Partition) (*shard, error) {
	shards, err := m.awaitShards(ctx)
	if err != nil {
		return nil, err
	}
	return homeOf(shards, p), nil
}

func homeOf(shards []*shard, p segment.Partition) *shard {
	return shards[crc32.ChecksumIEEE(kbin.AppendInt32(p.TopicID[:], p.Index))%uint32(len(shards))]
}

// awaitShards waits while the Manager starts.
func (m *Manager) awaitShards(ctx context.Context) ([]*shard, error) {
	for {
		m.mu.Lock()
		shards, refusal, changed := m.shards, m.refusal, m.changed
		m.mu.Unlock()
		if refusal == nil {
			return shards, nil
		}
		if errors.Is(refusal, ErrUnsafe) || errors.Is(refusal, ErrNoTopic) || ctx.Err() != nil {
			return nil, refusal
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// usableShards returns all shards, or with led set those that this broker leads.
func (m *Manager) usableShards(led bool) (shards []*shard) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, s := range m.shards {
		if m.refusal == nil && (!led || m.leaders[i] == m.opts.BrokerID) {
			shards = append(shards, s)
		}
	}
	return shards
}
