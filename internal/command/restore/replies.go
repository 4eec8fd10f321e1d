package restore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/rlmm"
)

// silenceTimeout is how long the reply of a daemon that downloads may stay the same. It writes a new one each second.
const silenceTimeout = 15 * time.Second

var errDownloading = errors.New("the daemons are still downloading")

// A replyWatch follows the replies to one command.
type replyWatch struct {
	lock *restoreLock
	// last has each broker's reply, and changed says when that was first seen.
	last    map[int32]seed.Reply
	changed map[int32]time.Time
}

// awaitReplies waits until each broker with a seed has carried the command out. A download may take any time,
// as long as its daemon is heard from. Meanwhile, downloaded is told how many bytes all of them have done.
func (lock *restoreLock) awaitReplies(ctx context.Context, downloaded func(bytes int64)) error {
	w := replyWatch{lock: lock, last: map[int32]seed.Reply{}, changed: map[int32]time.Time{}}
	for {
		err := retry.Do(ctx, stepTimeout, retryPause, func() error { return w.check(ctx) })
		downloaded(w.bytes())
		if !errors.Is(err, errDownloading) {
			return err
		}
		if !retry.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

func (w replyWatch) bytes() (bytes int64) {
	for _, reply := range w.last {
		bytes += reply.Bytes
	}
	return bytes
}

func (lock *restoreLock) carriesOurCommand(current rlmm.RestoreLock) bool {
	command, err := seed.ParseCommand(lock.topic, current.Command)
	return err == nil && command.Serial == lock.command.Serial
}

// check fails unless each broker with a seed has replied that it has carried the command out.
func (w replyWatch) check(ctx context.Context) error {
	command := w.lock.command
	locks, err := w.lock.env.Metadata.RestoreLocks(ctx)
	if err != nil {
		return err
	}
	current := locks[w.lock.topic]
	isRemoval := command.Step == seed.Remove || command.Step == seed.Cancel
	var downloading error
	for _, s := range command.Seeds {
		if isRemoval && !w.lock.env.Cluster.Live(s.Broker) {
			continue // A broker that is down need not remove its seed, as it sets that aside when it starts.
		}
		reply := seed.ParseReply(current.Replies[s.Broker])
		if reply != w.last[s.Broker] {
			w.last[s.Broker] = reply
			w.changed[s.Broker] = time.Now()
		}
		hasFallenSilent := reply.IsWorking() && time.Since(w.changed[s.Broker]) > silenceTimeout
		isMissing := reply.Serial != command.Serial || hasFallenSilent
		switch {
		case isMissing && !w.lock.carriesOurCommand(current):
			return retry.Permanent(fmt.Errorf("another run has ended or taken over the restore to %s, or the metadata has been lost", w.lock.topic))
		case isMissing:
			return fmt.Errorf("the daemon of broker %d has not replied; "+
				"check that it runs, with this version and with tierd's metadata manager, and look for its errors in the log", s.Broker)
		case reply.Final:
			return retry.Permanent(fmt.Errorf("broker %d: %s", s.Broker, reply.Error))
		case reply.Error != "":
			return fmt.Errorf("broker %d: %s", s.Broker, reply.Error)
		case reply.IsWorking():
			downloading = errDownloading
		}
	}
	return retry.Permanent(downloading)
}
