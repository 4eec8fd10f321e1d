package sizing

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"sync"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
)

// s3Page is how many keys S3 lists, or deletes, with one request.
const s3Page = 1000

// requests are counted by the classes in which S3 bills them.
type requests struct{ puts, lists, gets, deletes float64 }

func (r requests) minus(o requests) requests {
	return requests{r.puts - o.puts, r.lists - o.lists, r.gets - o.gets, r.deletes - o.deletes}
}

func (r requests) times(n float64) requests {
	return requests{r.puts * n, r.lists * n, r.gets * n, r.deletes * n}
}

// dollars are at the prices of S3 Standard in us-east-1, where a delete is free.
func (r requests) dollars() float64 { return (r.puts+r.lists)*5e-6 + r.gets*0.4e-6 }

func (r requests) String() string {
	return fmt.Sprintf("%.2f PUT, %.2f LIST, %.2f GET, %.2f DELETE: $%.3g", r.puts, r.lists, r.gets, r.deletes, r.dollars())
}

// A countingStore counts the requests that one process would make of S3.
type countingStore struct {
	*fake.Store

	mu    sync.Mutex
	count requests
}

func newCountingStore(shared *fake.Store) *countingStore {
	s := &countingStore{}
	s.Store = shared.Through(s.countCall)
	return s
}

func (s *countingStore) countCall(_ context.Context, call string, do func() error) error {
	verb, keys, _ := strings.Cut(call, " ")
	s.mu.Lock()
	switch verb {
	case "Get":
		s.count.gets++
	case "List", "Uploads":
		s.count.lists++
	case "Abort":
		s.count.deletes++
	case "Delete":
		s.count.deletes += float64((len(strings.Fields(keys)) + s3Page - 1) / s3Page)
	default:
		s.count.puts++
	}
	s.mu.Unlock()
	return do()
}

// take returns the requests since the last call.
func (s *countingStore) take() requests {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.count
	s.count = requests{}
	return count
}

func (s *countingStore) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return countPages(s, s.Store.List(ctx, prefix, after))
}

func (s *countingStore) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return countPages(s, s.Store.Folders(ctx, prefix))
}

// countPages counts each page after the first that the caller reaches.
func countPages[T any](s *countingStore, listing iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var seen int
		for item, err := range listing {
			if seen > 0 && seen%s3Page == 0 {
				s.mu.Lock()
				s.count.lists++
				s.mu.Unlock()
			}
			seen++
			if !yield(item, err) {
				return
			}
		}
	}
}
