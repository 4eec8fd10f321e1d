package tiering

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

const (
	// settleTime is how long a leadership must have lasted. By then the reads in the background
	// have seen the last writes of the leader before.
	settleTime = 10 * time.Second
	// leadershipMaxIdle is how long a leadership is remembered after it was last asked about.
	leadershipMaxIdle = 10 * time.Minute
	logDirsRetryPause = 10 * time.Second
)

// Leaderships tells from a broker's files, with no request, that it has not become the leader of a partition anew.
//
// A broker that becomes the leader first adds its epoch to the partition's checkpoint, and waits for that write.
// One that rebuilds a log, or moves it to another log directory, has other epochs or another folder afterwards.
type Leaderships struct {
	broker Broker

	mu sync.Mutex
	// logDirs are nil until the broker has told them. They do not change while it runs.
	logDirs      []string
	logDirsAsked time.Time
	checked      map[segment.Partition]*checkedLeadership
	pruned       time.Time
}

// A Leadership is what the broker's files say of a partition. The zero value stands for files that cannot be read.
type Leadership struct {
	partition   segment.Partition
	folder      logdir.Folder
	first, last segment.Epoch
}

type checkedLeadership struct {
	Leadership
	since, used time.Time
}

// NewLeaderships returns the Leaderships of b. It makes no request.
func NewLeaderships(b Broker) *Leaderships {
	return &Leaderships{broker: b, checked: map[segment.Partition]*checkedLeadership{}}
}

// Read returns the present leadership of p. It must come before the checks that are credited to it.
func (l *Leaderships) Read(ctx context.Context, p segment.Partition) Leadership {
	folder, err := logdir.Find(l.findLogDirs(ctx), p)
	if err != nil {
		return Leadership{}
	}
	epochs, err := folder.Epochs()
	if err != nil {
		return Leadership{}
	}
	return Leadership{partition: p, folder: folder, first: epochs[0], last: epochs[len(epochs)-1]}
}

// findLogDirs returns none while the broker has not told them.
func (l *Leaderships) findLogDirs(ctx context.Context) []string {
	l.mu.Lock()
	dirs := l.logDirs
	mustAsk := dirs == nil && time.Since(l.logDirsAsked) > logDirsRetryPause
	if mustAsk {
		l.logDirsAsked = time.Now()
	}
	l.mu.Unlock()
	if !mustAsk {
		return dirs
	}
	settings, err := l.broker.Admin.BrokerSettings(ctx, l.broker.ID)
	if err != nil {
		return nil // The daemon's snapshots report that.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logDirs = settings.LogDirs()
	return l.logDirs
}

// MarkChecked notes that the caller's checks have passed in this leadership.
func (l *Leaderships) MarkChecked(current Leadership) {
	if current == (Leadership{}) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if known := l.checked[current.partition]; known == nil || known.Leadership != current {
		l.checked[current.partition] = &checkedLeadership{Leadership: current, since: now, used: now}
	}
	if now.Sub(l.pruned) > leadershipMaxIdle {
		l.pruned = now
		maps.DeleteFunc(l.checked, func(_ segment.Partition, c *checkedLeadership) bool { return now.Sub(c.used) > leadershipMaxIdle })
	}
}

// IsSettled reports whether this leadership was first marked as checked at least ten seconds ago.
func (l *Leaderships) IsSettled(current Leadership) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.checked[current.partition]
	if known == nil || known.Leadership != current {
		return false
	}
	known.used = time.Now()
	return time.Since(known.since) >= settleTime
}
