package records_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const salvageChunk = 1 << 20

// A salvaged is a sink that keeps all that it is given.
type salvaged struct {
	batches   map[int64][]byte
	lost      []segment.Range
	next      int64
	isDamaged bool
}

func (s *salvaged) advance(first, last int64) error {
	if first < s.next || last < first {
		return fmt.Errorf("the offsets %d to %d come after %d", first, last, s.next-1)
	}
	s.next = last + 1
	return nil
}

func (s *salvaged) Add(b segment.Batch, data []byte) error {
	s.batches[b.FirstOffset] = bytes.Clone(data)
	clear(data) // A sink may change it.
	return s.advance(b.FirstOffset, b.LastOffset)
}

func (s *salvaged) Lose(offsets segment.Range) error {
	s.lost = append(s.lost, offsets)
	return s.advance(offsets.First, offsets.Last)
}

// A wreck is a stored segment whose log a test damages.
type wreck struct {
	fake.Segment
	batches [][]byte
	options rsm.Options
	store   *fake.Store
	logKey  string
	sound   []byte
}

// newWreck stores batches in a form: plain, compressed, encrypted, with "no checksums" or with "no manifest".
func newWreck(t *testing.T, form string, batches ...[]byte) *wreck {
	w := &wreck{Segment: fake.NewSegmentOf(t, batches...), batches: batches, store: fake.NewStore(), options: rsm.Options{ChunkSize: salvageChunk}}
	switch form {
	case "compressed":
		w.options.Compression = rsm.CompressAll
	case "encrypted":
		w.options.KeyPair, w.options.KeyPairs = "test", map[string]*rsa.PrivateKey{"test": fake.KeyPair(0)}
	}
	bucket, err := rsm.New(w.store, w.options)
	if err == nil {
		err = w.Upload(t.Context(), bucket)
	}
	if err != nil {
		t.Fatal(err)
	}
	manifest := bucket.Name(w.Metadata) + ".rsm-manifest"
	switch form {
	case "no checksums":
		theirs, _, _ := bytes.Cut(w.store.Objects()[manifest], []byte(`,"tierd":`))
		w.store.Set(manifest, slices.Concat(theirs, []byte("}}")))
	case "no manifest":
		w.store.Set(manifest, nil)
	}
	w.logKey = bucket.Name(w.Metadata) + ".log"
	w.sound = w.store.Objects()[w.logKey]
	return w
}

func (w *wreck) salvage(t *testing.T, log []byte) (got *salvaged, err error) {
	w.store.Set(w.logKey, log)
	got = &salvaged{batches: map[int64][]byte{}}
	synctest.Test(t, func(t *testing.T) {
		var bucket *rsm.Bucket
		var remains *rsm.Remains
		bucket, err = rsm.New(w.store, w.options)
		if err == nil {
			remains, err = bucket.Examine(t.Context(), w.Metadata)
		}
		if err == nil {
			got.isDamaged, err = records.Salvage(t.Context(), remains, got)
		}
	})
	return got, err
}

// check returns what is wrong with a salvage, which may lose only the batches that have bytes between from and to.
func (w *wreck) check(got *salvaged, from, to int) error {
	var position, kept int
	for _, want := range w.batches {
		b, _ := segment.ParseBatch(want)
		data, isKept := got.batches[b.FirstOffset]
		isLost := slices.ContainsFunc(got.lost, func(r segment.Range) bool { return r.First <= b.FirstOffset && b.LastOffset <= r.Last })
		switch {
		case isKept && !bytes.Equal(data, want):
			return fmt.Errorf("the batch at offset %d is wrong", b.FirstOffset)
		case isKept:
			kept++
		case !isLost || !got.isDamaged:
			return fmt.Errorf("the batch at offset %d has gone without a word", b.FirstOffset)
		case position >= to || position+len(want) <= from:
			return fmt.Errorf("the sound batch at offset %d and byte %d is lost, with %v", b.FirstOffset, position, got.lost)
		}
		position += len(want)
	}
	if kept != len(got.batches) {
		return fmt.Errorf("%d batches were made up", len(got.batches)-kept)
	}
	return nil
}

func batchWith(first, last int64, value []byte) []byte {
	return batch.Encode(kmsg.RecordBatch{
		FirstOffset: first, LastOffsetDelta: int32(last - first), NumRecords: 1, Records: batch.AppendRecord(nil, kmsg.Record{Value: value}),
	})
}

// threeOf returns batches that reach into a third block or chunk of that size, with gap offsets between each two.
func threeOf(unit int, gap int64) (batches [][]byte, positions []int) {
	random, noise := rand.New(rand.NewPCG(1, 0)), rand.NewChaCha8([32]byte{})
	for offset, size := int64(0), 0; size < 2*unit+30_000; offset += 1 + gap {
		first := offset
		offset += random.Int64N(3)
		value := make([]byte, random.IntN(1<<random.IntN(16)))
		_, _ = noise.Read(value) // It never fails.
		data := batchWith(first, offset, value)
		batches, positions = append(batches, data), append(positions, size)
		size += len(data)
	}
	return batches, positions
}

// harm damages a copy of log in one place, and returns that with the bytes that it has touched.
func harm(random *rand.Rand, sound []byte, headers []int) (log []byte, from, to int) {
	log = bytes.Clone(sound)
	from = random.IntN(len(log))
	if random.IntN(2) == 0 {
		from = min(headers[random.IntN(len(headers))]+random.IntN(28), len(log)-1)
	}
	to = min(from+32+random.IntN(1<<random.IntN(17)), len(log))
	switch random.IntN(5) {
	case 0:
		return log[:from], from, len(log)
	case 1:
		clear(log[from:to])
	case 2:
		copy(log[from:to], fake.Noise(byte(from), to-from))
	default:
		log[from] ^= 1 << random.IntN(8)
		to = from + 1
	}
	return log, from, to
}

func TestSalvageYieldsNoWrongBatchAndLosesOnlyWhatItMust(t *testing.T) {
	for _, form := range []string{"plain", "compressed", "encrypted", "no checksums", "no manifest"} {
		hasChunks := form == "compressed" || form == "encrypted"
		unit, seeds := rsm.BlockSize, uint64(40)
		if hasChunks {
			unit, seeds = salvageChunk, 10
		}
		batches, headers := threeOf(unit, 0)
		w := newWreck(t, form, batches...)
		if got, err := w.salvage(t, w.sound); errors.Join(err, w.check(got, 0, 0)) != nil || got.isDamaged {
			t.Errorf("%s: with no damage, %v are lost: %v", form, got.lost, err)
		}
		hasChecksums := !strings.HasPrefix(form, "no ")
		for seed := range seeds {
			log, from, to := harm(rand.New(rand.NewPCG(seed, 0)), w.sound, headers)
			touchesEpoch := slices.ContainsFunc(headers, func(at int) bool { return from < at+16 && at+12 < to && to <= at+16 })
			if touchesEpoch && !hasChecksums {
				continue // A batch's CRC does not cover its leader epoch.
			}
			if hasChunks { // A chunk is lost as a whole. The values are noise, so it lies at about the same place in the object as in the log.
				const drift = 30_000
				from, to = (from-drift)/unit*unit, ((to+drift)/unit+1)*unit
			}
			got, err := w.salvage(t, log)
			if err == nil {
				err = w.check(got, from, to)
			}
			if err != nil {
				t.Errorf("%s, seed %d, with damage from byte %d to %d: %v", form, seed, from, to, err)
			}
		}
	}
}

func TestSalvageWithEachByteDamaged(t *testing.T) {
	batches := [][]byte{batchWith(0, 1, nil), batchWith(2, 2, nil), batchWith(3, 5, nil), batchWith(6, 6, nil)}
	w := newWreck(t, "plain", batches...)
	for at := range w.sound {
		log := bytes.Clone(w.sound)
		log[at] ^= 1 << (at % 3)
		got, err := w.salvage(t, log)
		if err := errors.Join(err, w.check(got, at, at+1)); err != nil || !got.isDamaged {
			t.Errorf("with byte %d damaged, it says %t: %v", at, got.isDamaged, err)
		}
	}
}

// A batch's CRC does not cover its offset, so a batch with a wrong one may fit where compaction or an erasure has left room.
func TestSalvageMovesNoBatchToAnotherOffset(t *testing.T) {
	for name, offsets := range map[string][]int64{
		"dense": {0, 1, 2, 3, 4, 5, 6}, "room before": {0, 1, 3, 4, 5}, "room after": {0, 1, 2, 4, 5}, "sparse": {0, 2, 5, 6, 9, 12},
	} {
		var batches [][]byte
		for _, offset := range offsets {
			batches = append(batches, batchWith(offset, offset, []byte{byte(offset)}))
		}
		w := newWreck(t, "plain", batches...)
		for i, offset := range offsets {
			const lowestByteOfOffset = 7
			at := i*len(batches[0]) + lowestByteOfOffset
			from, to := 0, len(w.sound)
			if name == "dense" {
				from, to = at, at+1
			}
			for wrong := range byte(14) {
				log := bytes.Clone(w.sound)
				log[at] = wrong
				got, err := w.salvage(t, log)
				if err := errors.Join(err, w.check(got, from, to)); err != nil {
					t.Errorf("%s: with offset %d stored as %d: %v", name, offset, wrong, err)
				}
			}
		}
	}
}

func TestSalvageMovesNoBatchInALogOfSeveralBlocks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var batches [][]byte
	var headers []int
	for offset, size := int64(0), 0; size < 3*rsm.BlockSize; offset += 1 + random.Int64N(3)/2 {
		data := batchWith(offset, offset, fake.Noise(byte(offset), random.IntN(60_000)))
		batches, headers = append(batches, data), append(headers, size)
		size += len(data)
	}
	w := newWreck(t, "plain", batches...)
	for _, at := range headers {
		for _, shift := range []int64{-2, -1, 1, 2} {
			log := bytes.Clone(w.sound)
			binary.BigEndian.PutUint64(log[at:], binary.BigEndian.Uint64(log[at:])+uint64(shift))
			got, err := w.salvage(t, log)
			block := at / rsm.BlockSize * rsm.BlockSize
			if err := errors.Join(err, w.check(got, block, block+rsm.BlockSize)); err != nil {
				t.Errorf("with the offset at byte %d off by %d: %v", at, shift, err)
			}
		}
	}
}

func TestDamageThatShowsElsewhereCostsNoBatchBesideAGap(t *testing.T) {
	var batches [][]byte
	for _, offset := range []int64{0, 1, 3, 4, 5, 6, 7} {
		batches = append(batches, batchWith(offset, offset, nil))
	}
	w := newWreck(t, "plain", batches...)
	for name, place := range map[string]int{"its records": 30, "its leader epoch": 15} {
		log, at := bytes.Clone(w.sound), 4*len(batches[0])+place
		log[at] ^= 1
		got, err := w.salvage(t, log)
		if err := errors.Join(err, w.check(got, at, at+1)); err != nil {
			t.Errorf("with a batch damaged in %s: %v", name, err)
		}
	}
}

func TestSalvageTakesNoGapOfACompactedLogForALoss(t *testing.T) {
	batches, _ := threeOf(rsm.BlockSize, 5)
	for _, form := range []string{"plain", "no checksums", "no manifest"} {
		w := newWreck(t, form, batches...)
		if got, err := w.salvage(t, w.sound); err != nil || got.isDamaged || got.lost != nil || len(got.batches) != len(batches) {
			t.Errorf("%s: it has %d batches of %d, and has lost %v: %v", form, len(got.batches), len(batches), got.lost, err)
		}
	}
}

func TestSalvageLosesNothingToAFailureOfTheStore(t *testing.T) {
	batches, _ := threeOf(rsm.BlockSize, 0)
	errDown := errors.New("the store is down")
	for _, form := range []string{"plain", "compressed", "no manifest"} {
		w := newWreck(t, form, batches...)
		log := bytes.Clone(w.sound)
		log[rsm.BlockSize+100] ^= 1
		for answered, hasFailed := 0, true; hasFailed; answered++ {
			var gets int
			w.store.SetHook(func(_ context.Context, call string, do func() error) error {
				if strings.HasPrefix(call, "Get "+w.logKey) {
					gets++
				}
				if gets > answered {
					return errDown
				}
				return do()
			})
			got, err := w.salvage(t, log)
			hasFailed = gets > answered
			losesTheEnd := len(got.lost) > 0 && got.lost[len(got.lost)-1].Last == w.EndOffset
			if errors.Is(err, errDown) != hasFailed || losesTheEnd {
				t.Errorf("%s: after %d requests it has lost %v: %v", form, answered, got.lost, err)
			}
		}
	}
}

func TestDamageInACompactedLogCostsNoMoreThanItsBlock(t *testing.T) {
	batches, headers := threeOf(rsm.BlockSize, 5)
	w := newWreck(t, "plain", batches...)
	log := bytes.Clone(w.sound)
	log[headers[3]+30] ^= 1
	got, err := w.salvage(t, log)
	if err := errors.Join(err, w.check(got, 0, rsm.BlockSize)); err != nil {
		t.Errorf("%d batches of %d are left: %v", len(got.batches), len(batches), err)
	}
}

func TestSalvageTakesNoValueForABatch(t *testing.T) {
	inner := slices.Concat(batchWith(3, 3, []byte("inner")), batchWith(4, 4, []byte("inner")))
	batches := [][]byte{batchWith(0, 0, nil), batchWith(1, 1, inner), batchWith(2, 2, nil), batchWith(3, 3, nil), batchWith(4, 4, nil), batchWith(5, 5, nil)}
	w := newWreck(t, "plain", batches...)
	log, at := bytes.Clone(w.sound), len(batches[0])+30
	log[at] ^= 1
	got, err := w.salvage(t, log)
	if err := errors.Join(err, w.check(got, at, at+1)); err != nil {
		t.Errorf("offset 3 has %q: %v", got.batches[3][61:], err)
	}
}

func TestDamageCostsNoMoreThanItsSmallChunk(t *testing.T) {
	const chunk = 20_000
	batches, _ := threeOf(rsm.BlockSize, 0)
	w := newWreck(t, "encrypted", batches...)
	w.options.ChunkSize = chunk
	bucket, err := rsm.New(w.store, w.options)
	if err := errors.Join(err, w.Upload(t.Context(), bucket)); err != nil {
		t.Fatal(err)
	}
	log := w.store.Objects()[w.logKey]
	log[5*chunk+chunk/2] ^= 1
	got, err := w.salvage(t, log)
	if err := errors.Join(err, w.check(got, 5*chunk, 6*chunk)); err != nil {
		t.Errorf("%d batches of %d are left: %v", len(got.batches), len(batches), err)
	}
}
