package replica

import (
	"context"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/retry"
)

// While clients ask, three loops keep the view up to date. The first reads the daemons' change lists, and the second
// lists the directory. The third checks one thing after another, for writers that leave no hints, with the requests
// that the other two leave over. With no clients, none of them makes a request.
const (
	// requestPause is the time that each of their requests uses up. It allows 54 a minute.
	requestPause = 1100 * time.Millisecond
	// maxOwedPause keeps the checks going while busy change lists use up all requests.
	maxOwedPause = 10 * time.Second

	// The change lists are read less often while many of them change. Writing a list and answering a fetch each add up to 2 s.
	minChangeInterval = 5 * time.Second
	maxChangeInterval = 8 * time.Second
	// directoryPause is the time between two listings of the directory, for each request that one takes.
	directoryPause = 10 * time.Second
	// smallDirectory is the cost up to which the directory is checked like a partition too.
	smallDirectory = 2
	// tick is how often the loops look whether anything is due.
	tick = 500 * time.Millisecond

	// A partition in which a check has found something is checked activeWeight times as often, for activeTime.
	activeWeight = 16
	activeTime   = time.Hour
	// A topic is checked topicRarity times as seldom as a partition, for each request that it takes.
	topicRarity = 4
)

// watch runs the three loops until ctx ends.
func (v *bucketView) watch(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { retry.Loop(ctx, v.pollChanges) })
	loops.Go(func() { retry.Loop(ctx, v.pollDirectory) })
	loops.Go(func() { retry.Loop(ctx, v.checkNext) })
	loops.Wait()
}

func (v *bucketView) pollChanges(context.Context) time.Duration {
	age, watched := v.changes.watched()
	if !watched {
		return tick
	}
	interval := min(max(time.Duration(v.changes.peek().cost)*2*requestPause, minChangeInterval), maxChangeInterval)
	if age < interval {
		return interval - age
	}
	<-v.changes.reload()
	v.polled.Add(int64(v.changes.peek().cost))
	return tick
}

func (v *bucketView) pollDirectory(context.Context) time.Duration {
	age, watched := v.directory.watched()
	if !watched {
		return tick
	}
	cost := v.directory.peek().cost()
	if v.directoryIsOld.Swap(false) || age >= time.Duration(cost)*directoryPause {
		<-v.directory.reload()
		v.polled.Add(int64(cost))
	}
	return tick
}

// checkNext makes the check that is most overdue, and returns the pause that pays for it and for the polls since the last.
func (v *bucketView) checkNext(context.Context) time.Duration {
	owed := min(time.Duration(v.polled.Swap(0))*requestPause, maxOwedPause)
	check := v.mostOverdue()
	if check == nil {
		return tick
	}
	return owed + time.Duration(check())*requestPause
}

// mostOverdue returns nil if nothing that is watched has been left alone for a second. A check returns how many requests it is to pay for.
func (v *bucketView) mostOverdue() (check func() int) {
	longest := time.Second
	isLongest := func(wait time.Duration, watched bool) bool {
		if !watched || wait <= longest {
			return false
		}
		longest = wait
		return true
	}
	if d := v.directory.peek(); d != nil && d.cost() <= smallDirectory && isLongest(v.directory.watched()) {
		check = func() int {
			<-v.directory.reload()
			return d.cost()
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, c := range v.topics {
		age, watched := c.watched()
		if !watched {
			continue
		}
		if cost := c.peek().checkCost; cost > 0 && isLongest(age/time.Duration(topicRarity*cost), true) {
			check = func() int {
				<-c.reload()
				return cost
			}
		}
	}
	for _, log := range v.logs {
		age, watched := log.watched()
		if log.isActive() && age > time.Second {
			age *= activeWeight
		}
		if isLongest(age, watched) {
			check = log.check
		}
	}
	return check
}
