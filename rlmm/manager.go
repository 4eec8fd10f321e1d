package rlmm

import (
	"context"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

// A Manager serves one broker. It adds to a [Client] all that needs work in the background: claiming
// partitions, tracking the broker's open copies, and sweeping. Its own methods work while [Manager.Run] runs.
type Manager struct {
	*Client

	claims claimQueue
	copies openCopies
}

// New returns a Manager on log. It makes no request.
func New(log Log, o Options) *Manager {
	client := newClient(log, o)
	client.inManager = true
	return &Manager{
		Client: client,
		claims: claimQueue{attempts: map[partitionKey]*claimAttempt{}, waiting: make(chan *claimAttempt, maxWaitingClaims)},
		copies: openCopies{byID: map[segment.ID]*openCopy{}},
	}
}

// Run reads the topic, claims partitions, watches the store, abandons this broker's failed copies,
// and sweeps the shards that this broker leads. It returns when ctx ends, and outlasts failures.
func (m *Manager) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for range parallelClaims {
		wg.Go(func() { m.serveClaims(ctx) })
	}
	if m.opts.Bucket != nil {
		wg.Go(func() { m.watchStore(ctx) })
	}
	sweeper := newSweeper(m.Client, m.opts.Bucket)
	if m.opts.Bucket != nil {
		answerCalls := func(ctx context.Context) error { return m.answerCalls(ctx, sweeper) }
		wg.Go(func() { m.repeat(ctx, "answering a command", pollInterval, answerCalls) })
	}
	deletedTopics := &deletedTopicFinder{client: m.Client, bucket: m.opts.Bucket}
	wg.Go(func() { m.repeat(ctx, "abandoning failed copies", pollInterval, m.abandonFailed) })
	wg.Go(func() { m.repeat(ctx, "removing deleted segments", pollInterval, sweeper.sweep) })
	wg.Go(func() { m.repeat(ctx, "looking for deleted topics", deletedTopicsInterval, deletedTopics.check) })
	m.repeat(ctx, "reading "+TopicName, pollInterval, func(ctx context.Context) error {
		m.claims.dropOldFailures()
		return m.refresh(ctx)
	})
}

// repeat calls step until ctx ends, and reports each outcome under the name of its work.
func (m *Manager) repeat(ctx context.Context, work string, pause time.Duration, step func(context.Context) error) {
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		err := step(ctx)
		if ctx.Err() == nil {
			m.opts.Report(work, err)
		}
		return pause
	})
}
