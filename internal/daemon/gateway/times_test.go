package gateway

import (
	"context"
	"errors"
	"math/bits"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

// storedSpan stores the batches as a segment of partition 3.
func (r *rig) storedSpan(batches ...[]byte) segment.Span {
	s := fake.NewSegmentOf(r.T, batches...)
	r.add(3, s)
	return segment.Span{Range: segment.Range{Last: s.EndOffset}, Segment: &s.Metadata}
}

func TestALookupByTimeDoesNotUnpackItsBatch(t *testing.T) {
	allocated := func(valueSize int) (bytes int64) {
		inRig(t, func(r *rig) {
			span := r.storedSpan(fake.ZerosBatch(r.T, "zstd", 3, valueSize))
			bytes = fake.Allocated(func() {
				if found, err := r.firstInSpan(r.Context(), span, 2); found == nil || found.offset != 2 {
					r.Errorf("got %v, %v", found, err)
				}
			})
		})
		return bytes
	}
	if small, large := allocated(500_000), allocated(5_000_000); large > small+3<<20 {
		t.Errorf("it takes %d bytes in a batch of 1.5 MB, and %d in one of 15 MB", small, large)
	}
}

// batchWithWindow has one record, at offset 1 and time 5. Its zstd frame asks for a window of that size.
func batchWithWindow(window uint) []byte {
	const leastWindowBits, lastRawBlock = 10, 1
	record := batch.AppendRecord(nil, kmsg.Record{})
	exponent := bits.TrailingZeros(window) - leastWindowBits
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, byte(exponent << 3), byte(len(record)<<3 | lastRawBlock), 0, 0}
	return batch.Encode(kmsg.RecordBatch{
		FirstOffset: 1, FirstTimestamp: 5, MaxTimestamp: 5, Attributes: fake.Codecs["zstd"], NumRecords: 1, Records: append(frame, record...),
	})
}

func TestALookupsWindowComesOutOfTheBudget(t *testing.T) {
	inRig(t, func(r *rig) {
		span := r.storedSpan(fake.ZerosBatch(r.T, "none", 1, 0), batchWithWindow(32<<20))
		release, err := r.reserveOldRead(r.Context(), recordMemory-16<<20)
		must(r.T, err)
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		if found, err := r.firstInSpan(ctx, span, 0); found == nil {
			r.Errorf("a batch that needs no window: %v", err)
		}
		if found, err := r.firstInSpan(ctx, span, 5); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("with 16 MiB free, got %v, %v", found, err)
		}
		release()
		if found, err := r.firstInSpan(r.Context(), span, 5); found == nil || found.offset != 1 {
			r.Errorf("with all free, got %v, %v", found, err)
		}
		_, err = r.reserveOldRead(r.Context(), recordMemory) // This waits for ever if a lookup has kept some.
		must(r.T, err)
	})
}

func TestALookupNamesItsLimit(t *testing.T) {
	inRig(t, func(r *rig) {
		_, err := r.firstInSpan(r.Context(), r.storedSpan(batchWithWindow(2*maxWindow)), 5)
		if err == nil || errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), "128 MiB, which is the limit") {
			r.Errorf("got %v", err)
		}
	})
}
