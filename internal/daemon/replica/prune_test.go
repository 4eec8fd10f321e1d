package replica_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/daemon/replica"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// An idleListener has no clients. A socket would stop virtual time.
type idleListener struct {
	net.Listener
	closed chan struct{}
}

func (l idleListener) Accept() (net.Conn, error) {
	<-l.closed
	return nil, net.ErrClosed
}

func (l idleListener) Close() error {
	close(l.closed)
	return nil
}

func TestDeletedRecordsLeaveTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		wantFiles := func(when string, want int) {
			t.Helper()
			synctest.Wait()
			files, err := os.ReadDir(dir)
			must(err)
			if len(files) != want {
				t.Errorf("%s the cache has %d files, want %d", when, len(files), want)
			}
		}
		bucket, err := rsm.New(fake.NewStore(), rsm.Options{})
		must(err)
		open := func() (*fetch.Reader, func()) {
			cache, err := chunkcache.Open(chunkcache.Options{Dir: dir, Limit: 64 << 20})
			must(err)
			reader := fetch.New(bucket, cache, fetch.Options{IndexMemory: 1 << 20})
			return reader, func() {
				reader.Close()
				must(cache.Close())
			}
		}

		reader, stop := open()
		older, newer := fake.NewSegment(t, 0, 1), fake.NewSegment(t, 2, 3)
		for _, s := range []fake.Segment{older, newer} {
			must(s.Upload(t.Context(), bucket))
			_, err := reader.Read(t.Context(), nil, s.Metadata, 0, 1)
			must(err)
		}
		stop()
		must(bucket.Delete(t.Context(), older.Metadata))

		reader, stop = open()
		defer stop()
		ctx, cancel := context.WithCancel(t.Context())
		served := make(chan error)
		var reported error
		report := func(_ string, err error) { reported = errors.Join(reported, err) }
		go func() {
			served <- replica.Serve(ctx, idleListener{closed: make(chan struct{})}, replica.Options{Bucket: bucket, Reader: reader, Report: report})
		}()
		wantFiles("after a restart", 1)
		must(bucket.MarkTopicDeleted(t.Context(), fake.Partition, segment.UUID{1}, time.Now()))
		time.Sleep(6 * time.Minute)
		wantFiles("after the topic's deletion", 0)
		cancel()
		must(<-served)
		must(reported)
	})
}
