package main

import "testing"

func TestTheHeapLimitBindsOnlyWhileMetadataIsSmall(t *testing.T) {
	if got := heapLimit(250 << 20); got != heapTarget {
		t.Errorf("with a crowd of readers the limit is %d MiB", got>>20)
	}
	for _, inUse := range []int64{500 << 20, 5000 << 20} {
		if got := heapLimit(inUse); got < inUse+inUse*gcPercent/100 {
			t.Errorf("with %d MiB in use, a limit of %d MiB makes collections more frequent", inUse>>20, got>>20)
		}
	}
	if memoryInUse() <= 0 {
		t.Error("the runtime tells of no memory in use")
	}
}
