package rsm_test

import (
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

var update = flag.Bool("update", false, "write the golden files of a new format")

const sampleStem = "plain-KXzouFfuSVe81Oxi-UVyfA/0/00000000000000000000-YZ-KmBevRXepQRExP4lTBg"

func sampleOf(t testing.TB, topic, topicID, id string) segment.Metadata {
	m := segment.Metadata{
		ID: segment.ID{Partition: segment.Partition{Topic: topic}}, EndOffset: 302, Size: 22639, BrokerID: 1,
		MaxTimestamp: 1798209772039, EventTime: 1798209775017, Epochs: []segment.Epoch{{}},
	}
	must(t, errors.Join(m.ID.Partition.TopicID.UnmarshalText([]byte(topicID)), m.ID.UUID.UnmarshalText([]byte(id))))
	return m
}

func sample(t testing.TB) segment.Metadata {
	return sampleOf(t, "plain", "KXzouFfuSVe81Oxi-UVyfA", "YZ-KmBevRXepQRExP4lTBg")
}

func load(t testing.TB, dir string) *fake.Store {
	store, files := fake.NewStore(), os.DirFS(filepath.Join("testdata", dir))
	must(t, fs.WalkDir(files, ".", func(key string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, key)
		store.Set(key, data)
		return err
	}))
	return store
}

func TestWritesTheGoldenObjects(t *testing.T) {
	store, _ := uploadSample(t, rsm.Options{ChunkSize: 4096}, func([]byte) {})
	aiven, written := load(t, "aiven").Objects(), store.Objects()
	if *update {
		save(t, "v1", written)
	}
	golden := load(t, "v1").Objects()
	for _, suffix := range []string{".log", ".indexes", ".rsm-manifest"} {
		got, theirs := written[sampleStem+suffix], aiven[sampleStem+suffix]
		if !bytes.Equal(got, golden[sampleStem+suffix]) {
			t.Errorf("%s differs from the golden file: %.1000q", suffix, got)
		}
		// But for our extras, it is what Aiven's plugin wrote, to the byte.
		if before, _, found := bytes.Cut(got, []byte(`,"tierd":{`)); found {
			got = append(bytes.Clone(before), "}}"...)
		}
		if !bytes.Equal(got, theirs) {
			t.Errorf("%s differs from Aiven's: %.1000q", suffix, got)
		}
	}
}

func TestReadsEveryStoredVersion(t *testing.T) {
	for dir, checksummed := range map[string]bool{"aiven": false, "v1": true} {
		store := load(t, dir)
		s, err := newBucket(t, store, rsm.Options{}).Open(t.Context(), sample(t))
		must(t, err)
		log, err := readAll(t.Context(), s, 22639)
		epochs, _ := s.Index(segment.LeaderEpochs)
		if err != nil || !bytes.Equal(log, store.Objects()[sampleStem+".log"]) || string(epochs) != "0\n1\n0 0\n" || s.Checksummed != checksummed {
			t.Errorf("%s: read %d bytes and the epochs %q: %v", dir, len(log), epochs, err)
		}
	}
}

func TestRefusesWhatItCannotRead(t *testing.T) {
	store := load(t, "aiven")
	sound := string(store.Objects()[sampleStem+".rsm-manifest"])
	for want, manifest := range map[string]string{
		"upgrade tierd":       strings.Replace(sound, `"version":"1"`, `"version":"2"`, 1),
		"version 2 of tierd":  strings.Replace(sound, `"txnIdxEmpty":false`, `"tierd":{"version":2}`, 1),
		"larger than 2097152": sound + strings.Repeat(" ", 2<<20),
		"22630 bytes":         strings.Replace(sound, "22639", "22630", 1),
		"34 bytes more":       strings.Replace(sound, `"transaction"`, `"transactiom"`, 1),
	} {
		store.Set(sampleStem+".rsm-manifest", []byte(manifest))
		if _, err := newBucket(t, store, rsm.Options{}).Open(t.Context(), sample(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestEveryChangedByteOfManifestOrIndexesIsFound(t *testing.T) {
	store := load(t, "v1")
	bucket := newBucket(t, store, rsm.Options{})
	for _, key := range []string{sampleStem + ".rsm-manifest", sampleStem + ".indexes"} {
		data := store.Objects()[key]
		for at := range data {
			for _, flip := range []byte{1, 0x20} {
				data[at] ^= flip
				if _, err := bucket.Open(t.Context(), sample(t)); !errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), key) {
					t.Fatalf("byte %d of %s changed: %v", at, key, err)
				}
				data[at] ^= flip
			}
		}
	}
}

func FuzzManifest(f *testing.F) {
	store := load(f, "v1")
	bucket, m, log := newBucket(f, store, rsm.Options{}), sample(f), store.Objects()[sampleStem+".log"]
	f.Add(store.Objects()[sampleStem+".rsm-manifest"])
	f.Add(load(f, "aiven").Objects()[sampleStem+".rsm-manifest"])
	f.Fuzz(func(t *testing.T, manifest []byte) {
		store.Set(sampleStem+".rsm-manifest", manifest)
		if s, err := bucket.Open(t.Context(), m); err == nil {
			if got, err := readAll(t.Context(), s, m.Size); err == nil && !bytes.Equal(got, log) {
				t.Error("read other bytes than are stored")
			}
		}
	})
}
