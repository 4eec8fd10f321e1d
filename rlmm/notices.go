package rlmm

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// A notice tells all daemons something: that the cluster is paused, that a topic is held, or that a command waits for their answers.
// It is stored as a restore lock on a name that no topic can have, so a version that does not know it goes on working.
// Its command is the time when it was given, in Unix milliseconds.
const noticePrefix = "!"

// notices returns those whose names start with prefix, by the rest of their names, as of a few seconds ago. It never waits.
func (c *Client) notices(prefix string) map[string]RestoreLock {
	found := map[string]RestoreLock{}
	c.mu.Lock()
	shards := c.shards
	c.mu.Unlock()
	if shards == nil {
		return found
	}
	first := shards[0]
	first.mu.RLock()
	defer first.mu.RUnlock()
	for name, lock := range first.restoreLocks {
		if rest, ok := strings.CutPrefix(name, noticePrefix+prefix); ok {
			found[rest] = lock
		}
	}
	return found
}

// givenAt returns the zero time if there is no such notice.
func givenAt(notice RestoreLock) time.Time {
	if notice.Command == nil {
		return time.Time{}
	}
	ms, _ := strconv.ParseInt(string(notice.Command), 10, 64) // A notice counts whatever its time.
	return time.UnixMilli(ms)
}

func (c *Client) giveNotice(ctx context.Context, name string, at time.Time) error {
	return c.setLock(ctx, noticePrefix+name, strconv.AppendInt(nil, at.UnixMilli(), 10))
}

func (c *Client) liftNotice(ctx context.Context, name string) error {
	return c.setLock(ctx, noticePrefix+name, nil)
}
