package ordered

import (
	"context"
	"iter"
	"sync"
)

// Pipe is [Map] for work that has many results. It runs produce for up to width values of in at a time, and
// calls consume for each value in the order of in, on the caller's goroutine, which also reads in.
//
// A producer waits once it is more than ahead results in front of consume, so memory does not grow with their number.
// Its results end after its first error, or with that of ctx. Pipe ends after the first error from in or from
// consume, and waits for the producers that it began.
func Pipe[In, Out any](
	ctx context.Context, in iter.Seq2[In, error], width, ahead int,
	produce func(context.Context, In) iter.Seq2[Out, error], consume func(In, iter.Seq2[Out, error]) error,
) error {
	var producers sync.WaitGroup
	defer producers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var queue []*stream[In, Out]
	consumeOldest := func() error {
		oldest := queue[0]
		queue[0] = nil
		queue = queue[1:]
		defer oldest.cancel() // The consumer may leave results unread.
		return consume(oldest.of, oldest.all)
	}
	var inputErr error
	for value, err := range in {
		if err != nil {
			inputErr = err
			break
		}
		producing, cancel := context.WithCancel(ctx)
		s := &stream[In, Out]{of: value, results: make(chan Out, ahead), cancel: cancel}
		queue = append(queue, s)
		producers.Go(func() { s.fill(producing, produce(producing, value)) })
		if len(queue) < width {
			continue
		}
		if err := consumeOldest(); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		if err := consumeOldest(); err != nil {
			return err
		}
	}
	return inputErr
}

// A stream carries the results for one value from its producer to the consumer.
type stream[In, Out any] struct {
	of      In
	results chan Out
	cancel  context.CancelFunc
	// err may be read once results is closed.
	err error
}

func (s *stream[In, Out]) fill(ctx context.Context, results iter.Seq2[Out, error]) {
	defer close(s.results)
	for result, err := range results {
		if err != nil {
			s.err = err
			return
		}
		select {
		case s.results <- result:
		case <-ctx.Done():
			s.err = ctx.Err() // Results that were cut short must not look whole.
			return
		}
	}
}

func (s *stream[In, Out]) all(yield func(Out, error) bool) {
	for result := range s.results {
		if !yield(result, nil) {
			return
		}
	}
	if s.err != nil {
		var none Out
		yield(none, s.err)
	}
}
