// Package integration tests tierd on real brokers and real stores.
package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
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

// newBucket returns an empty bucket in the one store of its kind that all tests share.
func newBucket(t *testing.T, kind string) *lab.Bucket {
	t.Helper()
	storesMu.Lock()
	defer storesMu.Unlock()
	if stores[kind] == nil {
		s, err := lab.StartStore(t.Context(), kind, filepath.Join(workDir, kind))
		if errors.Is(err, lab.ErrUnavailable) {
			unavailable(t, err)
		}
		check(t, err)
		stores[kind] = s
	}
	b, err := lab.NewBucket(t.Context(), stores[kind].Endpoint(), fmt.Sprint("bucket-", buckets.Add(1)))
	check(t, err)
	return b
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
