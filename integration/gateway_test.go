package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
)

// The gateway ends TLS, and SASL and ACLs are the broker's. The daemon itself
// uses mutual TLS, with only the ACLs that the manual lists.
func TestGatewayKeepsACLs(t *testing.T) {
	onBothKafkas(t, func(t *testing.T, store string, o lab.ClusterOptions) {
		file, r := certificates(t), layRig(t, store, o)
		b, own := r.broker, fmt.Sprint("127.0.0.1:", lab.FreePort())
		const ours = "rlmm.config." + clientKeys
		b.Settings = b.Settings.With(lab.Settings{
			"listeners": b.Settings["listeners"] + ",TIERD://" + own, "advertised.listeners": b.Settings["advertised.listeners"] + ",TIERD://" + own,
			"listener.security.protocol.map": strings.Replace(b.Settings["listener.security.protocol.map"], "CLIENT:PLAINTEXT", "CLIENT:SASL_PLAINTEXT,TIERD:SSL", 1),
			"sasl.enabled.mechanisms":        "PLAIN", "listener.name.client.plain.sasl.jaas.config": plainModule + " user_reader=pw user_looker=pw user_stranger=pw;",
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
			"ssl.keystore.location": file("key.PKCS12"), "ssl.keystore.password": storePassword,
			"ssl.truststore.location": file("trust.JKS"), "listener.name.tierd.ssl.client.auth": "required",

			"remote.log.metadata.manager.listener.name": "TIERD", "rsm.config.gateway.ssl.keystore.location": file("both.pem"),
			ours + "ssl.truststore.location": file("ca.pem"), ours + "ssl.keystore.location": file("key.PKCS12"),
			"config.providers": "env", "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
			ours + "ssl.keystore.password": storePassword, "rsm.config.storage.aws.secret.access.key": "${env:AWS_SECRET_ACCESS_KEY}",
		})
		check(t, r.Start(t.Context()))
		direct, err := r.Client(kgo.SeedBrokers(b.Direct))
		check(t, err)
		defer direct.Close()
		root := &rig{Cluster: r.Cluster, client: direct, admin: kadm.NewClient(direct)}
		for _, acl := range []*kadm.ACLBuilder{
			allow("CN=tierd").Topics(rlmm.TopicName).Operations(kadm.OpCreate, kadm.OpRead, kadm.OpWrite, kadm.OpDescribeConfigs),
			allow("CN=tierd").Topics("*").Operations(kadm.OpDescribe, kadm.OpDescribeConfigs),
			allow("CN=tierd").Topics("private").Operations(kadm.OpDelete),
			allow("CN=tierd").Clusters().Operations(kadm.OpDescribeConfigs),
			allow("reader").Topics("private").Operations(kadm.OpRead),
			allow("looker").Topics("private").Operations(kadm.OpDescribe),
		} {
			root.grant(t, acl)
		}
		root.tier(t, "private", 3_000)
		topics, err := root.admin.ListTopics(bounded(t), "private")
		check(t, err)

		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM([]byte(readText(t, file("ca.pem"))))
		as := func(user string) []kgo.Opt {
			return []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: trusted}), kgo.SASL(plain.Auth{User: user, Pass: "pw"}.AsMechanism())}
		}
		fetch := func(ctx context.Context, opts []kgo.Opt) (records []byte, err error) {
			client, err := r.Client(opts...)
			check(t, err)
			defer client.Close()
			p := kmsg.NewFetchRequestTopicPartition()
			p.PartitionMaxBytes = 1 << 20
			req := kmsg.NewPtrFetchRequest() // by hand: a client that is denied would never send it
			req.Topics = []kmsg.FetchRequestTopic{{Topic: "private", TopicID: topics["private"].ID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
			resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
			if err != nil {
				return nil, err
			}
			_, _ = kadm.NewClient(client).DeleteRecords(ctx, kadm.Offsets{"private": {0: {At: 1_000}}}) // none of them may
			return resp.Topics[0].Partitions[0].RecordBatches, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
		}
		for _, user := range []string{"looker", "stranger"} {
			if records, err := fetch(bounded(t), as(user)); len(records) > 0 || !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("%s read %d bytes: %v", user, len(records), err)
			}
		}
		if records, err := fetch(bounded(t), as("nobody")[:1]); len(records) > 0 || err == nil {
			t.Errorf("with no login: read %d bytes", len(records))
		}
		if records, err := fetch(bounded(t), as("reader")); err != nil || !strings.Contains(string(records), string(lab.Value("private", 0))) {
			t.Errorf("the reader read %d bytes: %v", len(records), err)
		}
		check(t, r.Consume(bounded(t), "private", 0, func(record *kgo.Record) (bool, error) { return record.Offset < 2_999, nil }, as("reader")...))
	})
}
