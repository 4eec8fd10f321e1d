package ordered

import "sync/atomic"

// Once is [sync.OnceValues] for a function that may wait. Its callers wait on a channel, which does not stop virtual time.
func Once[T any](compute func() (T, error)) func() (T, error) {
	var hasBegun atomic.Bool
	var value T
	var err error
	done := make(chan struct{})
	return func() (T, error) {
		if hasBegun.CompareAndSwap(false, true) {
			value, err = compute()
			close(done)
		}
		<-done
		return value, err
	}
}
