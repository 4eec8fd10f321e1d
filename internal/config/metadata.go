package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/rlmm"
)

const (
	topicKeys  = "remote.log.metadata.topic."
	clientKeys = "remote.log.metadata.common.client."
)

// Metadata is what the rlmm.config keys say.
type Metadata struct {
	BrokerID  int32
	ClusterID string
	Topic     rlmm.TopicOptions
	// Client says where the brokers are, and how to prove who we are.
	Client []kgo.Opt
}

// ParseMetadata reads the settings that a broker passes to its metadata manager.
func ParseMetadata(values map[string]string) (m Metadata, warnings []string, err error) {
	k := newKeys(MetadataPrefix, values)
	m = k.metadata()
	warnings, err = k.finish()
	return m, warnings, err
}

func (k *keys) metadata() (m Metadata) {
	m.BrokerID, m.ClusterID = k.brokerID(), k.fromBroker("cluster.id")
	k.fromBroker("log.dir")
	m.Topic = rlmm.TopicOptions{
		Partitions:        int32(k.number(topicKeys+"num.partitions", 0, 1, 1000)),
		ReplicationFactor: int16(k.number(topicKeys+"replication.factor", 0, 1, math.MaxInt16)),
	}
	most := int64(m.Topic.ReplicationFactor)
	if most == 0 {
		most = math.MaxInt16
	}
	m.Topic.MinISR = int16(k.number(topicKeys+"min.isr", 0, 1, most))

	servers := strings.FieldsFunc(k.text(clientKeys+"bootstrap.servers"), func(r rune) bool { return r == ',' || r == ' ' })
	if len(servers) == 0 && k.err == nil {
		k.err = errors.New("remote.log.metadata.manager.listener.name is missing; set it to the listener that tierd should use, such as the inter-broker one")
	}
	for i, server := range servers {
		if _, address, ok := strings.Cut(server, "://"); ok {
			server = address
		}
		// For a listener on all interfaces the broker passes no host, as "null".
		if port, ok := strings.CutPrefix(strings.TrimPrefix(server, "null"), ":"); ok && !strings.Contains(port, ":") {
			server = "localhost:" + port
		}
		servers[i] = server
	}
	id := k.text(clientKeys + "client.id")
	if id == "" {
		id = "tierd"
	}
	m.Client = append(k.security(), kgo.SeedBrokers(servers...), kgo.ClientID(id),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RequestRetries(2)) // our callers retry, and must not wait long
	if err := kgo.ValidateOpts(m.Client...); err != nil {
		k.bad(clientKeys+"bootstrap.servers", "write it as host:port,host:port")
	}

	k.dead("the topic is compacted, and keeps what is live for ever", topicKeys+"retention.ms")
	k.dead("tierd has one client, set up by "+k.prefix+clientKeys+"*",
		"remote.log.metadata.producer.", "remote.log.metadata.consumer.", "remote.log.metadata.admin.")
	k.dead("it is for Kafka's own metadata manager", "remote.log.metadata.consume.wait.ms", "remote.log.metadata.initialization.")
	return m
}
