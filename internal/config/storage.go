package config

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

// Aiven's class names, which are accepted as values.
const (
	diskCacheClass   = "io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache"
	memoryCacheClass = "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache"
)

const (
	defaultReadAhead       = 64 << 20
	defaultIndexMemory     = 32 << 20
	defaultDiskCacheSize   = 4 << 30
	defaultMemoryCacheSize = 128 << 20
	defaultReadTimeoutMs   = 10_000

	minBytesPerSecond = 1 << 20
	maxDownloads      = 1024
	// maxPrefix leaves room for the longest topic name in S3's 1,024 bytes.
	maxPrefix = 640
)

// Storage is what the rsm.config keys say.
type Storage struct {
	BrokerID    int32
	Store       Store
	Bucket      rsm.Options
	Cache       chunkcache.Options
	Fetch       fetch.Options
	ReadTimeout time.Duration
	DeleteGrace time.Duration
	// UnexplainedGrace is negative if there is none.
	UnexplainedGrace time.Duration
	Backup           Backup
	// MetricsListen is empty if the metrics are off.
	MetricsListen string
}

// ParseStorage reads the settings that a broker passes to its storage manager.
func ParseStorage(values map[string]string) (s Storage, warnings []string, err error) {
	k := newKeys(StoragePrefix, values)
	s = k.storage()
	k.warnNoEffect("only `tierd offload` has a gateway", "gateway.")
	warnings, err = k.finish()
	return s, warnings, err
}

func (k *keys) storage() (s Storage) {
	s.BrokerID = k.brokerID()
	s.Bucket = k.bucket()
	s.Store = k.store()
	s.Bucket.Location = s.Store.location()
	s.Bucket.PartSize = s.Store.partSize()
	s.Cache = k.cache(s.BrokerID)
	s.Fetch = fetch.Options{
		ReadAhead:   k.number("fetch.chunk.cache.prefetch.max.size", defaultReadAhead, 0, math.MaxInt32),
		IndexMemory: k.limit("fetch.indexes.cache.size", defaultIndexMemory, 0),
	}
	s.ReadTimeout = milliseconds(k.number("fetch.chunk.cache.get.timeout.ms", defaultReadTimeoutMs, 1, unbounded))
	s.Backup = k.backup()
	s.DeleteGrace = milliseconds(k.number("delete.grace.ms", s.Backup.defaultGraceMs(), 0, unbounded))
	s.UnexplainedGrace = milliseconds(k.number("delete.unexplained.grace.ms", rlmm.DefaultUnexplainedGrace.Milliseconds(), 0, unbounded))
	if s.UnexplainedGrace == 0 {
		s.UnexplainedGrace = -1 // Package rlmm would take 0 for its default.
	}
	s.MetricsListen = k.text("metrics.listen")
	if s.MetricsListen != "" && portOf(s.MetricsListen) == "" {
		k.badValue("metrics.listen", "write it as host:port")
	}
	k.warnOfAivensKeys()
	return s
}

func (k *keys) bucket() rsm.Options {
	const formatKey = "segment.format"
	if strings.EqualFold(k.text(formatKey), "iceberg") {
		k.badValue(formatKey, "tierd does not write or read Iceberg tables; keep Aiven's plugin for them")
	}
	k.oneOf(formatKey, "kafka", "kafka")
	o := rsm.Options{
		Prefix:     k.place("key.prefix"),
		MaskPrefix: k.flag("key.prefix.mask", false),
		ChunkSize:  k.number("chunk.size", 0, rsm.MinChunkSize, rsm.MaxChunkSize),
		UploadRate: k.number("upload.rate.limit.bytes.per.second", 0, minBytesPerSecond, unbounded),
	}
	if len(o.Prefix) > maxPrefix {
		k.fail("key.prefix", "has %d bytes; use at most %d, so that every key fits S3's limit", len(o.Prefix), maxPrefix)
	}
	o.Compression = k.compression()
	o.KeyPair, o.KeyPairs = k.keyRing()
	o.Custom = k.customFields()
	return o
}

func (k *keys) compression() rsm.Compression {
	const heuristicKey = "compression.heuristic.enabled"
	enabled := k.flag("compression.enabled", false)
	heuristic := k.flag(heuristicKey, false)
	switch {
	case enabled && heuristic:
		return rsm.CompressPlain
	case enabled:
		return rsm.CompressAll
	case heuristic:
		k.badValue(heuristicKey, "it needs "+k.prefix+"compression.enabled=true")
	}
	return rsm.CompressNone
}

func (k *keys) customFields() (fields rsm.CustomFields) {
	const key = "custom.metadata.fields.include"
	byName := map[string]rsm.CustomFields{"REMOTE_SIZE": rsm.RemoteSize, "OBJECT_PREFIX": rsm.ObjectPrefix, "OBJECT_KEY": rsm.ObjectKey}
	for _, name := range splitList(strings.ToUpper(k.text(key))) {
		field, ok := byName[name]
		if !ok {
			k.badValue(key, "list any of REMOTE_SIZE, OBJECT_PREFIX and OBJECT_KEY")
		}
		fields |= field
	}
	return fields
}

func (k *keys) cache(broker int32) chunkcache.Options {
	const pathKey = "fetch.chunk.cache.path"
	o := chunkcache.Options{
		Dir:       k.text(pathKey),
		Downloads: int(k.number("fetch.chunk.cache.thread.pool.size", 0, 0, maxDownloads)),
		Rate:      k.number("download.rate.limit.bytes.per.second", 0, minBytesPerSecond, unbounded),
	}
	idleMs := k.limit("fetch.chunk.cache.retention.ms", unbounded, 1)
	if idleMs != unbounded {
		o.MaxIdle = milliseconds(idleMs)
	}
	defaultSize := int64(defaultDiskCacheSize)
	class := k.oneOf("fetch.chunk.cache.class", diskCacheClass, diskCacheClass, memoryCacheClass)
	if class == memoryCacheClass {
		o.Dir = ""
		defaultSize = defaultMemoryCacheSize
	} else if o.Dir == "" {
		home, err := os.UserCacheDir()
		if err != nil {
			k.fail(pathKey, "is missing, and this user has no home folder; set it to a folder for tierd's cache")
		}
		o.Dir = filepath.Join(home, "tierd", fmt.Sprintf("broker-%d", broker))
	}
	o.Limit = k.limit("fetch.chunk.cache.size", defaultSize, 2*chunkcache.ChunkSize)
	return o
}

// warnOfAivensKeys explains the keys that a set-up for Aiven's plugin may bring along, and that do nothing here.
func (k *keys) warnOfAivensKeys() {
	k.warnNoEffect("Aiven's plugin ignores it too, so existing objects are at the bucket's root; the real key is "+k.prefix+"key.prefix",
		"storage.key.prefix")
	k.warnNoEffect("it is the old name of "+k.prefix+"fetch.chunk.cache.*", "chunk.cache.")
	k.warnNoEffect("manifests and indexes share one cache, sized by "+k.prefix+"fetch.indexes.cache.size",
		"segment.manifest.cache.", "fetch.manifest.cache.", "fetch.indexes.cache.")
	k.warnNoEffect("the AWS SDK's credential chain is used whenever there are no static keys", "storage.s3.credentials.default")
	k.warnNoEffect("tierd has no JMX metrics; see "+k.prefix+"metrics.listen",
		"metrics.num.samples", "metrics.sample.window.ms", "metrics.recording.level")
	k.warnNoEffect("it is for Aiven's Google and Azure backends; S3 requests follow HTTPS_PROXY", "storage.proxy.")
}
