package batch

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

// These functions read what a [segment.Batch] lacks from a whole batch, whose CRC has held.

const producerEpochAt = producerAt + 8

// ProducerEpoch is for a batch that has a producer.
func ProducerEpoch(data []byte) int16 { return int16(binary.BigEndian.Uint16(data[producerEpochAt:])) }

// RecordCount returns 1 for a message from before Kafka 0.11, whose header does not say.
func RecordCount(data []byte) int64 {
	if data[segment.MagicAt] < currentMagic {
		return 1
	}
	return int64(int32(binary.BigEndian.Uint32(data[recordCountAt:])))
}

// Aborts reports whether a control batch aborts its transaction. One that the cleaner has emptied has no records left to abort.
func Aborts(data []byte) bool {
	var marker kmsg.Record
	if err := marker.ReadFrom(data[segment.BatchHeaderSize:]); err != nil {
		return false
	}
	var key kmsg.ControlRecordKey
	err := key.ReadFrom(marker.Key)
	return err == nil && key.Type == kmsg.ControlRecordKeyTypeAbort
}
