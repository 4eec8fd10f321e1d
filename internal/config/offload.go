package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/tierd/tierd/rlm"
)

// Offload is what a server.properties says to `tierd offload`.
type Offload struct {
	Storage  Storage
	Metadata Metadata
	LogDirs  []string
	Interval time.Duration

	Listen, Upstream string
	TLS              *tls.Config // nil if the gateway does not end TLS
}

// ParseOffload reads the settings of a broker that has no plugin.
func ParseOffload(file map[string]string) (o Offload, warnings []string, err error) {
	broker := newKeys("", file)
	if broker.flag("remote.log.storage.system.enable", false) {
		return o, nil, rlm.ErrPluginBroker
	}
	id := broker.nodeID()
	if id == "" {
		broker.fail("node.id", "is missing; give the broker's own server.properties")
	}
	o.LogDirs = Server{File: file}.LogDirs()
	o.Interval = milliseconds(broker.number("remote.log.manager.task.interval.ms", 30_000, 1, unbounded))
	direct := broker.directListener()

	storage, metadata := halves(file, id, direct)
	o.Storage, o.Metadata = storage.storage(), metadata.metadata()
	storage.gateway(&o, broker, direct)
	warnings, storageErr := storage.finish()
	more, metadataErr := metadata.finish()
	return o, append(warnings, more...), cmp.Or(broker.err, storageErr, metadataErr)
}

func splitList(list string) (items []string) {
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// cut adds the keys of file that have prefix to values, without it.
func cut(file map[string]string, prefix string, values map[string]string) map[string]string {
	for key, value := range file {
		if key, ok := strings.CutPrefix(key, prefix); ok {
			values[key] = value
		}
	}
	return values
}

type listener struct{ name, address, protocol string }

func (k *keys) listeners(key string) (found []listener) {
	protocols := map[string]string{}
	for _, pair := range splitList(strings.ToUpper(k.text("listener.security.protocol.map"))) {
		name, protocol, _ := strings.Cut(pair, ":")
		protocols[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	for _, item := range splitList(k.text(key)) {
		name, address, _ := strings.Cut(item, "://")
		name = strings.ToUpper(name)
		found = append(found, listener{name, address, cmp.Or(protocols[name], name)})
	}
	return found
}

// directListener is the one on which tierd itself reaches the brokers.
func (k *keys) directListener() listener {
	const key = "remote.log.metadata.manager.listener.name"
	name := strings.ToUpper(cmp.Or(k.text(key), k.text("inter.broker.listener.name"), k.text("security.inter.broker.protocol"), "PLAINTEXT"))
	for _, l := range append(k.listeners("advertised.listeners"), k.listeners("listeners")...) {
		if l.name == name {
			return l
		}
	}
	if name == "PLAINTEXT" && k.text("listeners") == "" { // Kafka's default
		return listener{name, ":9092", name}
	}
	k.fail("listeners", "has none named %.40q; set %s to one that is not behind the gateway", name, key)
	return listener{}
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // no port matches nothing
	return port
}

func (k *keys) gateway(o *Offload, broker *keys, direct listener) {
	const listen, upstream, ssl = "gateway.listen", "gateway.upstream", "gateway.ssl."
	o.Listen, o.Upstream = k.text(listen), k.text(upstream)
	switch {
	case o.Listen == "":
		k.fail(listen, "is missing; set it to the host:port that the broker advertises to clients, or they could not read trimmed records")
	case portOf(o.Listen) == "":
		k.bad(listen, "write it as host:port")
	case o.Upstream == "":
		k.fail(upstream, "is missing; set it to the host:port of the broker's listener for clients")
	case portOf(o.Upstream) == "":
		k.bad(upstream, "write it as host:port")
	case o.Upstream == o.Listen:
		k.bad(upstream, "that is the gateway itself; name the broker's listener")
	}
	for _, l := range broker.listeners("listeners") {
		if portOf(l.address) != portOf(o.Upstream) {
			continue
		}
		if l.name == direct.name {
			k.bad(upstream, "tierd itself uses that listener, "+l.name+"; give the clients one of their own")
		} else if strings.HasSuffix(l.protocol, "SSL") {
			k.bad(upstream, fmt.Sprintf("that listener uses TLS, which must end at the gateway; make it plain, on loopback, and set %s%skeystore.location", k.prefix, ssl))
		}
	}

	config := k.tls(ssl)
	config.ClientCAs = config.RootCAs
	if k.oneOf(ssl+"client.auth", "none", "none", "required") == "required" {
		if config.ClientAuth = tls.RequireAndVerifyClientCert; config.ClientCAs == nil || config.Certificates == nil {
			k.fail(ssl+"client.auth", "is required, which needs a key store and a trust store; set both")
		}
	}
	if config.Certificates != nil {
		o.TLS = config
	}
}
