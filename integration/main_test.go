// Package integration tests tierd on real brokers and real stores.
package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

var (
	workDir string
	jar     string
	// classArchive makes the brokers start faster.
	classArchive string

	storesMu sync.Mutex
	stores   = map[string]lab.Store{}
	buckets  atomic.Int32
)

func TestMain(m *testing.M) {
	flag.Parse()
	for _, pair := range lab.Environment {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value)
	}
	var err error
	if workDir, err = os.MkdirTemp("", "tierd-test-"); err == nil {
		jar, err = lab.BuildPlugin(context.Background(), workDir)
	}
	if err == nil {
		classArchive, err = lab.ArchiveClasses(context.Background())
	}
	status := 1
	if err != nil {
		fmt.Println(err)
	} else {
		status = m.Run()
	}
	for _, s := range stores {
		s.Stop()
	}
	_ = os.RemoveAll(workDir)
	os.Exit(status)
}

func program() string { return filepath.Join(workDir, "tierd") }

// unavailable skips a test on a developer's machine. In CI it fails it.
func unavailable(t *testing.T, why error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// installed reports whether a program is there, for a test that can do most of
// its work without it. If it is not, a subtest of its name is skipped, or fails in CI.
func installed(t *testing.T, program string) bool {
	t.Helper()
	_, err := exec.LookPath(program)
	if err != nil {
		t.Run(program, func(t *testing.T) { unavailable(t, err) })
	}
	return err == nil
}

// sharedStore returns the one store of its kind that all tests share.
func sharedStore(t *testing.T, kind string) (lab.Store, error) {
	storesMu.Lock()
	defer storesMu.Unlock()
	if stores[kind] == nil {
		s, err := lab.StartStore(t.Context(), kind, filepath.Join(workDir, kind))
		if err != nil {
			return nil, err
		}
		stores[kind] = s
	}
	return stores[kind], nil
}

// newBucket returns an empty bucket.
func newBucket(t *testing.T, kind string) *lab.Bucket {
	t.Helper()
	s, err := sharedStore(t, kind)
	if errors.Is(err, lab.ErrUnavailable) {
		unavailable(t, err)
	}
	check(t, err)
	b, err := lab.NewBucket(t.Context(), s, fmt.Sprint("bucket-", buckets.Add(1)))
	check(t, err)
	return b
}

// orMinIO is for a test that takes a kind of store only for variety. If that
// cannot be had, a subtest of its name is skipped, or fails in CI.
func orMinIO(t *testing.T, kind string) string {
	t.Helper()
	_, err := sharedStore(t, kind)
	if errors.Is(err, lab.ErrUnavailable) {
		t.Run(kind, func(t *testing.T) { unavailable(t, err) })
		return lab.MinIO
	}
	check(t, err)
	return kind
}

func onBothStores(t *testing.T, test func(t *testing.T, kind string)) {
	for _, kind := range []string{lab.MinIO, lab.SeaweedFS} {
		t.Run(kind, func(t *testing.T) { test(t, kind) })
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
