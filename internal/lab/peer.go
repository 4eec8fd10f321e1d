package lab

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
)

// KafkasMetadataManager puts Kafka's own in the place of tierd's.
var KafkasMetadataManager = Settings{
	"remote.log.metadata.manager.class.name": "", "remote.log.metadata.manager.class.path": "",
	"rlmm.config.remote.log.metadata.topic.replication.factor": "1", "rlmm.config.remote.log.metadata.topic.min.isr": "1",
	"rlmm.config.remote.log.metadata.topic.num.partitions": "8",
}

// Peer returns the settings that run Aiven's plugin, in the best tuning that we know.
func Peer(classPath string) Settings {
	const aiven = "io.aiven.kafka.tieredstorage."
	return Plugin(classPath).With(KafkasMetadataManager, Settings{
		"remote.log.storage.manager.class.name": aiven + "RemoteStorageManager",

		"rsm.config.storage.backend.class": aiven + "storage.s3.S3Storage", "rsm.config.storage.s3.region": "us-east-1",
		"rsm.config.chunk.size": "4194304", "rsm.config.fetch.chunk.cache.class": aiven + "fetch.cache.DiskChunkCache",
		"rsm.config.fetch.chunk.cache.size": "4294967296", "rsm.config.fetch.chunk.cache.prefetch.max.size": "33554432",
		"rsm.config.fetch.chunk.cache.thread.pool.size": "16",
	})
}

// Compression turns that on, in either plugin.
var Compression = Settings{"rsm.config.compression.enabled": "true"}

// Encryption writes a new key pair to dir, and returns the settings that encrypt with it, in either plugin.
func Encryption(dir, id string) (Settings, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	settings := Settings{"rsm.config.encryption.enabled": "true", "rsm.config.encryption.key.pair.id": id, "rsm.config.encryption.key.pairs": id}
	write := func(half, kind string) func([]byte, error) error {
		path := filepath.Join(dir, id+"-"+half+".pem")
		settings["rsm.config.encryption.key.pairs."+id+"."+half+".key.file"] = path
		return func(der []byte, err error) error {
			return errors.Join(err, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		}
	}
	return settings, errors.Join(write("private", "PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key)), write("public", "PUBLIC KEY")(x509.MarshalPKIXPublicKey(key.Public())))
}
