package main

import (
	"fmt"
	"slices"
	"strings"
)

var rows []string

// row adds one to the table, which is in the order of the declarations below.
func row(title string) string {
	rows = append(rows, title)
	return title
}

var (
	uploadSpeed  = row("Upload of a backlog of 4 large segments, MB/s")
	uploadCPU    = row("CPU of broker and daemon for it, s/GB")
	coldSpeed    = row("Cold read of it, MB/s")
	coldCPU      = row("CPU for that, s/GB")
	coldGets     = row("GETs for that, per GB")
	cachedSpeed  = row("Cached read, MB/s")
	smallSpeed   = row("Cold read of 1 MiB segments, MB/s")
	seekTime     = row("Cold seek to the first record, ms")
	seekBytes    = row("Downloaded per seek in 16 MiB segments, MB")
	restartShare = row("Downloaded again after a restart, %")

	codecUpload = row("Compressed and encrypted: upload, MB/s")
	codecCold   = row("Compressed and encrypted: cold read, MB/s")

	manySpeed = row("50 partitions, with a cache of a quarter: cold read, MB/s")
	manyBytes = row("Downloaded for that, % of the data")
	manyWait  = row("Longest that one partition got nothing, ms")

	cachedAlone   = row("Cached fetch, p99, ms")
	cachedPaced   = row("Beside 8 cold readers of 5 MB/s each")
	cachedBeside  = row("Beside 8 cold readers at full speed")
	producerP99   = row("Produce during an upload, p99, ms")
	producerPaced = row("With uploads limited to 60 MB/s")

	liveProduce  = row("Live produce through the gateway, % of direct")
	liveFetch    = row("Live fetch, % of direct")
	produceDelay = row("Added to a produce, median, µs")
	fetchDelay   = row("Added to a fetch, median, µs")

	limitMean = row("Download under a limit of 20 MiB/s: mean, % of it")
	limitPeak = row("Its fullest second, %")
	limitSeek = row("Cold seek meanwhile, ms")

	replicaSpeed = row("Cold read from a replica, MB/s")
	brokerSpeed  = row("The same topic through the broker")
	restoreTime  = row("Restore of two 1 MiB segments for each MiB of the backlog, s")
	restoreBytes = row("Manifests and indexes that it downloaded, % of the data")

	loadTime   = row("Metadata of 1,000 segments for each MiB of the backlog: load, s")
	loadBytes  = row("Bytes for each segment")
	findSmall  = row("Lookup in a partition of a thousandth of them, ns")
	findLarge  = row("In one of a tenth of them")
	listTime   = row("The broker's listing of that one, ms")
	quietStart = row("Start of the metadata manager with 100 segments, ms")
	quietBytes = row("Its topic, kB")
	churnStart = row("After a fifth of that many have come and gone: start, ms")
	churnBytes = row("Its topic then, kB")

	daemonMemory  = row("Daemon's peak resident memory, MiB")
	onefoldMemory = row("For one backlog and its cold read")
	tenfoldMemory = row("For ten times that")
)

// percentile is the value that the given share of values does not exceed.
func percentile(values []float64, share float64) float64 {
	values = slices.Sorted(slices.Values(values))
	return values[min(int(share*float64(len(values))), len(values)-1)]
}

func (s *subject) median(row string) (float64, bool) {
	if len(s.results[row]) == 0 {
		return 0, false
	}
	return percentile(s.results[row], 0.5), true
}

// printTable prints Markdown. With a peer, the last column is the plugin's figure over the peer's.
func (b *bench) printTable() {
	header := []string{"Work"}
	for _, s := range b.all() {
		header = append(header, s.name)
	}
	if b.peer != nil {
		header = append(header, "Plugin / peer")
	}
	fmt.Printf("| %s |\n|---|%s\n", strings.Join(header, " | "), strings.Repeat("--:|", len(header)-1))
	for _, row := range rows {
		cells := make([]string, len(header)-1)
		for i, s := range b.all() {
			if value, ok := s.median(row); ok {
				cells[i] = fmt.Sprintf("%.1f", value)
			}
		}
		if ours, ok := b.plugin.median(row); ok && b.peer != nil {
			if theirs, _ := b.peer.median(row); theirs > 0 {
				cells[len(cells)-1] = fmt.Sprintf("%.2f", ours/theirs)
			}
		}
		if strings.Join(cells, "") != "" {
			fmt.Printf("| %s | %s |\n", row, strings.Join(cells, " | "))
		}
	}
}
