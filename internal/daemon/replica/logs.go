package replica

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/segment"
)

// A logResult is a partition's log, or the error code that says why it is not known.
type logResult struct {
	partition segment.Partition
	*partitionLog
	errorCode int16
}

// logsOf returns a result for each partition, under the name or the id by which the client has asked for it.
// It begins all loads before it waits for any.
func (b *emptyBroker) logsOf(ctx context.Context, asked []segment.Partition) map[segment.Partition]logResult {
	d, directoryErr := b.view.currentDirectory(ctx)
	resolved := make([]segment.Partition, len(asked))
	errs := slices.Repeat([]error{directoryErr}, len(asked))
	logs := make([]*cachedLog, len(asked))
	if directoryErr == nil {
		for _, key := range asked {
			b.view.prepareTopic(d, d.nameOf(key))
		}
		for i, key := range asked {
			resolved[i], errs[i] = b.view.resolve(ctx, d, key)
			if errs[i] == nil {
				logs[i] = b.view.askLog(resolved[i])
				logs[i].prepare()
			}
		}
	}
	results := map[segment.Partition]logResult{}
	for i, key := range asked {
		result := logResult{partition: resolved[i]}
		err := errs[i]
		if err == nil {
			result.partitionLog, err = logs[i].get(ctx)
		}
		result.errorCode = b.errorCode(err)
		if result.errorCode == kerr.LeaderNotAvailable.Code { // In a fetch, Java's consumer takes that code for a fatal error.
			result.errorCode = kerr.KafkaStorageError.Code
		}
		results[key] = result
	}
	return results
}
