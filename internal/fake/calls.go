package fake

import (
	"context"
	"strings"
	"sync"
)

// Calls are calls of a fake, named as a [Hook] gets them.
type Calls []string

// Count returns how many of the calls begin with prefix.
func (calls Calls) Count(prefix string) (n int) {
	for _, call := range calls {
		if strings.HasPrefix(call, prefix) {
			n++
		}
	}
	return n
}

// A Recorder keeps the calls of a fake.
type Recorder struct {
	mu    sync.Mutex
	calls Calls
}

// Record replaces the hook of s with one that keeps its calls.
func (s *Store) Record() *Recorder {
	r := &Recorder{}
	s.SetHook(func(_ context.Context, call string, do func() error) error {
		r.mu.Lock()
		r.calls = append(r.calls, call)
		r.mu.Unlock()
		return do()
	})
	return r
}

// Take returns the calls since the last Take.
func (r *Recorder) Take() Calls {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := r.calls
	r.calls = nil
	return calls
}
