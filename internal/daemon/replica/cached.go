package replica

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// retryPause is the least time between a load that has failed and the next that a request begins.
	retryPause = time.Second
	// watchTime is how long a value is kept up to date after a client has asked for it.
	watchTime = time.Minute
	// idleTime is how long a log stays in memory after a client has asked for it.
	idleTime = time.Hour
)

var errLoading = errors.New("the bucket is still being listed")

// A loadGroup runs loads, which outlive the requests that begin them. They end with ctx.
type loadGroup struct {
	ctx context.Context
	sync.WaitGroup
}

// A cached value is loaded when it is first asked for, and again when it is asked for after it has been invalidated.
type cached[T any] struct {
	loads *loadGroup
	// load gets the last value that was loaded, or nil.
	load func(ctx context.Context, old *T) (*T, error)
	// apply, if set, is called after each load that succeeds, and before those who wait for it go on.
	apply func(old, loaded *T)

	mu    sync.Mutex
	value *T
	err   error
	// loaded is when the last load ended, and asked when a client last wanted the value.
	loaded, asked time.Time
	// invalidations counts the calls of invalidate, and covered is their count when the last load that has ended began.
	invalidations, covered int
	// loading is closed when the load that is under way ends. It is nil if there is none.
	loading chan struct{}
}

// invalidate makes those who ask for the value from now on wait for a load that begins after this call.
func (c *cached[T]) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.invalidations++
}

// ask records that a client wants the value, and reports whether it has gone unwatched since a client last did.
func (c *cached[T]) ask() (lapsed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lapsed = !c.asked.IsZero() && time.Since(c.asked) > watchTime
	c.asked = time.Now()
	return lapsed
}

// watched reports whether a client has asked lately for a value that has been loaded, and gives the time since the last load.
func (c *cached[T]) watched() (age time.Duration, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.loaded), c.value != nil && time.Since(c.asked) <= watchTime
}

// isIdle reports whether no client has asked for the value for idleTime.
func (c *cached[T]) isIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.asked) > idleTime
}

// isCurrent reports whether the last load has succeeded, and the value has not been invalidated since it began.
func (c *cached[T]) isCurrent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil && c.covered == c.invalidations
}

// prepare begins the load that get would wait for, if any.
func (c *cached[T]) prepare() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.needsLoad(c.invalidations) {
		c.begin()
	}
}

func (c *cached[T]) needsLoad(invalidations int) bool {
	if c.err != nil {
		return time.Since(c.loaded) >= retryPause
	}
	return c.loaded.IsZero() || c.covered < invalidations
}

// get returns errLoading if ctx ends before the load that it needs.
func (c *cached[T]) get(ctx context.Context) (*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Later invalidations do not count, as a steady stream of them would keep the caller waiting.
	invalidations := c.invalidations
	for c.needsLoad(invalidations) {
		loading := c.begin()
		c.mu.Unlock()
		select {
		case <-loading:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if c.loading == loading {
			return nil, errLoading
		}
	}
	return c.value, c.err
}

// peek returns the last value that was loaded, however old, or nil.
func (c *cached[T]) peek() *T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value
}

// reload begins a load unless one is under way, and returns a channel that is closed at its end. The old value is served meanwhile.
func (c *cached[T]) reload() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.begin()
}

// begin is reload for a caller that holds the lock.
func (c *cached[T]) begin() chan struct{} {
	if c.loading == nil {
		c.loading = make(chan struct{})
		old := c.value
		invalidations := c.invalidations
		c.loads.Go(func() { c.run(old, invalidations) })
	}
	return c.loading
}

func (c *cached[T]) run(old *T, invalidations int) {
	value, err := c.load(c.loads.ctx, old)
	if err == nil {
		c.mu.Lock()
		c.value = value
		c.mu.Unlock()
		if c.apply != nil {
			c.apply(old, value)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	c.loaded = time.Now()
	c.covered = invalidations
	close(c.loading)
	c.loading = nil
}
