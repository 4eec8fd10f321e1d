// Package retry holds the loops that call something again: until it succeeds, or until a context ends.
package retry

import (
	"context"
	"errors"
	"time"
)

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	// Under the race detector, Go 1.26 may crash on a timer of virtual time that is due from its start.
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Loop calls step until ctx ends. Each step returns how long to pause before the next.
func Loop(ctx context.Context, step func(context.Context) time.Duration) {
	for {
		pause := step(ctx)
		if !Sleep(ctx, pause) {
			return
		}
	}
}

type permanentError struct{ error }

// Permanent marks an error after which [Do] makes no further attempt. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Do calls attempt until it succeeds or fails for good, with a pause in between. It gives up after the
// timeout, which does not interrupt an attempt, or when ctx ends. It then returns the last failure that
// the end of ctx did not cause, as that says more than "context canceled" does.
func Do(ctx context.Context, timeout, pause time.Duration, attempt func() error) error {
	deadline := time.Now().Add(timeout)
	var previous error
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil && previous != nil {
			return previous
		}
		if permanent, ok := errors.AsType[permanentError](err); ok {
			return permanent.error
		}
		if time.Now().After(deadline) || !Sleep(ctx, pause) {
			return err
		}
		previous = err
	}
}
