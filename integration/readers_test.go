package integration

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// A reading is what a client is to read of one partition.
type reading struct {
	address, topic string
	partition      int32
	// from is an offset, or earliest. A client that does not tell its position stops at the record last, and the others at the end.
	from, last int64
}

// A seen is a record that a client has delivered.
type seen struct {
	offset int64
	size   int
}

// A reader is a client with its default settings.
type reader func(context.Context, reading) ([]seen, error)

// goReaders tell no position.
var goReaders = map[string]reader{"franz-go": readWithFranz, "sarama": readWithSarama, "kafka-go": readWithKafkaGo}

// programReaders read until their position is the end.
func programReaders(t *testing.T) map[string]reader {
	classes := t.TempDir()
	mustRun(t, "javac", "-proc:none", "-cp", kafkaJars(t), "-d", classes, "testdata/java/ReadToEnd.java")
	all := map[string]reader{"Java": readWithProgram("java", lab.Java(kafkaJars(t)+":"+classes, "ReadToEnd")...)}
	if python, err := lab.PythonClients(t.Context()); err != nil {
		t.Run("python", func(t *testing.T) { unavailable(t, err) })
	} else {
		for _, client := range []string{"kafka-python", "aiokafka"} {
			all[client] = readWithProgram(python, "testdata/python/read_to_end.py", client)
		}
	}
	if installed(t, "kcat") {
		all["librdkafka"] = func(ctx context.Context, r reading) ([]seen, error) {
			from := fmt.Sprint(r.from)
			if r.from == earliest {
				from = "beginning"
			}
			return parseSeen(exec.CommandContext(ctx, "kcat", "-C", "-b", r.address, "-t", r.topic, "-p", fmt.Sprint(r.partition), "-o", from, "-e", "-q", "-f", `%o %S\n`))
		}
	}
	return all
}

func readWithProgram(name string, args ...string) reader {
	return func(ctx context.Context, r reading) ([]seen, error) {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Args = append(cmd.Args, r.address, r.topic, fmt.Sprint(r.partition), fmt.Sprint(r.from))
		return parseSeen(cmd)
	}
}

func parseSeen(cmd *exec.Cmd) (all []seen, err error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	for line := range strings.Lines(string(out)) {
		var s seen
		if _, err := fmt.Sscan(line, &s.offset, &s.size); err != nil {
			return all, fmt.Errorf("it printed %q", line)
		}
		all = append(all, seen{s.offset, max(s.size, 0)})
	}
	if err != nil {
		return all, fmt.Errorf("%w: %.2000s", err, stderr.String())
	}
	return all, nil
}

// readUpTo calls next until it has returned the record last, or one that is out of order.
func readUpTo(last int64, next func() (seen, error)) (all []seen, err error) {
	for len(all) == 0 || all[len(all)-1].offset < last {
		s, err := next()
		if err != nil {
			return all, err
		}
		if len(all) > 0 && s.offset <= all[len(all)-1].offset {
			return all, fmt.Errorf("offset %d comes after %d", s.offset, all[len(all)-1].offset)
		}
		all = append(all, s)
	}
	return all, nil
}

func readWithFranz(ctx context.Context, r reading) ([]seen, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.address), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: {r.partition: kgo.NewOffset().At(r.from)}}))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return readUpTo(r.last, func() (seen, error) {
		for {
			fetches := client.PollRecords(ctx, 1)
			for record := range fetches.RecordsAll() {
				return seen{record.Offset, len(record.Value)}, nil
			}
			if err := fetches.Err(); err != nil {
				return seen{}, err
			}
		}
	})
}

func readWithSarama(ctx context.Context, r reading) ([]seen, error) {
	client, err := sarama.NewConsumer([]string{r.address}, nil)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	partition, err := client.ConsumePartition(r.topic, r.partition, r.from)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	return readUpTo(r.last, func() (seen, error) {
		select {
		case message, ok := <-partition.Messages():
			if !ok {
				return seen{}, sarama.ErrOffsetOutOfRange
			}
			return seen{message.Offset, len(message.Value)}, nil
		case <-ctx.Done():
			return seen{}, ctx.Err()
		}
	})
}

func readWithKafkaGo(ctx context.Context, r reading) ([]seen, error) {
	client := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{r.address}, Topic: r.topic, Partition: int(r.partition)})
	defer func() { go client.Close() }() // It waits for its fetch, which may take 10 s.
	if err := client.SetOffset(r.from); err != nil {
		return nil, err
	}
	return readUpTo(r.last, func() (seen, error) {
		message, err := client.ReadMessage(ctx)
		return seen{message.Offset, len(message.Value)}, err
	})
}
