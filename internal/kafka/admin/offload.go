package admin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tierd/tierd/segment"
)

// CopyDisableKey is the topic setting that stops copies to the bucket.
const CopyDisableKey = "remote.log.copy.disable"

// Offloaded reports whether a topic is tiered in offload mode, which it asks for by setting local.retention.* itself.
// The error says why a topic that asks cannot be tiered.
func (s Settings) Offloaded() (bool, error) {
	own := s.Own()
	switch {
	case own["local.retention.ms"] == "" && own["local.retention.bytes"] == "":
		return false, nil
	case own[CopyDisableKey] == "true":
		return false, nil
	case strings.HasPrefix(s.Name, "__"):
		return false, errors.New("it is an internal topic, which the broker itself must read from its own disk; remove local.retention.* from it")
	case s.Compacted():
		return false, errors.New("it is compacted, and the cleaner rewrites its segments; remove local.retention.* or compact from it")
	}
	return true, nil
}

// The rest of this file tells an operator of changes that were made on a broker's direct listener, past the gateway.

// ErrCompacted is for an offloaded partition whose topic has become compacted past the gateway.
var ErrCompacted = errors.New("its topic is compacted now, so its records in the bucket are not served, as deleted keys would come back; " +
	"set cleanup.policy=delete to serve them as they were stored, or set compact,delete and delete them through the gateway")

// DroppedPastGateway returns the warning for an offloaded partition whose log start something other than tierd has moved to offset.
func DroppedPastGateway(p segment.Partition, offset int64) string {
	return fmt.Sprintf("%s: the broker has dropped its records before offset %d, and not for tierd. Those in the bucket are still served. "+
		"It may have been a fault, or the broker's own retention. Only if it was a DeleteRecords on the direct listener, "+
		"repeat it through the gateway: kafka-delete-records.sh --bootstrap-server GATEWAY "+
		`--offset-json-file FILE, with {"version":1,"partitions":[{"topic":%q,"partition":%d,"offset":%[2]d}]} in FILE.`,
		p, offset, p.Topic, p.Index)
}
