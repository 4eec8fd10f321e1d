package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierd/tierd/internal/command/erase"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

// changeHistory damages and repairs the tiered topic, erases some keys from it, and encrypts it.
func (s *subject) changeHistory() {
	keys := s.someStoredKeys()
	prefix := fmt.Sprintf("%s-%s/", s.tiered, segment.UUID(s.ids[s.tiered]))
	for _, key := range s.keysOf(s.t, prefix, ".log") {
		if suffix := oneOf(s.Rand, "", "", ".indexes", ".rsm-manifest"); suffix != "" {
			check(s.t, s.bucket.Delete(s.t.Context(), strings.TrimSuffix(key, ".log")+suffix))
			s.counts.add("segments that were damaged")
		}
	}
	s.tierd(s.t, 0, "repair", s.tiered, "--apply")

	file := "00ff00ff\n"
	for key := range keys {
		file += fmt.Sprintf("%x\n", key)
	}
	results := lines[erase.Result](s.t, s.broker.File(), 0, "erase", s.tiered, "--keys-file", scratchFile(s.t, "keys", file), "--encoding", "hex", "--apply")
	erased := 0
	for p := range s.logs {
		s.logs[p].erase(s, keys)
		erased += len(s.logs[p].erased)
	}
	// The command also counts what lies before the log start in a segment that is still stored.
	if reported := results[len(results)-1].Records; reported < int64(erased) {
		s.t.Fatalf("the twin has %d records of the keys, and %d were erased", erased, reported)
	}
	tierd(s.t, saved(s.t, s.broker.Settings.With(s.ring.encryptingWith(nextPair))), 0, "rekey", s.tiered, "--encrypt", "--apply")
}

// someStoredKeys chooses among those that are not on the leader's disk: some or most of them, and those with which the bucket ends.
func (s *subject) someStoredKeys() map[string]bool {
	keys := map[string]bool{}
	local := map[string]bool{"": true}
	oneIn := oneOf(s.Rand, 1, 2, 10)
	for p, l := range s.logs {
		for _, b := range l.batches {
			for _, r := range b.records {
				switch {
				case b.Control:
				case r.Offset >= s.onDisk[p]:
					local[string(r.Key)] = true
				case r.Offset == s.onDisk[p]-1 || s.IntN(oneIn) == 0:
					keys[string(r.Key)] = true
				}
			}
		}
	}
	maps.DeleteFunc(keys, func(key string, _ bool) bool { return local[key] })
	return keys
}

// erase makes l what the tiered topic should be. Its records are chosen here, so that cat checks the batches that tierd's own code encodes.
func (l *twinLog) erase(s *subject, keys map[string]bool) {
	matches := func(r batch.Record) bool { return keys[string(r.Key)] }
	l.batches = nil
	l.erased = map[int64]bool{}
	var decoder batch.Decoder
	for _, b := range l.written {
		all, err := batch.Records(b.data)
		check(s.t, err)
		if b.Control || !slices.ContainsFunc(all, matches) {
			l.batches = append(l.batches, b)
			continue
		}
		for _, r := range b.records {
			if matches(r) {
				l.erased[r.Offset] = true
				s.counts.add("records that were erased")
			}
		}
		b.records = slices.DeleteFunc(slices.Clone(b.records), matches)
		b.data, err = decoder.Without(b.data, matches)
		check(s.t, err)
		if b.data != nil {
			b.Batch = wholeBatches(b.data)[0].Batch
			l.batches = append(l.batches, b)
		}
	}
}

// withoutStandIns drops the batches that only take a reader past erased offsets. Intended: they deliver no record, and skip none.
func (l twinLog) withoutStandIns(sent []twinBatch) []twinBatch {
	if len(l.erased) == 0 {
		return sent
	}
	return slices.DeleteFunc(slices.Clone(sent), func(b twinBatch) bool {
		records, _ := batch.Records(b.data)
		deliversNothing := b.Producer < 0 && (b.Control || len(records) == 0)
		return deliversNothing && !slices.ContainsFunc(l.batches, func(kept twinBatch) bool {
			return b.FirstOffset < kept.LastOffset && kept.LastOffset <= b.LastOffset
		})
	})
}
