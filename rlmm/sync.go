package rlmm

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// maxRecentAge is how long ago a shard may have been read, and still count as recent. It allows for one slow poll.
const maxRecentAge = 3 * pollInterval

// A Moment is a point in the life of this process. One read that began after it serves all questions that were asked before it.
// Moments are counted and not timed, as two readings of a clock may be equal.
type Moment uint64

// recent is before every read, so it allows the state as it was last read, which may be a few seconds old.
const recent Moment = 0

var lastMoment atomic.Uint64

// Now returns a Moment that is after all earlier ones.
func Now() Moment { return Moment(lastMoment.Add(1)) }

// A syncFailure is the error of a sync, and when that sync began.
type syncFailure struct {
	began Moment
	err   error
}

// sync reads all that was acknowledged before the call.
func (s *shard) sync(ctx context.Context) error { return s.syncSince(ctx, Now()) }

// syncSince reads all that was acknowledged before a moment. If another caller
// has begun a sync since then, it shares the outcome of that, and makes no request.
func (s *shard) syncSince(ctx context.Context, moment Moment) error {
	if s.isSyncedSince(moment) {
		return nil
	}
	if err := s.syncing.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("shard %d is still being read: %w", s.number, err)
	}
	defer s.syncing.Release(1)
	if s.isSyncedSince(moment) {
		return nil
	}
	if s.lastFailure.began > moment {
		return s.lastFailure.err
	}

	began := Now()
	end, err := s.log.End(ctx, s.number)
	if err == nil {
		err = s.catchUp(ctx, end)
	}
	if err == nil {
		s.synced.Store(uint64(began))
	} else if ctx.Err() == nil { // That this caller has given up says nothing to the others.
		s.lastFailure = syncFailure{began: began, err: err}
	}
	return err
}

func (s *shard) isSyncedSince(moment Moment) bool { return Moment(s.synced.Load()) > moment }

// syncUnlessSilent is syncSince, but once the shard has let a caller wait in vain, it fails
// at once. The next read that succeeds, usually one in the background, ends that.
func (s *shard) syncUnlessSilent(ctx context.Context, moment Moment) error {
	if silence := s.silence.Load(); silence != nil {
		return *silence
	}
	began := time.Now()
	err := s.syncSince(ctx, moment)
	if err != nil && time.Since(began) >= pollInterval {
		s.silence.Store(&err)
	}
	return err
}

// isRecent reports whether the reads in the background keep up with the shard.
func (s *shard) isRecent() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.loaded && s.silence.Load() == nil && wallClock().Sub(s.lastRead) <= maxRecentAge
}
