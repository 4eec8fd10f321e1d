package rsm_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func decodeAll(t *testing.T, s *rsm.Segment) (log []byte) {
	t.Helper()
	stored, err := readAll(t.Context(), s, s.StoredSize)
	for must(t, err); s.Transformed() && int64(len(log)) < s.Size; must(t, err) {
		u := s.Unit(int64(len(log)))
		log, err = s.Decode(log, u, stored[u.StoredStart:u.StoredEnd])
	}
	if !s.Transformed() {
		return stored
	}
	return log
}

func save(t *testing.T, dir string, objects map[string][]byte) {
	for key, data := range objects {
		path := filepath.Join("testdata", dir, key)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
	}
}

func TestReadsAivensCompressedSample(t *testing.T) {
	bucket, m := newBucket(t, load(t, "aiven"), rsm.Options{}), sampleOf(t, "zstd", "Svbk1giFSsWrXphpil2bAQ", "6n8fxWk-SgmKaUUfYWtj2Q")
	s, err := bucket.Open(t.Context(), m)
	must(t, err)
	log, checker := decodeAll(t, s), segment.NewChecker(m, 0)
	_, err = checker.Write(log)
	must(t, errors.Join(err, checker.Close()))
	if !s.Compressed || bytes.Count(log, []byte("record 0")) != 300 {
		t.Errorf("read %d bytes", len(log))
	}
}

func TestEveryCodecAndARotation(t *testing.T) {
	ring := map[string]*rsa.PrivateKey{"old": fake.KeyPair(0), "new": fake.KeyPair(1)}
	source := fake.NewSegment(t, 0, 120) // of two parts
	for _, o := range []rsm.Options{{Compression: rsm.CompressAll}, {KeyPair: "old"}, {Compression: rsm.CompressPlain, KeyPair: "old"}} {
		for _, o.ChunkSize = range []int64{5_000, fake.BatchSize, 4 << 20, 64 << 20} {
			store := fake.NewStore()
			o.KeyPairs, o.PartSize = ring, rsm.MinPartSize
			must(t, source.Upload(t.Context(), newBucket(t, store, o)))
			s, err := newBucket(t, store, rsm.Options{KeyPairs: ring, KeyPair: "new"}).Open(t.Context(), source.Metadata)
			must(t, err)
			if !bytes.Equal(decodeAll(t, s), source.Log) || s.Compressed != (o.Compression != rsm.CompressNone) {
				t.Errorf("%+v: the log differs", o)
			}
			if o.KeyPair == "" {
				continue
			}
			if objects := store.Objects(); bytes.Contains(objects[keyOf(store, ".log")], source.Log[100:140]) || bytes.Contains(objects[keyOf(store, ".indexes")], source.Source.LeaderEpochs) {
				t.Errorf("%+v: it is stored in the clear", o)
			}
			for _, pairs := range []map[string]*rsa.PrivateKey{nil, {"old": ring["new"]}} {
				if _, err := newBucket(t, store, rsm.Options{KeyPairs: pairs}).Open(t.Context(), source.Metadata); !errors.Is(err, rsm.ErrNoKey) || !strings.Contains(err.Error(), `"old"`) {
					t.Errorf("with the wrong ring: %v", err)
				}
			}
		}
	}
}

// uploadSample takes the files of Aiven's plain sample, with the log changed by edit.
func uploadSample(t *testing.T, o rsm.Options, edit func(log []byte)) (*fake.Store, []byte) {
	aiven, dir := load(t, "aiven").Objects(), t.TempDir()
	file := func(name string, data []byte) string {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	x, store := aiven[sampleStem+".indexes"], fake.NewStore()
	edit(aiven[sampleStem+".log"])
	custom, err := newBucket(t, store, o).Upload(t.Context(), newCopy(t, sample(t), rsm.Source{
		Log: file("log", aiven[sampleStem+".log"]), OffsetIndex: file("o", x[:40]), TimeIndex: file("t", x[40:88]),
		ProducerSnapshot: file("p", x[88:144]), LeaderEpochs: x[144:152], TransactionIndex: file("x", x[152:]), ClusterID: "cluster",
	}))
	must(t, err)
	return store, custom
}

func TestTheHeuristicSkipsCompressedBatches(t *testing.T) {
	store, _ := uploadSample(t, rsm.Options{Compression: rsm.CompressPlain}, func(log []byte) {
		first, _ := segment.ParseBatch(log)
		log[22] |= 3 // lz4
		binary.BigEndian.PutUint32(log[17:], crc32.Checksum(log[21:first.Size], crc32.MakeTable(crc32.Castagnoli)))
	})
	if m, err := newBucket(t, store, rsm.Options{}).ReadManifest(t.Context(), sample(t).ID, 0); err != nil || m.Compressed {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestCustomMetadata(t *testing.T) {
	_, custom := uploadSample(t, rsm.Options{Prefix: "p/", Custom: rsm.ObjectPrefix | rsm.ObjectKey}, func([]byte) {})
	if want := "02" + "010303" + hex.EncodeToString([]byte("p/")) + "024b4b" + hex.EncodeToString([]byte(sampleStem)); hex.EncodeToString(custom) != want {
		t.Errorf("got %x, want %s", custom, want)
	}
}

// Its bytes are random, so the golden segment is read, and only the shape of a new one is compared.
func TestTheGoldenEncryptedSegment(t *testing.T) {
	const keyFile = "testdata/v1-sealed.der"
	if _, err := os.Stat(keyFile); *update && err != nil {
		must(t, os.WriteFile(keyFile, x509.MarshalPKCS1PrivateKey(fake.KeyPair(0)), 0o644))
	}
	der, err := os.ReadFile(keyFile)
	must(t, err)
	key, err := x509.ParsePKCS1PrivateKey(der)
	must(t, err)
	o := rsm.Options{ChunkSize: 4096, Compression: rsm.CompressAll, KeyPair: "test", KeyPairs: map[string]*rsa.PrivateKey{"test": key}}
	written, _ := uploadSample(t, o, func([]byte) {})
	if _, err := os.Stat("testdata/v1-sealed"); *update && err != nil {
		save(t, "v1-sealed", written.Objects())
	}
	golden, random := load(t, "v1-sealed"), regexp.MustCompile(`"(transformedChunks|aad|blockCrc32c|manifestCrc32c)":"[^"]+"|"test:[^"]+"|\[[\d,]+\]`)
	shape := func(s *fake.Store) string {
		return random.ReplaceAllString(string(s.Objects()[sampleStem+".rsm-manifest"]), "$1")
	}
	s, err := newBucket(t, golden, o).Open(t.Context(), sample(t))
	must(t, err)
	if !bytes.Equal(decodeAll(t, s), load(t, "aiven").Objects()[sampleStem+".log"]) || shape(written) != shape(golden) {
		t.Errorf("the log differs, or the manifest's shape: %s", shape(written))
	}
}

func TestTheGoldenRestoredSegment(t *testing.T) {
	store, to := load(t, "aiven"), sample(t)
	bucket := newBucket(t, store, rsm.Options{})
	source, err := bucket.Open(t.Context(), sample(t))
	must(t, err)
	to.ID.Partition.Topic, to.EndOffset = "restored", 100
	must(t, bucket.Clone(t.Context(), source, to, rsm.CloneOptions{End: 7_000, Indexes: [5][]byte{segment.LeaderEpochs: []byte("0\n1\n0 0\n")}, ClusterID: "cluster"}))
	written := store.Objects()
	maps.DeleteFunc(written, func(key string, _ []byte) bool { return !strings.HasPrefix(key, "restored-") })
	if *update {
		save(t, "v1-restored", written)
	}
	golden := load(t, "v1-restored")
	s, err := newBucket(t, golden, rsm.Options{}).Open(t.Context(), to)
	must(t, err)
	if !reflect.DeepEqual(written, golden.Objects()) || !s.Restored || s.End != 7_000 || s.Checksummed {
		t.Errorf("read %+v", s.Manifest)
	}
}

func TestTheGoldenDescriptor(t *testing.T) {
	descriptor := rsm.Descriptor{ClusterID: "cluster", Partitions: 6, Replicas: 3, Settings: map[string]string{"retention.ms": "-1"},
		LogStart: 500, Gaps: [][2]int64{{700, 799}}, Deleted: time.Unix(1798209772, 0).UTC()}
	store := fake.NewStore()
	bucket, key := newBucket(t, store, rsm.Options{}), "tierd-topics/plain-KXzouFfuSVe81Oxi-UVyfA/0.json"
	must(t, bucket.WriteDescriptor(t.Context(), sample(t).ID.Partition, descriptor))
	if *update {
		save(t, "", map[string][]byte{"v1-note.json": store.Objects()[key]})
	}
	golden, err := os.ReadFile("testdata/v1-note.json")
	must(t, err)
	if got, err := bucket.ReadDescriptor(t.Context(), sample(t).ID.Partition); err != nil || !reflect.DeepEqual(*got, descriptor) || !bytes.Equal(store.Objects()[key], golden) {
		t.Errorf("wrote %s, and read %+v: %v", store.Objects()[key], got, err)
	}
	store.Set(key, bytes.Replace(golden, []byte("500"), []byte("900"), 1))
	if _, err := bucket.ReadDescriptor(t.Context(), sample(t).ID.Partition); !errors.Is(err, segment.ErrCorrupt) {
		t.Errorf("a changed log start: %v", err)
	}
}

func TestTheGoldenDescriptorOfALife(t *testing.T) {
	descriptor := rsm.Descriptor{ClusterID: "cluster", Life: segment.UUID{7}, EpochStarts: []segment.EpochStart{{Epoch: 4, Start: 150, Previous: 2}}, StartEpoch: new(int32(4))}
	store := fake.NewStore()
	bucket, key := newBucket(t, store, rsm.Options{}), "tierd-topics/plain-KXzouFfuSVe81Oxi-UVyfA/0.json"
	must(t, bucket.WriteDescriptor(t.Context(), sample(t).ID.Partition, descriptor))
	if *update {
		save(t, "", map[string][]byte{"v1-note-life.json": store.Objects()[key]})
	}
	golden, err := os.ReadFile("testdata/v1-note-life.json")
	must(t, err)
	got, err := bucket.ReadDescriptor(t.Context(), sample(t).ID.Partition)
	if err != nil || !reflect.DeepEqual(*got, descriptor) || !bytes.Equal(store.Objects()[key], golden) {
		t.Errorf("wrote %s, and read %+v: %v", store.Objects()[key], got, err)
	}
}

// checkGoldenManifest keeps only the manifest of m, and returns what it says.
func checkGoldenManifest(t *testing.T, dir string, store *fake.Store, m segment.Metadata) rsm.Manifest {
	written := store.Objects()
	maps.DeleteFunc(written, func(key string, _ []byte) bool {
		return !strings.HasPrefix(key, m.ID.Partition.Topic) || !strings.HasSuffix(key, ".rsm-manifest")
	})
	if *update {
		save(t, dir, written)
	}
	golden := load(t, dir)
	if !reflect.DeepEqual(written, golden.Objects()) {
		t.Errorf("wrote %s", written)
	}
	manifest, err := newBucket(t, golden, rsm.Options{}).ReadManifest(t.Context(), m.ID, m.StartOffset)
	must(t, err)
	return manifest
}

func TestTheGoldenOpenTransactions(t *testing.T) {
	store, to := load(t, "aiven"), sample(t)
	bucket := newBucket(t, store, rsm.Options{})
	source, err := bucket.Open(t.Context(), sample(t))
	must(t, err)
	to.ID.Partition.Topic, to.EndOffset = "restored", 99
	open := []segment.OpenTransaction{{Producer: 5, First: 0}}
	must(t, bucket.Clone(t.Context(), source, to, rsm.CloneOptions{End: 7_000, Open: &open}))
	if got := checkGoldenManifest(t, "v1-open-transactions", store, to).Open; got == nil || !reflect.DeepEqual(*got, open) {
		t.Errorf("read %v", got)
	}
}

func TestTheGoldenPreviousEpoch(t *testing.T) {
	store, s := fake.NewStore(), fake.NewSegment(t, 10, 11)
	s.Epochs, s.Source.LeaderEpochs = []segment.Epoch{{Epoch: 4, Start: 10}}, []byte("0\n2\n2 0\n4 10\n")
	must(t, s.Upload(t.Context(), newBucket(t, store, rsm.Options{})))
	got := checkGoldenManifest(t, "v1-previous-epoch", store, s.Metadata).EpochStarts
	if !reflect.DeepEqual(got, []segment.EpochStart{{Epoch: 4, Start: 10, Previous: 2}}) {
		t.Errorf("read %v", got)
	}
}

func TestTheGoldenSourcesOfARestoredSegment(t *testing.T) {
	store, to := load(t, "aiven"), sample(t)
	bucket := newBucket(t, store, rsm.Options{})
	source, err := bucket.Open(t.Context(), sample(t))
	must(t, err)
	to.ID.Partition.Topic = "restored"
	sources := []segment.UUID{{1}, to.ID.Partition.TopicID}
	must(t, bucket.Clone(t.Context(), source, to, rsm.CloneOptions{End: 7_000, Sources: sources}))
	manifest, err := bucket.ReadManifest(t.Context(), to.ID, to.StartOffset)
	must(t, err)
	written := string(store.Objects()[bucket.Name(to)+".rsm-manifest"])
	if !strings.Contains(written, `"restoredFrom":["AQAAAAAAAAAAAAAAAAAAAA","KXzouFfuSVe81Oxi-UVyfA"]`) || !reflect.DeepEqual(manifest.Sources, sources) {
		t.Errorf("read %v from %s", manifest.Sources, written)
	}
}
