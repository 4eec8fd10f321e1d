package dirstore_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
)

func ExampleNew() {
	bucket, err := rsm.New(dirstore.New("/mnt/tiered"), rsm.Options{})
	fmt.Println(bucket != nil, err)
	// Output: true <nil>
}

func TestContract(t *testing.T) { fake.CheckStore(t, dirstore.New(t.TempDir())) }

func TestAMissingFolderIsNotAnEmptyStore(t *testing.T) {
	s := dirstore.New(filepath.Join(t.TempDir(), "unmounted"))
	var listing error
	for _, listing = range s.List(t.Context(), "orders", "") {
	}
	if _, err := s.Get(t.Context(), "key", 0, -1); listing == nil || err == nil || errors.Is(err, rsm.ErrNoObject) {
		t.Errorf("List gave %v, and Get %v", listing, err)
	}
}

func TestKeysStayInTheFolder(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "store"), 0o700); err != nil {
		t.Fatal(err)
	}
	err := dirstore.New(filepath.Join(dir, "store")).Put(t.Context(), "../outside", fake.Body(nil))
	if _, missing := os.Stat(filepath.Join(dir, "outside")); err == nil || missing == nil {
		t.Errorf("Put gave %v, and Stat %v", err, missing)
	}
}
