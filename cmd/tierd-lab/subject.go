package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/segment"
)

const benchPrefix = "bench-"

// A subject is one broker, with one way of tiering or with none.
type subject struct {
	name    string
	options lab.ClusterOptions
	tiers   bool

	cluster *lab.Cluster
	broker  *lab.Broker
	client  *kgo.Client
	store   shaper
	topics  int
	results map[string][]float64 // by row
}

func (s *subject) record(row string, value float64) { s.results[row] = append(s.results[row], value) }

// cpu returns the seconds that the broker and its daemon have used. It needs Linux.
func (s *subject) cpu() (seconds float64) {
	daemon, _ := s.broker.Daemon() // another plugin has none
	for _, pid := range []int{s.broker.PID(), daemon} {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if fields := strings.Fields(string(stat)); len(fields) > 14 {
			user, _ := strconv.ParseFloat(fields[13], 64)
			system, _ := strconv.ParseFloat(fields[14], 64)
			seconds += (user + system) / 100
		}
	}
	return seconds
}

// peakMemory returns the most MiB that the daemon has had resident.
func (s *subject) peakMemory() (float64, bool) {
	daemon, _ := s.broker.Daemon()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err := fmt.Sscan(rest, &kib)
	return kib / 1024, err == nil
}

// A topic is one partition. Its closed segments hold size bytes, and the offsets before end.
type topic struct {
	name      string
	id        kadm.TopicID
	bases     []int64
	end, size int64
}

// fill writes a backlog of closed segments, which are not yet tiered.
func (s *subject) fill(ctx context.Context, segments, segmentBytes int64) (t topic, err error) {
	s.topics++
	t.name = fmt.Sprint(benchPrefix, s.topics)
	if t.id, err = lab.CreateTopic(ctx, s.client, t.name, 1, s.cluster.Tiered().With(lab.Untiered, lab.Settings{"segment.bytes": fmt.Sprint(segmentBytes)})); err != nil {
		return t, err
	}
	if err := lab.Produce(ctx, s.client, t.name, 0, segments*segmentBytes/lab.RecordSize, nil); err != nil {
		return t, err
	}
	files := s.broker.LocalSegments(t.name, 0)
	for i, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return t, err
		}
		if t.end, _ = strconv.ParseInt(strings.TrimSuffix(info.Name(), ".log"), 10, 64); i < len(files)-1 {
			t.bases, t.size = append(t.bases, t.end), t.size+info.Size()
		}
	}
	return t, nil
}

// tier returns how long the upload took from its first request, and its CPU seconds.
func (s *subject) tier(ctx context.Context, t topic) (took time.Duration, cpu float64, err error) {
	if !s.tiers {
		return 0, 0, nil
	}
	s.store.firstWrite.Store(nil)
	goal, before := s.store.manifests.Load()+int64(len(t.bases)), s.cpu()
	if err := lab.Alter(ctx, s.client, t.name, lab.Settings{"local.retention.bytes": "1", "remote.storage.enable": s.cluster.Tiered()["remote.storage.enable"]}); err != nil {
		return 0, 0, err
	}
	for s.store.manifests.Load() < goal {
		if time.Sleep(5 * time.Millisecond); ctx.Err() != nil {
			return 0, 0, fmt.Errorf("the upload did not end: %w", ctx.Err())
		}
	}
	took, cpu = time.Since(*s.store.firstWrite.Load()), s.cpu()-before
	return took, cpu, lab.Poll(ctx, time.Minute, func(context.Context) error {
		if len(s.broker.LocalSegments(t.name, 0)) > 1 {
			return errors.New("the local segments stay")
		}
		return nil
	})
}

// fetch asks for 1 MiB, as a consumer does by default, until it gets records. It returns the next offset.
func (s *subject) fetch(ctx context.Context, t topic, offset int64) (int64, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.MaxWaitMillis, req.MinBytes = 50<<20, 500, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	for next := offset; ; {
		resp, err := req.RequestWith(ctx, s.client.SeedBrokers()[0])
		if err != nil {
			return 0, err
		}
		answer := resp.Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil && !kerr.IsRetriable(err) {
			return 0, fmt.Errorf("fetch %s at offset %d: %w", t.name, offset, err)
		}
		for data := answer.RecordBatches; ; {
			b, err := segment.ParseBatch(data)
			if err != nil || b.Size > int64(len(data)) { // the broker cuts the last
				break
			}
			next, data = b.LastOffset+1, data[b.Size:]
		}
		if next > offset {
			return next, nil
		}
	}
}

// scan reads the closed segments in order, and returns the MB per second.
func (s *subject) scan(ctx context.Context, t topic) (speed float64, err error) {
	began := time.Now()
	for offset := int64(0); offset < t.end && err == nil; {
		offset, err = s.fetch(ctx, t, offset)
	}
	return float64(t.size) / 1e6 / time.Since(began).Seconds(), err
}

// settle waits for downloads that outlive their read.
func (s *subject) settle() {
	for quiet := 0; quiet < 5; time.Sleep(20 * time.Millisecond) {
		if quiet++; s.store.busy.Load() > 0 {
			quiet = 0
		}
	}
}

func (s *subject) drop(ctx context.Context, t topic) error {
	_, err := kadm.NewClient(s.client).DeleteTopic(ctx, t.name)
	s.client.PurgeTopicsFromClient(t.name)
	time.Sleep(time.Second) // the deletes should not run beside the next measurement
	return err
}
