package rlmm

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/segment"
)

// A daemon is not ready once it meets a kind that it does not know. So a kind
// that a reader may do without travels inside a reply to a hold, whose name no
// topic can have. Every version reads that, and one that does not know the
// kind inside ignores it. A cluster can then mix versions, and go back.
const envelopePrefix = "/"

func enclose(inner Record, eventTime int64) Record {
	name := segment.Partition{Topic: envelopePrefix + string(inner.Key)}
	return event{
		kind: replyKind, tombstone: inner.Value == nil,
		meta: segment.Metadata{ID: segment.ID{Partition: name}, EventTime: eventTime, Custom: inner.Value},
	}.record()
}

// enclosed returns the record inside e, if e is an envelope.
func (e event) enclosed() (inner Record, ok bool) {
	key, ok := strings.CutPrefix(e.meta.ID.Partition.Topic, envelopePrefix)
	return Record{Key: []byte(key), Value: e.meta.Custom}, ok && e.kind == replyKind
}

func (b *binding) appendTo(v []byte) []byte {
	v = kbin.AppendUuid(kbin.AppendUuid(v, b.id), b.location)
	return kbin.AppendInt64(kbin.AppendInt64(v, b.since), b.claimsSince)
}
