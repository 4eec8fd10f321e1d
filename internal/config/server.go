package config

import (
	"cmp"
	"strings"
)

// The plugin's two classes.
const (
	StorageClass  = "tierd.kafka.StorageManager"
	MetadataClass = "tierd.kafka.MetadataManager"
)

// A Server is what a server.properties says to the commands. One that needs
// only the bucket works with a file that has only the rsm.config keys.
type Server struct {
	File     map[string]string
	Offload  bool // it has a gateway, and tiered storage off
	Warnings []string

	Storage      Storage
	StorageError error

	Metadata      Metadata
	MetadataError error
}

// Get returns a setting of the broker's.
func (s Server) Get(key string) string { return strings.TrimSpace(s.File[key]) }

// LogDirs are the broker's.
func (s Server) LogDirs() []string {
	return splitList(cmp.Or(s.Get("log.dirs"), s.Get("log.dir"), "/tmp/kafka-logs"))
}

// KafkasManager reports whether the broker keeps segment metadata without tierd.
func (s Server) KafkasManager() bool {
	return !s.Offload && s.Get("remote.log.metadata.manager.class.name") != MetadataClass
}

// ParseServer reads the keys of the two halves, as a broker would pass them to a plugin.
func ParseServer(file map[string]string) Server {
	s, broker := Server{File: file}, newKeys("", file)
	s.Offload = !broker.flag("remote.log.storage.system.enable", false) && s.Get(StoragePrefix+"gateway.listen") != ""
	var direct listener
	if s.Get("listeners") != "" || s.Get(MetadataPrefix+clientKeys+"bootstrap.servers") == "" { // else it is not a broker's own file
		direct = broker.directListener()
	}
	storage, metadata := halves(file, cmp.Or(broker.nodeID(), "-1"), direct)
	s.Storage, s.Metadata = storage.storage(), metadata.metadata()
	storage.under("gateway.") // ParseOffload checks these
	s.Warnings, s.StorageError = storage.finish()
	more, err := metadata.finish()
	s.Warnings, s.MetadataError = append(s.Warnings, more...), cmp.Or(broker.err, err)
	return s
}

func (k *keys) nodeID() string { return cmp.Or(k.text("node.id"), k.text("broker.id")) }

func halves(file map[string]string, id string, direct listener) (storage, metadata *keys) {
	return newKeys(StoragePrefix, cut(file, StoragePrefix, map[string]string{"broker.id": id})),
		newKeys(MetadataPrefix, cut(file, MetadataPrefix, map[string]string{
			"broker.id": id, clientKeys + "bootstrap.servers": direct.address, clientKeys + "security.protocol": direct.protocol,
		}))
}
