package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// A consumer reads n records of a topic, and returns their offsets by partition.
// In a group it resumes where that stopped, and commits. Either way its default is the earliest.
type consumer func(topic, group string, n int) map[int32][]int64

// consumers has one for each client. Java's gets replies so small that an incremental fetch omits partitions that have more records.
func (r *rig) consumers(t *testing.T, javaOptions ...string) map[string]consumer {
	parse := func(topic, out string) map[int32][]int64 {
		offsets := map[int32][]int64{}
		for line := range strings.Lines(out) {
			var partition int32
			var offset int64
			var value string
			_, err := fmt.Sscanf(strings.ReplaceAll(line, "\t", " "), "Partition:%d Offset:%d %s", &partition, &offset, &value)
			if err != nil || value != string(lab.Value(topic, offset)) {
				t.Fatalf("an unexpected record: %.80q", line)
			}
			offsets[partition] = append(offsets[partition], offset)
		}
		return offsets
	}
	all := map[string]consumer{
		"Java": func(topic, group string, n int) map[int32][]int64 {
			args := []string{"org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", r.broker.Addr, "--topic", topic, "--from-beginning",
				"--max-messages", fmt.Sprint(n), "--formatter-property", "print.partition=true", "--formatter-property", "print.offset=true",
				"--command-property", "fetch.max.bytes=200000"}
			if group != "" {
				args = append(args, "--group", group)
			}
			return parse(topic, mustRun(t, "java", lab.Java(kafkaJars(t), slices.Concat(javaOptions, args)...)...))
		},
		"librdkafka": func(topic, group string, n int) map[int32][]int64 {
			args := []string{"-b", r.broker.Addr, "-q", "-c", fmt.Sprint(n), "-f", `Partition:%p Offset:%o %s\n`, "-X", "auto.offset.reset=earliest", "-X", "check.crcs=true"}
			if group != "" {
				return parse(topic, mustRun(t, "kcat", append(args, "-G", group, topic)...))
			}
			return parse(topic, mustRun(t, "kcat", append(args, "-C", "-t", topic)...))
		},
		"franz-go": func(topic, group string, n int) map[int32][]int64 {
			opts := []kgo.Opt{kgo.ConsumeTopics(topic)}
			if group != "" {
				opts = append(opts, kgo.ConsumerGroup(group))
			}
			client, err := r.Client(opts...)
			check(t, err)
			defer client.Close()
			var out strings.Builder
			for ctx := bounded(t); n > 0; check(t, ctx.Err()) {
				for record := range client.PollRecords(ctx, n).RecordsAll() {
					fmt.Fprintf(&out, "Partition:%d Offset:%d %s\n", record.Partition, record.Offset, record.Value)
					n--
				}
			}
			if group != "" {
				check(t, client.CommitUncommittedOffsets(bounded(t)))
			}
			return parse(topic, out.String())
		},
	}
	if !installed(t, "kcat") {
		delete(all, "librdkafka")
	}
	return all
}

// logFetchSessions returns the option by which a Java client adds to a file what becomes of its fetch sessions.
func logFetchSessions(t *testing.T) (option, file string) {
	file = filepath.Join(t.TempDir(), "sessions.log")
	settings := filepath.Join(t.TempDir(), "log4j2.properties")
	check(t, os.WriteFile(settings, []byte(`
appender.file.type=File
appender.file.name=file
appender.file.fileName=`+file+`
rootLogger.level=OFF
rootLogger.appenderRef.file.ref=file
logger.sessions.name=org.apache.kafka.clients.FetchSessionHandler
logger.sessions.level=DEBUG
`), 0o600))
	return "-Dlog4j2.configurationFile=" + settings, file
}

// Partitions 0 and 1 are mostly in the bucket. Partition 2 is live, and all are written and trimmed meanwhile.
func (r *rig) groupsAcrossTheTrimPoint(t *testing.T) {
	const topic = "grouped"
	r.create(t, topic)
	_, err := r.admin.CreatePartitions(bounded(t), 2, topic)
	check(t, err)
	producer, err := r.Client(kgo.UnknownTopicRetries(-1))
	check(t, err)
	defer producer.Close()
	var ends [3]int64
	write := func(ctx context.Context, counts ...int64) error {
		var records []*kgo.Record
		for partition, n := range counts {
			for ; n > 0; n, ends[partition] = n-1, ends[partition]+1 {
				records = append(records, &kgo.Record{Topic: topic, Partition: int32(partition), Value: lab.Value(topic, ends[partition])})
			}
		}
		return producer.ProduceSync(ctx, records...).FirstErr()
	}
	eventually(t, func(ctx context.Context) error {
		if partitions, err := r.describe(ctx, topic); len(partitions) < 3 {
			return fmt.Errorf("the partitions are not there yet: %w", err)
		}
		return nil
	})
	check(t, write(bounded(t), 5_000, 5_000, 100))
	r.awaitTiered(t, topic)

	stop := make(chan struct{})
	var writing sync.WaitGroup
	halt := sync.OnceFunc(func() { close(stop); writing.Wait() })
	defer halt()
	writing.Go(func() {
		for ctx := bounded(t); ctx.Err() == nil; {
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Millisecond):
				if err := write(ctx, 20, 5, 5); err != nil {
					t.Error(err)
				}
			}
		}
	})
	read := map[string]map[int32][]int64{}
	logOption, sessionLog := logFetchSessions(t)
	consumers := r.consumers(t, logOption)
	resume := func(count func(name string) int) {
		for name, consume := range consumers {
			if read[name] == nil {
				read[name] = map[int32][]int64{}
			}
			for partition, offsets := range consume(topic, "group-"+name, count(name)) {
				read[name][partition] = append(read[name][partition], offsets...)
			}
		}
	}
	resume(func(string) int { return 3_000 })
	r.broker.Sidecar.Stop()
	r.startSidecar(t)
	resume(func(string) int { return 7_500 })
	halt()
	resume(func(string) int { return int(ends[0]+ends[1]+ends[2]) - 10_500 })

	if start := r.localStart(t, topic); start <= 5_000 {
		t.Errorf("the broker starts at %d: it was not trimmed meanwhile", start)
	}
	log := readText(t, sessionLog)
	continued := strings.Count(log, "sent an incremental fetch response with")
	if continued < 10 || strings.Contains(log, "unable to process") || strings.Contains(log, "invalid") {
		t.Errorf("Java's fetch sessions went on %d times, and its log begins:\n%.3000s", continued, log)
	}
	for name, partitions := range read {
		for partition, end := range ends {
			if got := partitions[int32(partition)]; int64(len(got)) != end || !slices.IsSorted(got) || len(slices.Compact(got)) != int(end) {
				t.Errorf("%s read %d records of partition %d, want each of %d once and in order", name, len(got), partition, end)
			}
		}
	}
}
