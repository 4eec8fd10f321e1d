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
	uploadSpeed  = row("Upload of large segments, MB/s")
	uploadCPU    = row("Upload: CPU of broker and daemon, s/GB")
	coldSpeed    = row("Cold read of large segments, MB/s")
	coldCPU      = row("Cold read: CPU of broker and daemon, s/GB")
	coldGets     = row("Cold read: GETs per GB")
	cachedSpeed  = row("Cached read, MB/s")
	smallSpeed   = row("Cold read of 1 MiB segments, MB/s")
	seekTime     = row("Cold seek to the first record, ms")
	seekBytes    = row("Cold seek: bytes downloaded, MB")
	restartShare = row("Cache: downloaded again after a restart, %")

	codecUpload = row("Compressed and encrypted: upload, MB/s")
	codecCold   = row("Compressed and encrypted: cold read, MB/s")

	manySpeed   = row("Cold read of 50 partitions, MB/s")
	manyShare   = row("Cold read of 50 partitions, % of untiered")
	narrowSpeed = row("50 partitions through a small cache, MB/s")
	narrowBytes = row("50 partitions through a small cache: downloaded, % of the data")
	narrowWait  = row("50 partitions through a small cache: longest wait of one, ms")

	cachedAlone   = row("Cached fetch, p99, ms")
	cachedPaced   = row("Cached fetch beside 8 cold readers of 5 MB/s each, p99, ms")
	cachedBeside  = row("Cached fetch beside 8 cold readers at full speed, p99, ms")
	producerP99   = row("Produce during an upload, p99, ms")
	producerPaced = row("Produce during an upload that is limited to 60 MB/s, p99, ms")

	liveProduce  = row("Live produce through the gateway, % of direct")
	liveFetch    = row("Live fetch through the gateway, % of direct")
	produceDelay = row("Delay that the gateway adds to a produce, median, µs")
	fetchDelay   = row("Delay that the gateway adds to a fetch, median, µs")

	limitMean = row("Download limit of 20 MiB/s: mean rate, % of the limit")
	limitPeak = row("Download limit: busiest second, % of the limit")
	limitSeek = row("Download limit: cold seek beside a reader, ms")

	replicaSpeed = row("Cold read from a read replica, MB/s")
	brokerSpeed  = row("Cold read of the same topic through the broker, MB/s")
	restoreTime  = row("Restore of many 1 MiB segments, s")
	restoreBytes = row("Restore: downloaded, % of the data")

	loadTime   = row("Metadata: time to load all segments, s")
	loadBytes  = row("Metadata: memory for each segment, bytes")
	findSmall  = row("Metadata: lookup in a small partition, ns")
	findLarge  = row("Metadata: lookup in a large partition, ns")
	listTime   = row("Metadata: the broker's listing of a large partition, ms")
	quietStart = row("Metadata manager with 100 segments: start, ms")
	quietBytes = row("Metadata manager with 100 segments: size of its topic, kB")
	churnStart = row("Metadata manager after many deletes: start, ms")
	churnBytes = row("Metadata manager after many deletes: size of its topic, kB")

	daemonMemory  = row("Daemon's peak resident memory, MiB")
	onefoldMemory = row("Daemon's peak memory for one backlog and its cold read, MiB")
	tenfoldMemory = row("Daemon's peak memory for ten backlogs, MiB")

	lsTrips     = row("`ls` of 200 topics: round trips in series")
	verifyTrips = row("`verify` of 200 topics: round trips in series")
	gcTrips     = row("`gc` of 200 topics: round trips in series")
	quietRate   = row("A consumer waits on 200 quiet partitions of a read replica: requests a minute")
	quietDelay  = row("A consumer waits on 200 quiet partitions: until a new segment shows, s")

	shortBacklogCPU  = row("Backlog of 400 segments: the daemon's CPU for each, ms")
	longBacklogCPU   = row("Backlog of 4,000 segments: the daemon's CPU for each, ms")
	backlogGrowth    = row("Backlog of 4,000 segments: CPU for each, % of that with 400")
	catGets          = row("`cat --at` with 10,000 segments: GETs")
	catLists         = row("`cat --at` with 10,000 segments: LISTs")
	firstRecordGets  = row("A read replica's first record with 10,000 segments: GETs")
	firstRecordLists = row("A read replica's first record with 10,000 segments: LISTs")

	earliestTime    = row("Earliest offsets of 500 partitions through the gateway, ms")
	earliestRatio   = row("Earliest offsets of 500 partitions through the gateway, times direct")
	idleFetchBytes  = row("Fetch of 500 partitions with one active, through the gateway, bytes")
	idleFetchDirect = row("Fetch of 500 partitions with one active, direct, bytes")

	lookupMemory  = row("Peak memory: 4 lookups by time in a batch that unpacks to 500 MB, MiB")
	mixedMemory   = row("Peak memory: 300 consumers of one old and 8 live partitions, MiB")
	silentMemory  = row("Peak memory: a silent store under 24 consumers, MiB")
	silentProduce = row("Slowest write to an untiered topic while the store is silent, ms")
	wideMemory    = row("Peak memory: a read replica serves 500 partitions cold, MiB")
	crowdMemory   = row("Peak memory: a read replica serves 1,000 readers, MiB")

	indexGets  = row("64 segments with 5 MiB of indexes, read side by side: GETs of indexes for each")
	indexBytes = row("64 segments with 5 MiB of indexes: downloaded, % of the indexes")
	idleRate   = row("2,000 idle partitions: requests a second to the broker")

	fewPartitionWrites  = row("Backup of 10 partitions: writes in an interval")
	manyPartitionWrites = row("Backup of 1,000 partitions: writes in an interval")
	backupUploads       = row("Backup: bytes uploaded for each byte produced, with those of tiering")
	busyCPU             = row("40 MB/s with backup off: CPU of broker and daemon, s/GB")
	busyBackupCPU       = row("40 MB/s with backup on: more CPU, s/GB")
	lightCPU            = row("10 MB/s with backup off: CPU of broker and daemon, s/GB")
	lightBackupCPU      = row("10 MB/s with backup on: more CPU, s/GB")
	backupMemory        = row("Backup: more peak memory of the daemon, MiB")
	backupGrowth        = row("Backup under steady load: its size, % of that 50 s before")
	backupRestoreSpeed  = row("Restore of an untiered topic from the backup, MB/s")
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
