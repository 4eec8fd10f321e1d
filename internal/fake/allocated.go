package fake

import "runtime"

// Allocated returns how many bytes the process allocates while do runs. A test that calls it must not be parallel.
func Allocated(do func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}
