package seed

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

// A testBroker is broker 1, with the log directories a and b.
type testBroker struct {
	admin.Client
	t      *testing.T
	dir    string
	log    *fake.Log
	topics map[string]admin.Topic
	// restore is the metadata as `tierd restore` sees it.
	restore *rlmm.Client
	bucket  *rsm.Bucket
	// chosenDirs has the partitions that the broker was told to open in each directory.
	chosenDirs map[string][]int32
}

func (b *testBroker) BrokerSettings(context.Context, int32) (admin.Settings, error) {
	dirs := filepath.Join(b.dir, "a") + "," + filepath.Join(b.dir, "b")
	return admin.Settings{ResourceConfig: kadm.ResourceConfig{Configs: []kadm.Config{{Key: "log.dirs", Value: &dirs}}}}, nil
}

func (b *testBroker) Describe(context.Context) (admin.Cluster, error) {
	return admin.Cluster{Topics: b.topics}, nil
}

// withBroker runs test in virtual time.
func withBroker(t *testing.T, test func(*testing.T, *testBroker)) {
	synctest.Test(t, func(t *testing.T) {
		b := &testBroker{t: t, dir: t.TempDir(), log: fake.NewLog(1)}
		b.restore = rlmm.NewClient(b.log, rlmm.Options{})
		must(t, b.restore.Load(t.Context()))
		must(t, os.Mkdir(filepath.Join(b.dir, "a"), 0o700))
		must(t, os.Mkdir(filepath.Join(b.dir, "b"), 0o700))
		test(t, b)
	})
}

// send gives a command for the topic "new", whose partitions 0 and 2 are on broker 1.
func (b *testBroker) send(serial string, step Step) {
	b.sendSeeds(serial, step, Seed{Broker: 1, Next: 7}, Seed{Broker: 2, Next: 8}, Seed{Broker: 1, Next: 9})
}

func (b *testBroker) sendSeeds(serial string, step Step, seeds ...Seed) {
	command := Command{Version: TieredVersion, Serial: serial, Step: step, Seeds: seeds}
	must(b.t, b.restore.SetRestoreLock(b.t.Context(), "new", command.Encode()))
}

// runSeeder lets the broker's Seeder poll a few times, and returns its reply.
func (b *testBroker) runSeeder() Reply {
	ctx, cancel := context.WithTimeout(b.t.Context(), 10*time.Second)
	defer cancel()
	metadata := rlmm.New(b.log, rlmm.Options{BrokerID: 1}).Client
	must(b.t, metadata.Load(ctx))
	Seeder{Broker: 1, Admin: b, Metadata: metadata, Bucket: b.bucket}.Run(ctx)
	locks, err := b.restore.RestoreLocks(b.t.Context())
	must(b.t, err)
	return ParseReply(locks["new"].Replies[1])
}

func (b *testBroker) createTopic() {
	partitions := []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{1}}, {Replicas: []int32{2}}, {Replicas: []int32{1}}}
	b.topics = map[string]admin.Topic{"new": {Partitions: partitions}}
}

func (b *testBroker) adopt(folder string) {
	must(b.t, os.WriteFile(filepath.Join(b.dir, folder, "partition.metadata"), nil, 0o600))
}

// wantLogs compares the log files, each given as its folder and its base offset.
func (b *testBroker) wantLogs(want ...string) {
	b.t.Helper()
	files, err := filepath.Glob(filepath.Join(b.dir, "*", "*", "*.log"))
	must(b.t, err)
	var got []string
	for _, file := range files {
		folder, name := filepath.Split(strings.TrimPrefix(file, b.dir+"/"))
		got = append(got, folder+strings.TrimLeft(strings.TrimSuffix(name, ".log"), "0"))
	}
	if !slices.Equal(got, want) {
		b.t.Errorf("the logs are %v, want %v", got, want)
	}
}

func (b *testBroker) wantReply(want Reply) {
	b.t.Helper()
	if got := b.runSeeder(); got != want {
		b.t.Errorf("the reply is %+v, want %+v", got, want)
	}
}

var allSeeds = []string{"a/new-0/7", "a/new-2/9", "b/new-0/7", "b/new-2/9"}

func TestItsOwnSeedsAreCreatedInEveryLogDirectory(t *testing.T) {
	withBroker(t, func(_ *testing.T, b *testBroker) {
		b.send("1", Create)
		b.wantReply(Reply{Serial: "1"})
		b.wantLogs(allSeeds...)

		// The topic would make the command fail, if that were carried out again.
		b.createTopic()
		b.wantReply(Reply{Serial: "1"})
	})
}

func TestSeedsAreRemovedOnlyOnceTheBrokerHasChosen(t *testing.T) {
	withBroker(t, func(_ *testing.T, b *testBroker) {
		b.send("1", Create)
		b.wantReply(Reply{Serial: "1"})
		b.createTopic()
		b.send("2", Remove)
		b.wantReply(Reply{Serial: "2", Error: "the broker has not opened new-0 yet"})
		b.wantLogs(allSeeds...)

		b.adopt("a/new-0")
		b.adopt("b/new-2")
		b.wantReply(Reply{Serial: "2"})
		b.wantLogs("a/new-0/7", "b/new-2/9")
	})
}

func TestACancelWithNoTopicRemovesAllSeeds(t *testing.T) {
	withBroker(t, func(_ *testing.T, b *testBroker) {
		b.send("1", Create)
		b.wantReply(Reply{Serial: "1"})
		b.send("2", Cancel)
		b.wantReply(Reply{Serial: "2"})
		b.wantLogs()
	})
}

func TestATopicThatExistsIsRefusedOnce(t *testing.T) {
	withBroker(t, func(t *testing.T, b *testBroker) {
		b.createTopic()
		b.send("1", Create)
		before := len(b.log.Records())
		b.wantReply(Reply{Serial: "1", Error: "the topic new exists"})
		b.wantLogs()
		if written := len(b.log.Records()) - before; written != 1 {
			t.Errorf("it has written %d records, want 1", written)
		}
	})
}

func TestACommandForOtherBrokersGetsNoReply(t *testing.T) {
	withBroker(t, func(_ *testing.T, b *testBroker) {
		b.sendSeeds("1", Create, Seed{Broker: 2, Next: 8})
		b.wantReply(Reply{})
		b.wantLogs()
	})
}
