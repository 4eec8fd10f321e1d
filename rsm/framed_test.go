package rsm_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
	"github.com/tierd/tierd/segment"
)

const framedContents = `{"version":1,"topic":"payments"}`

// framedPayloads are no batches, as a frame does not depend on what it holds.
var framedPayloads = [][]byte{
	[]byte("the first record, the first record, the first record, the first record"),
	[]byte("the second record"),
}

// framedOptions returns each way to store a frame.
func framedOptions() map[string]rsm.Options {
	ring := map[string]*rsa.PrivateKey{"test": fake.KeyPair(0)}
	return map[string]rsm.Options{
		"plain":      {},
		"compressed": {Compression: rsm.CompressAll},
		"encrypted":  {KeyPair: "test", KeyPairs: ring},
		"both":       {Compression: rsm.CompressAll, KeyPair: "test", KeyPairs: ring},
	}
}

// putFramed writes an object, and returns where the frame of each payload lies.
func putFramed(t *testing.T, b rsm.Backup, name string, contents []byte, payloads [][]byte) (extents []rsm.Extent) {
	t.Helper()
	w, err := b.NewFrameWriter(t.Context())
	must(t, err)
	defer w.Close()
	for _, payload := range payloads {
		start := w.Position()
		w.Add(payload)
		extents = append(extents, rsm.Extent{Position: start, Size: w.Position() - start})
	}
	must(t, w.Put(t.Context(), name, contents))
	return extents
}

func listedObject(t *testing.T, b rsm.Backup, name string) rsm.Object {
	t.Helper()
	for o, err := range b.List(t.Context(), name, "") {
		must(t, err)
		return o
	}
	t.Fatalf("%s is not listed", name)
	return rsm.Object{}
}

// readByExtents is [rsm.Backup.ReadWhole] with one request for each frame.
func readByExtents(t *testing.T, b rsm.Backup, o rsm.Object, extents []rsm.Extent) (contents []byte, payloads [][]byte, err error) {
	f, contents, err := b.Open(t.Context(), o)
	if err != nil {
		return nil, nil, err
	}
	for _, e := range extents {
		some, err := f.Read(t.Context(), e)
		if err != nil {
			return nil, nil, err
		}
		payloads = append(payloads, some...)
	}
	return contents, payloads, nil
}

// checkFramed reads an object in both ways.
func checkFramed(t *testing.T, b rsm.Backup, name string, extents []rsm.Extent, wantContents []byte, want [][]byte) {
	t.Helper()
	o := listedObject(t, b, name)
	contents, payloads, err := b.ReadWhole(t.Context(), o)
	if err != nil || !bytes.Equal(contents, wantContents) || !slices.EqualFunc(payloads, want, bytes.Equal) {
		t.Errorf("%s, read whole, has %.80q and %.80q: %v", name, contents, payloads, err)
	}
	contents, payloads, err = readByExtents(t, b, o, extents)
	if err != nil || !bytes.Equal(contents, wantContents) || !slices.EqualFunc(payloads, want, bytes.Equal) {
		t.Errorf("%s, read by extents, has %.80q and %.80q: %v", name, contents, payloads, err)
	}
}

// refusals returns the errors of both ways to read an object, and fails the test if either succeeds.
func refusals(t *testing.T, b rsm.Backup, o rsm.Object, extents []rsm.Extent, why string) []error {
	t.Helper()
	_, _, wholeErr := b.ReadWhole(t.Context(), o)
	_, _, extentsErr := readByExtents(t, b, o, extents)
	if wholeErr == nil || extentsErr == nil {
		t.Fatalf("%s: read whole it gave %v, and by extents %v", why, wholeErr, extentsErr)
	}
	return []error{wholeErr, extentsErr}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}

func TestTheGoldenFramedObjects(t *testing.T) {
	der, err := os.ReadFile("testdata/v1-sealed.der")
	must(t, err)
	key, err := x509.ParsePKCS1PrivateKey(der)
	must(t, err)
	sealing := rsm.Options{Compression: rsm.CompressAll, KeyPair: "test", KeyPairs: map[string]*rsa.PrivateKey{"test": key}}
	if _, err := os.Stat("testdata/v1-backup"); *update && err != nil {
		written := fake.NewStore()
		putFramed(t, newBackup(t, written, rsm.Options{}), "plain", []byte(framedContents), framedPayloads)
		putFramed(t, newBackup(t, written, sealing), "sealed", []byte(framedContents), framedPayloads)
		save(t, "v1-backup", written.Objects())
	}
	golden := load(t, "v1-backup")
	plainExtents := []rsm.Extent{{Position: 0, Size: 83}, {Position: 83, Size: 30}}
	sealedExtents := []rsm.Extent{{Position: 0, Size: 77}, {Position: 77, Size: 67}}
	checkFramed(t, newBackup(t, golden, rsm.Options{}), "plain", plainExtents, []byte(framedContents), framedPayloads)
	checkFramed(t, newBackup(t, golden, sealing), "sealed", sealedExtents, []byte(framedContents), framedPayloads)

	// An encrypted object's bytes are random, so only the plain one is compared with a new one.
	written := fake.NewStore()
	putFramed(t, newBackup(t, written, rsm.Options{}), "plain", []byte(framedContents), framedPayloads)
	if got := written.Objects()[lifeFolder+"plain"]; !bytes.Equal(got, golden.Objects()[lifeFolder+"plain"]) {
		t.Errorf("a plain object differs from the golden file: %q", got)
	}
}

func TestFramedObjectsRoundTrip(t *testing.T) {
	payloads := [][]byte{fake.ZerosBatch(t, "none", 3, 1000), noise(100_000), fake.ZerosBatch(t, "lz4", 3, 1000)}
	longContents := noise(200_000) // The first request for the object's end does not get all of it.
	for name, o := range framedOptions() {
		for kind, store := range map[string]rsm.Store{"bucket": fake.NewStore(), "folder": dirstore.New(t.TempDir())} {
			t.Run(name+" in a "+kind, func(t *testing.T) {
				writer := newBackup(t, store, o)
				reader := newBackup(t, store, rsm.Options{KeyPairs: o.KeyPairs})
				extents := putFramed(t, writer, "journal/short", []byte(framedContents), payloads)
				checkFramed(t, reader, "journal/short", extents, []byte(framedContents), payloads)
				extents = putFramed(t, writer, "journal/long", longContents, payloads)
				checkFramed(t, reader, "journal/long", extents, longContents, payloads)
				must(t, writer.PutDocument(t.Context(), "points/1", []byte(framedContents)))
				checkFramed(t, reader, "points/1", nil, []byte(framedContents), nil)
			})
		}
	}
}

func TestAFramedObjectMayOutgrowItsBuffer(t *testing.T) {
	b := newBackup(t, fake.NewStore(), framedOptions()["encrypted"])
	payloads := [][]byte{framedPayloads[0], noise(2*rsm.FramedSize + 1), framedPayloads[1]}
	extents := putFramed(t, b, "huge", []byte(framedContents), payloads)
	checkFramed(t, b, "huge", extents, []byte(framedContents), payloads)
}

func TestFramesAreCompressedAsSegmentsAre(t *testing.T) {
	plain := fake.ZerosBatch(t, "none", 3, 1000)
	// Snappy leaves so many zeros that zstd would still shrink them.
	packed := fake.ZerosBatch(t, "framed snappy", 100, 10_000)
	for compression, want := range map[rsm.Compression][]bool{
		rsm.CompressNone:  {false, false},
		rsm.CompressAll:   {true, true},
		rsm.CompressPlain: {true, false},
	} {
		b := newBackup(t, fake.NewStore(), rsm.Options{Compression: compression})
		extents := putFramed(t, b, "object", []byte(framedContents), [][]byte{plain, packed})
		shrunk := []bool{extents[0].Size < int64(len(plain)), extents[1].Size < int64(len(packed))}
		if !reflect.DeepEqual(shrunk, want) {
			t.Errorf("with compression %d, the plain and the compressed batch shrank: %v", compression, shrunk)
		}
	}
}

func TestEveryChangedByteOfAFramedObjectIsFound(t *testing.T) {
	for _, name := range []string{"plain", "both"} {
		store := fake.NewStore()
		b := newBackup(t, store, framedOptions()[name])
		extents := putFramed(t, b, "object", []byte(framedContents), framedPayloads)
		object := listedObject(t, b, "object")
		data := store.Objects()[lifeFolder+"object"]
		for at := range data {
			flip := byte(1) << (at % 8)
			data[at] ^= flip
			why := fmt.Sprintf("%s, with byte %d changed", name, at)
			for _, err := range refusals(t, b, object, extents, why) {
				isLaterVersion := at == len(data)-1 && errors.Is(err, errors.ErrUnsupported)
				isFound := isLaterVersion || errors.Is(err, segment.ErrCorrupt)
				if !isFound || !strings.Contains(err.Error(), lifeFolder+"object") {
					t.Fatalf("%s: %v", why, err)
				}
			}
			data[at] ^= flip
		}
	}
}

func TestEveryTruncationOfAFramedObjectIsFound(t *testing.T) {
	for name, o := range framedOptions() {
		store := fake.NewStore()
		b := newBackup(t, store, o)
		extents := putFramed(t, b, "object", []byte(framedContents), framedPayloads)
		listedBefore := listedObject(t, b, "object")
		data := store.Objects()[lifeFolder+"object"]
		for size := range data {
			store.Set(lifeFolder+"object", data[:size])
			why := fmt.Sprintf("%s, cut to %d bytes", name, size)
			for _, err := range refusals(t, b, listedObject(t, b, "object"), extents, why) {
				if !errors.Is(err, segment.ErrCorrupt) {
					t.Fatalf("%s: %v", why, err)
				}
			}
			refusals(t, b, listedBefore, extents, why+" after the listing")
		}
	}
}

func TestAFramedObjectIsReadAgainAfterABadBody(t *testing.T) {
	store := fake.NewStore()
	extents := putFramed(t, newBackup(t, store, rsm.Options{}), "object", []byte(framedContents), framedPayloads)
	for name, spoil := range map[string]func(io.Reader) io.Reader{
		"cut":     func(r io.Reader) io.Reader { return io.LimitReader(r, 5) },
		"altered": func(r io.Reader) io.Reader { return io.MultiReader(strings.NewReader("x"), r) },
	} {
		t.Run(name, func(t *testing.T) {
			bodies := 0
			everyOther := func(r io.Reader) io.Reader {
				bodies++
				if bodies%2 == 0 {
					return r
				}
				return spoil(r)
			}
			checkFramed(t, newBackup(t, spoiler{store, everyOther}, rsm.Options{}), "object", extents, []byte(framedContents), framedPayloads)
		})
	}
}

func TestAnEncryptedFramedObjectShowsNoPlaintext(t *testing.T) {
	for name, o := range framedOptions() {
		store := fake.NewStore()
		b := newBackup(t, store, o)
		putFramed(t, b, "object", []byte(framedContents), framedPayloads)
		must(t, b.PutDocument(t.Context(), "document", []byte(framedContents)))
		// These texts are too short for zstd to hide, so they show exactly if there is no key.
		for object, texts := range map[string][]string{"object": {"payments", "second record"}, "document": {"payments"}} {
			for _, text := range texts {
				shows := bytes.Contains(store.Objects()[lifeFolder+object], []byte(text))
				if shows != (o.KeyPair == "") {
					t.Errorf("%s: the %s shows %q: %t", name, object, text, shows)
				}
			}
		}
	}
}

func TestAFramedObjectNamesTheKeyPairThatItNeeds(t *testing.T) {
	store := fake.NewStore()
	extents := putFramed(t, newBackup(t, store, framedOptions()["both"]), "object", []byte(framedContents), framedPayloads)
	for want, ring := range map[string]map[string]*rsa.PrivateKey{
		`it needs the key pair "test"; add that pair`:         nil,
		`the key pair "test" is not the one that had this id`: {"test": fake.KeyPair(1)},
	} {
		b := newBackup(t, store, rsm.Options{KeyPairs: ring})
		for _, err := range refusals(t, b, listedObject(t, b, "object"), extents, "with the wrong ring") {
			if !errors.Is(err, rsm.ErrNoKey) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), lifeFolder+"object") {
				t.Errorf("want %q, got %v", want, err)
			}
		}
	}
	rotated := rsm.Options{KeyPair: "new", KeyPairs: map[string]*rsa.PrivateKey{"test": fake.KeyPair(0), "new": fake.KeyPair(1)}}
	checkFramed(t, newBackup(t, store, rotated), "object", extents, []byte(framedContents), framedPayloads)
}

func TestAFramedObjectOfALaterVersionIsRefused(t *testing.T) {
	store := load(t, "v1-backup")
	data := store.Objects()[lifeFolder+"plain"]
	data[len(data)-1] = '2'
	b := newBackup(t, store, rsm.Options{})
	for _, err := range refusals(t, b, listedObject(t, b, "plain"), nil, "version 2") {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "version 2 of a backup's objects; upgrade tierd") {
			t.Error(err)
		}
	}
}
