package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/lab"
)

// What one request to S3 is like.
const (
	storeLatency        = 30 * time.Millisecond
	storeBytesPerSecond = 80e6
)

// A shaper makes a local store as slow as S3, and counts what passes. It runs
// in a process of its own, so that no timed client waits behind its goroutines.
// These fields are a file that both processes map, as the benchmark polls them.
type shaper struct {
	gets, downloaded, manifests, busy atomic.Int64
	requests, lists                   atomic.Int64
	indexGets, indexBytes             atomic.Int64
	uploaded                          atomic.Int64
	journalWrites                     atomic.Int64 // These are all of a backup's, but for its segments.
	chain                             atomic.Int64 // It is the number of round trips in series.
	shapesAll                         atomic.Bool  // Unless it is set, only the objects of segments are slowed and counted.
	silent                            atomic.Bool  // While it is set, every request waits.
	unshaped                          atomic.Bool  // While it is set, as during a set-up, writes are not slowed.
	firstWrite                        atomic.Int64 // It is in Unix nanoseconds.
}

func mapShaper(path string) (*shaper, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	const size = unsafe.Sizeof(shaper{})
	if err := f.Truncate(int64(size)); err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(f.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	return (*shaper)(unsafe.Pointer(unsafe.SliceData(memory))), err
}

func shaperCommand() *cobra.Command {
	return &cobra.Command{
		Use: "shaper FILE ADDRESS STORE", Hidden: true, Args: cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := mapShaper(args[0])
			if err != nil {
				return err
			}
			quietGC()
			proxy := lab.NewProxy(args[2])
			proxy.SetFault(s.serve)
			server := &http.Server{Addr: args[1], Handler: proxy}
			context.AfterFunc(cmd.Context(), func() { _ = server.Close() })
			return server.ListenAndServe()
		},
	}
}

// startShaper starts one before the store, with its fields in the file at path, and returns its endpoint.
func startShaper(path string, store lab.Store) (s *shaper, process *lab.Process, endpoint string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, "", err
	}
	if s, err = mapShaper(path); err != nil {
		return nil, nil, "", err
	}
	address := freeAddress()
	process, err = lab.Start(path+".log", nil, self, "shaper", path, address, store.Endpoint())
	return s, process, "http://" + address, err
}

func freeAddress() string { return fmt.Sprint("127.0.0.1:", lab.FreePort()) }

func (s *shaper) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	for s.silent.Load() && r.Context().Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	request := lab.Describe(r)
	isSegment := strings.HasPrefix(request.Key, benchPrefix) // The others are listings, the probe, and tierd's own objects.
	if !isSegment && !s.shapesAll.Load() {
		next.ServeHTTP(w, r)
		return
	}
	s.requests.Add(1)
	s.busy.Add(1)
	defer s.busy.Add(-1)
	switch {
	case request.Query.Has("list-type"):
		s.lists.Add(1)
	case r.Method == http.MethodGet:
		s.gets.Add(1)
	default:
		s.firstWrite.CompareAndSwap(0, time.Now().UnixNano())
		s.uploaded.Add(max(r.ContentLength, 0))
		if strings.HasPrefix(request.Key, backupFolder) && !strings.Contains(request.Key, "/segments/") {
			s.journalWrites.Add(1)
		}
	}
	if r.Method == http.MethodGet && strings.HasSuffix(request.Key, ".indexes") {
		s.indexGets.Add(1)
		w = countedWriter{w, &s.indexBytes}
	}
	w = chainWriter{w, &s.chain, s.chain.Load() + 1}
	if r.Method == http.MethodGet || !s.unshaped.Load() {
		time.Sleep(storeLatency)
		p := &pace{began: time.Now()}
		w, r.Body = countedWriter{pacedWriter{w, p}, &s.downloaded}, pacedBody{r.Body, p}
	}
	next.ServeHTTP(w, r)
	if r.Method == http.MethodPut && strings.HasSuffix(request.Key, ".rsm-manifest") {
		s.manifests.Add(1)
	}
}

// A chainWriter extends the longest chain of requests of which each began after the one before was answered.
// It does so before the client has the answer, and so before the client's next request can begin.
type chainWriter struct {
	http.ResponseWriter
	longest *atomic.Int64
	length  int64 // It is that of the longest chain that ends with this request.
}

func (w chainWriter) WriteHeader(status int) {
	for old := w.longest.Load(); old < w.length; old = w.longest.Load() {
		w.longest.CompareAndSwap(old, w.length)
	}
	w.ResponseWriter.WriteHeader(status)
}

type countedWriter struct {
	http.ResponseWriter
	count *atomic.Int64
}

func (w countedWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

type pace struct {
	began time.Time
	bytes atomic.Int64
}

func (p *pace) wait(n int) {
	due := p.began.Add(time.Duration(float64(p.bytes.Add(int64(n))) / storeBytesPerSecond * float64(time.Second)))
	if ahead := time.Until(due); ahead > 2*time.Millisecond { // Shorter sleeps would cost more than they shape.
		time.Sleep(ahead)
	}
}

type pacedBody struct {
	io.ReadCloser
	pace *pace
}

func (b pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.pace.wait(n)
	return n, err
}

type pacedWriter struct {
	http.ResponseWriter
	pace *pace
}

func (w pacedWriter) Write(p []byte) (int, error) {
	w.pace.wait(len(p))
	return w.ResponseWriter.Write(p)
}
