package seed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	pollInterval = time.Second
	pollTimeout  = 30 * time.Second
)

// A Seeder does one broker's part of every restore.
type Seeder struct {
	Broker   int32
	Admin    admin.Client
	Metadata *rlmm.Client
	Bucket   *rsm.Bucket
	// DownloadRate limits the downloads, in bytes per second. 0 is no limit.
	DownloadRate int64

	jobs *jobs
}

// Run carries out commands until ctx ends.
func (s Seeder) Run(ctx context.Context) {
	s.jobs = newJobs(ctx)
	defer s.jobs.stopAllBut(func(string) bool { return false })
	retry.Loop(ctx, func(ctx context.Context) time.Duration {
		_ = s.poll(ctx) // The restore reports any failure, as an error in a reply or as a missing reply.
		return pollInterval
	})
}

// poll answers the command in each restore lock.
func (s Seeder) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	locks, err := s.Metadata.RecentRestoreLocks(ctx)
	if len(locks) > 0 { // A restore waits for each of its steps to be seen.
		locks, err = s.Metadata.RestoreLocks(ctx)
	}
	if err != nil {
		return err
	}
	s.jobs.stopAllBut(func(topic string) bool { return locks[topic].Command != nil })
	if len(locks) == 0 {
		s.jobs.finder = nil
	}
	// The broker is asked after the locks were read, and once for all of them.
	ask := sync.OnceValues(func() (brokerView, error) { return s.askBroker(ctx) })
	for topic, lock := range locks {
		err = errors.Join(err, s.answer(ctx, topic, lock, ask))
	}
	return err
}

// A brokerView is what the commands are carried out on.
type brokerView struct {
	logDirs []string
	topics  map[string]admin.Topic
}

func (s Seeder) askBroker(ctx context.Context) (brokerView, error) {
	settings, err := s.Admin.BrokerSettings(ctx, s.Broker)
	if err != nil {
		return brokerView{}, err
	}
	cluster, err := s.Admin.Describe(ctx)
	return brokerView{logDirs: settings.LogDirs(), topics: cluster.Topics}, err
}

// answer carries a command out and replies, unless this broker has no seed in it or has succeeded already.
// A command that has failed is tried again, and the reply is written only if it changes.
func (s Seeder) answer(ctx context.Context, topic string, lock rlmm.RestoreLock, ask func() (brokerView, error)) error {
	command, err := ParseCommand(topic, lock.Command)
	if err != nil {
		return err
	}
	recorded := ParseReply(lock.Replies[s.Broker])
	hasSeedHere := slices.ContainsFunc(command.Seeds, func(seed Seed) bool { return seed.Broker == s.Broker })
	hasSucceeded := recorded.Serial == command.Serial && recorded.Error == "" && !recorded.IsWorking()
	if !hasSeedHere || hasSucceeded {
		s.jobs.stop(topic)
		return nil
	}
	reply := Reply{Serial: command.Serial}
	view, err := ask()
	if err == nil {
		err = s.carryOut(ctx, view, topic, command, &reply)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	if recorded == reply {
		return nil
	}
	return s.Metadata.Reply(ctx, topic, reply.encode())
}

func (s Seeder) carryOut(ctx context.Context, view brokerView, topic string, command Command, reply *Reply) error {
	if err := segment.CheckTopicName(topic); err != nil { // The name becomes part of a path.
		return err
	}
	existing := view.topics[topic]
	if command.Downloads() {
		d := &download{bucket: s.Bucket, rate: s.DownloadRate, broker: s.Broker, logDirs: view.logDirs, topic: topic, command: command}
		return s.carryOutDownload(ctx, d, existing, reply)
	}
	if command.Step == Create && existing.Partitions != nil {
		return fmt.Errorf("the topic %s exists", topic)
	}
	for index, seed := range command.seedsOf(s.Broker) {
		id := segment.Partition{Topic: topic, Index: index}
		// The broker chooses the log directory, so each directory gets the seed.
		folders := logdir.Folders(view.logDirs, id)
		if err := checkOpened(existing, id, s.Broker, folders); err != nil {
			return err
		}
		var err error
		if command.Step == Create {
			err = createSeeds(folders, seed)
		} else {
			err = inEach(folders, logdir.Folder.RemoveSeed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkOpened fails while the broker is about to adopt one of the folders. Without its seed, the partition would begin at offset 0.
func checkOpened(topic admin.Topic, id segment.Partition, broker int32, folders []logdir.Folder) error {
	isAssignedHere := int(id.Index) < len(topic.Partitions) && slices.Contains(topic.Partitions[id.Index].Replicas, broker)
	if isAssignedHere && !slices.ContainsFunc(folders, logdir.Folder.IsAdopted) {
		return fmt.Errorf("the broker has not opened %s yet", id)
	}
	return nil
}

// createSeeds first removes all earlier seeds, so that a failure leaves none with other offsets.
func createSeeds(folders []logdir.Folder, seed Seed) error {
	if err := inEach(folders, logdir.Folder.RemoveSeed); err != nil {
		return err
	}
	return inEach(folders, func(f logdir.Folder) error { return f.CreateSeed(seed.Start, seed.Next) })
}

// inEach makes a change in each of a partition's folders, and stops at the first that fails.
func inEach(folders []logdir.Folder, change func(logdir.Folder) error) error {
	for _, f := range folders {
		if err := change(f); err != nil {
			return err
		}
	}
	return nil
}
