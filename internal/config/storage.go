package config

import (
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/s3store"
)

// Aiven's class names, which are accepted as values.
const (
	s3Class          = "io.aiven.kafka.tieredstorage.storage.s3.S3Storage"
	diskCacheClass   = "io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache"
	memoryCacheClass = "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache"
)

// Storage is what the rsm.config keys say.
type Storage struct {
	BrokerID    int32
	S3          s3store.Options
	Bucket      rsm.Options
	Cache       chunkcache.Options
	Fetch       fetch.Options
	ReadTimeout time.Duration
	DeleteGrace time.Duration
}

// ParseStorage reads the settings that a broker passes to its storage manager.
func ParseStorage(values map[string]string) (s Storage, warnings []string, err error) {
	k := newKeys(StoragePrefix, values)
	s = k.storage()
	k.dead("only `tierd offload` has a gateway", "gateway.")
	warnings, err = k.finish()
	return s, warnings, err
}

func (k *keys) storage() (s Storage) {
	s.BrokerID = k.brokerID()
	k.refuseUnsupported()
	s.S3 = k.s3()
	s.Bucket = rsm.Options{
		Prefix:     k.text("key.prefix"),
		ChunkSize:  k.number("chunk.size", 0, rsm.MinChunkSize, rsm.MaxChunkSize),
		PartSize:   k.number("storage.s3.multipart.upload.part.size", 0, rsm.MinPartSize, rsm.MaxPartSize),
		UploadRate: k.number("upload.rate.limit.bytes.per.second", 0, 1<<20, unbounded),
	}
	if len(s.Bucket.Prefix) > maxPrefix {
		k.bad("key.prefix", fmt.Sprintf("use at most %d bytes, so that every key fits S3's limit", maxPrefix))
	}
	s.Cache = k.cache(s.BrokerID)
	s.Fetch = fetch.Options{
		ReadAhead:   k.number("fetch.chunk.cache.prefetch.max.size", 64<<20, 0, 1<<31-1),
		IndexMemory: k.limit("fetch.indexes.cache.size", 32<<20, 0),
	}
	s.ReadTimeout = milliseconds(k.number("fetch.chunk.cache.get.timeout.ms", 10_000, 1, unbounded))
	s.DeleteGrace = milliseconds(k.number("delete.grace.ms", 0, 0, unbounded))
	k.warnOfDeadKeys()
	return s
}

// maxPrefix leaves room for the longest topic name in S3's 1,024 bytes.
const maxPrefix = 640

// refuseUnsupported stops at keys that would be unsafe to ignore.
func (k *keys) refuseUnsupported() {
	k.oneOf("storage.backend.class", s3Class, s3Class)
	k.oneOf("segment.format", "kafka", "kafka")
	for _, key := range []string{"compression.enabled", "encryption.enabled", "key.prefix.mask"} {
		if k.flag(key, false) {
			k.fail(key, "is true, which this version of tierd cannot honour; remove it, or keep the plugin that you have")
		}
	}
	for _, key := range []string{"storage.aws.credentials.file", "storage.aws.credentials.provider.class"} {
		if k.text(key) != "" {
			k.fail(key, "is not supported by this version of tierd; remove it, and use static keys or the AWS SDK's own credential chain")
		}
	}
	if !k.flag("storage.aws.certificate.check.enabled", true) {
		k.bad("storage.aws.certificate.check.enabled", "remove it, and name the store's CA in "+k.prefix+"storage.aws.ca.bundle")
	}
}

var bucketName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,255}$|^arn:[\w:/.-]+$`)

func (k *keys) s3() s3store.Options {
	const bucket, endpoint, bundle = "storage.s3.bucket.name", "storage.s3.endpoint.url", "storage.aws.ca.bundle"
	const keyID, secret, token = "storage.aws.access.key.id", "storage.aws.secret.access.key", "storage.aws.session.token"
	o := s3store.Options{
		Bucket: k.text(bucket), Region: k.text("storage.s3.region"), Endpoint: k.text(endpoint),
		PathStyle:   k.flag("storage.s3.path.style.access.enabled", false),
		AccessKeyID: k.text(keyID), SecretAccessKey: k.text(secret), SessionToken: k.text(token),
		CABundle:    k.text(bundle),
		Silence:     milliseconds(k.number("storage.s3.api.call.attempt.timeout", 0, 1, unbounded)),
		CallTimeout: milliseconds(k.number("storage.s3.api.call.timeout", 0, 1, unbounded)),
		// The archive classes are left out: their objects cannot be read at once.
		StorageClass: k.oneOf("storage.s3.storage.class", "", "STANDARD", "STANDARD_IA", "ONEZONE_IA",
			"INTELLIGENT_TIERING", "GLACIER_IR", "REDUCED_REDUNDANCY", "EXPRESS_ONEZONE", "OUTPOSTS", "SNOW"),
	}
	switch {
	case o.Bucket == "":
		k.fail(bucket, "is missing; set it to the bucket that segments go to")
	case !bucketName.MatchString(o.Bucket):
		k.bad(bucket, "give the bare name, and put any path in "+k.prefix+"key.prefix")
	case o.AccessKeyID == "" && o.SecretAccessKey+o.SessionToken != "":
		k.fail(keyID, "is missing; set both static keys, or neither")
	case o.AccessKeyID != "" && o.SecretAccessKey == "":
		k.fail(secret, "is missing; set both static keys, or neither")
	}
	if u, err := url.Parse(o.Endpoint); o.Endpoint != "" &&
		(err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "") {
		// Not repeated: it may hold a password.
		k.fail(endpoint, "is not a plain URL; write it as https://host:port, with no credentials")
	}
	if o.CABundle != "" {
		if pem, err := os.ReadFile(o.CABundle); err != nil || !x509.NewCertPool().AppendCertsFromPEM(pem) {
			k.bad(bundle, "name a readable file of PEM certificates")
		}
	}
	return o
}

func (k *keys) cache(broker int32) chunkcache.Options {
	o := chunkcache.Options{
		Dir:       k.text("fetch.chunk.cache.path"),
		Downloads: int(k.number("fetch.chunk.cache.thread.pool.size", 0, 0, 1024)),
	}
	if idle := k.limit("fetch.chunk.cache.retention.ms", unbounded, 1); idle != unbounded {
		o.MaxIdle = milliseconds(idle)
	}
	size := int64(4 << 30)
	if k.oneOf("fetch.chunk.cache.class", diskCacheClass, diskCacheClass, memoryCacheClass) == memoryCacheClass {
		o.Dir, size = "", 128<<20
	} else if o.Dir == "" {
		home, err := os.UserCacheDir()
		if err != nil {
			k.fail("fetch.chunk.cache.path", "is missing, and this user has no home folder; set it to a folder for tierd's cache")
		}
		o.Dir = filepath.Join(home, "tierd", fmt.Sprintf("broker-%d", broker))
	}
	o.Limit = k.limit("fetch.chunk.cache.size", size, 2*chunkcache.ChunkSize)
	return o
}

func (k *keys) warnOfDeadKeys() {
	k.dead("Aiven's plugin ignores it too, so existing objects are at the bucket's root; the real key is "+k.prefix+"key.prefix", "storage.key.prefix")
	k.dead("it is the old name of "+k.prefix+"fetch.chunk.cache.*", "chunk.cache.")
	k.dead("manifests and indexes share one cache, sized by "+k.prefix+"fetch.indexes.cache.size",
		"segment.manifest.cache.", "fetch.manifest.cache.", "fetch.indexes.cache.")
	k.dead("the AWS SDK's credential chain is used whenever there are no static keys", "storage.s3.credentials.default")
	k.dead("every upload carries Content-MD5, and every read is checked", "storage.s3.legacy.md5.plugin.enabled", "storage.aws.checksum.check.enabled")
	k.dead("object names follow from the segment's id, so no custom metadata is written", "custom.metadata.fields.include")
	k.dead("tierd has no JMX metrics", "metrics.num.samples", "metrics.sample.window.ms", "metrics.recording.level")
	k.dead("compression and encryption are off", "compression.", "encryption.")
}
