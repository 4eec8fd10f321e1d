package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

const (
	// backupClientID keeps a quota that a backup's fetches use up from holding back those of the metadata.
	backupClientID = "tierd-backup"

	// One partition may fill a fetch. The broker then puts it last in the session, so the others have their turn.
	fetchBytes = 2 << 20
	// noFetchSession is the session epoch by which a fetch asks for no session.
	noFetchSession = -1
)

// A Fetcher reads logs from their leader, as they are stored, up to the high watermark. It is for one goroutine, and must be closed.
type Fetcher interface {
	// Fetch may leave out the partitions that have nothing new.
	Fetch(ctx context.Context, from map[segment.Partition]FetchPosition) (map[segment.Partition]Fetched, error)
	Close()
}

// A FetchPosition says where a fetch begins.
type FetchPosition struct {
	Offset int64
	// LastEpoch is the leader epoch of the record before Offset, or -1 if that is unknown.
	LastEpoch int32
	// LeaderEpoch is the one in which the broker is taken to lead.
	LeaderEpoch int32
}

// Fetched is the answer for one partition.
type Fetched struct {
	// Batches may end with a part of one.
	Batches       []byte
	HighWatermark int64
	// Diverged says that an unclean election has undone the record before the position.
	Diverged bool
	Err      error
}

// A kafkaFetcher has a connection of its own, as a broker answers the requests of one connection in order.
type kafkaFetcher struct {
	client *kgo.Client
	broker int32
	wait   time.Duration

	// A fetcher that waits has a fetch session, so that idle partitions cost nothing. inSession is what the broker remembers.
	sessionID, sessionEpoch int32
	inSession               map[segment.Partition]FetchPosition
}

// NewFetcher implements [BackupClient].
func (k KafkaBackup) NewFetcher(broker int32, wait time.Duration) (Fetcher, error) {
	client, err := kgo.NewClient(append(slices.Clone(k.options), kgo.ClientID(backupClientID))...)
	if err != nil {
		return nil, err
	}
	return &kafkaFetcher{client: client, broker: broker, wait: wait}, nil
}

// Close implements [Fetcher].
func (f *kafkaFetcher) Close() { f.client.Close() }

// Fetch implements [Fetcher].
func (f *kafkaFetcher) Fetch(ctx context.Context, from map[segment.Partition]FetchPosition) (map[segment.Partition]Fetched, error) {
	resp, err := f.request(from).RequestWith(ctx, f.client.Broker(int(f.broker)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil || resp.SessionID == 0 {
		// The next fetch names all partitions. It still names the old session, which the broker then drops.
		f.sessionEpoch = 0
		f.inSession = nil
	} else {
		f.sessionID = resp.SessionID
		f.sessionEpoch = max(f.sessionEpoch+1, 1) // The epoch wraps around to 1.
		f.inSession = maps.Clone(from)
	}
	if err != nil {
		return nil, err
	}
	return fetchedIn(resp, from), nil
}

func (f *kafkaFetcher) request(from map[segment.Partition]FetchPosition) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis = int32(f.wait.Milliseconds())
	req.MinBytes = 1
	req.MaxBytes = fetchBytes
	req.SessionID = f.sessionID
	req.SessionEpoch = f.sessionEpoch
	if f.wait == 0 {
		req.SessionEpoch = noFetchSession
	}
	for p, position := range from {
		if known, ok := f.inSession[p]; ok && known == position {
			continue
		}
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition = p.Index
		asked.FetchOffset = position.Offset
		asked.LastFetchedEpoch = position.LastEpoch
		asked.CurrentLeaderEpoch = position.LeaderEpoch
		asked.PartitionMaxBytes = fetchBytes
		topic := kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: p.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}
		req.Topics = append(req.Topics, topic)
	}
	for p := range f.inSession {
		if _, stays := from[p]; !stays {
			forgotten := kmsg.FetchRequestForgottenTopic{Topic: p.Topic, TopicID: p.TopicID, Partitions: []int32{p.Index}}
			req.ForgottenTopics = append(req.ForgottenTopics, forgotten)
		}
	}
	return req
}

// fetchedIn goes by the topics' ids, which are all that a reply has since Kafka 3.1.
func fetchedIn(resp *kmsg.FetchResponse, asked map[segment.Partition]FetchPosition) map[segment.Partition]Fetched {
	if len(resp.Topics) == 0 {
		return nil
	}
	names := map[segment.UUID]string{}
	for p := range asked {
		names[p.TopicID] = p.Topic
	}
	fetched := map[segment.Partition]Fetched{}
	for _, t := range resp.Topics {
		for _, a := range t.Partitions {
			p := segment.Partition{TopicID: t.TopicID, Topic: names[t.TopicID], Index: a.Partition}
			if _, ok := asked[p]; !ok {
				continue
			}
			fetched[p] = Fetched{
				Batches: a.RecordBatches, HighWatermark: a.HighWatermark,
				Diverged: a.DivergingEpoch.EndOffset >= 0, Err: kerr.ErrorForCode(a.ErrorCode),
			}
		}
	}
	return fetched
}
