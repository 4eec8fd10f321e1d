// Package health makes a failure loud once. An outage fails thousands of calls,
// and an operator needs one line when it begins and one when it ends.
package health

import (
	"errors"
	"log/slog"
	"sync"
	"time"
)

const (
	// Quiet is how long work must go without a failure to count as healed. Some
	// calls succeed during an outage, such as reads from the cache.
	Quiet    = 5 * time.Second
	minGap   = time.Minute // between lines about work that flaps, or fails in a new way
	reminder = 10 * time.Minute
)

// A Log follows how each kind of work is going. It is safe for concurrent use.
type Log struct {
	log *slog.Logger

	mu    sync.Mutex
	works map[string]*work
}

type work struct {
	announced      bool   // the last line said that it fails
	cause          string // the root of its error
	logged, failed time.Time
	failures       int // since the last line
}

// New returns a Log that writes to log.
func New(log *slog.Logger) *Log { return &Log{log: log, works: map[string]*work{}} }

// Report records one outcome of the named work, such as "copying segments".
func (l *Log) Report(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.works[name]
	if err == nil {
		if w != nil && w.announced && time.Since(w.failed) >= Quiet {
			l.log.Info(name + " works again")
			w.announced, w.failures = false, 0
		}
		return
	}
	if w == nil {
		w = &work{}
		l.works[name] = w
	}
	w.failed = time.Now()
	w.failures++
	switch since := time.Since(w.logged); {
	case !w.announced && since >= minGap:
		l.log.Error(name+" fails", "cause", err)
	case w.announced && (since >= reminder || since >= minGap && root(err) != w.cause):
		l.log.Error(name+" still fails", "cause", err, "failures", w.failures)
	default:
		return
	}
	w.announced, w.logged, w.failures, w.cause = true, w.failed, 0, root(err)
}

// root is what is left of err without the names of segments and objects.
func root(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
