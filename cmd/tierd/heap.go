package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// heapTarget is the memory that Go's runtime may hold before it collects more often than gcPercent asks. It counts heapFloor,
// and leaves room for the program's code and for the buffers of uploads, in the 384 MiB that docs/operating.md allows.
const heapTarget = 304 << 20

// limitHeap keeps the garbage that a crowd of readers leaves from raising the peak, until stop is called.
// The limit is soft, and rises with what is in use, so that much metadata does not keep the collector running.
func limitHeap(ctx context.Context) (stop func()) {
	if os.Getenv("GOMEMLIMIT") != "" || os.Getenv("GOGC") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		tick := time.Tick(250 * time.Millisecond)
		for {
			debug.SetMemoryLimit(heapLimit(memoryInUse()))
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// heapLimit always leaves room for garbage. What is in use beyond heapTarget is metadata, and gets its size again.
func heapLimit(inUse int64) int64 {
	room := inUse/6 + max(inUse-heapTarget, 0)
	return max(heapTarget, inUse+room)
}

// memoryInUse returns what no collection would free.
func memoryInUse() (bytes int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples {
		bytes += int64(sample.Value.Uint64())
	}
	return bytes
}
