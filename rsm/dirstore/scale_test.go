package dirstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
)

// Each name that is read from a folder is allocated, so the bytes count the names.
func TestFindingASegmentDoesNotReadItsFolder(t *testing.T) {
	allocated := func(others int) int64 {
		dir := t.TempDir()
		bucket, err := rsm.New(dirstore.New(dir), rsm.Options{})
		if err != nil {
			t.Fatal(err)
		}
		s := fake.NewSegment(t, 0, 0)
		if some, _, err := bucket.Has(t.Context(), s.Metadata); some || err != nil {
			t.Fatalf("before the upload: %t, %v", some, err)
		}
		if err := s.Upload(t.Context(), bucket); err != nil {
			t.Fatal(err)
		}
		for i := range others {
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(bucket.Name(s.Metadata), i)), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		return fake.Allocated(func() {
			if _, hasManifest, err := bucket.Has(t.Context(), s.Metadata); !hasManifest || err != nil {
				t.Fatalf("after the upload: %t, %v", hasManifest, err)
			}
		})
	}
	if small, large := allocated(40), allocated(400); large > 2*small {
		t.Errorf("it takes %d bytes beside 40 files, and %d beside 400", small, large)
	}
}
