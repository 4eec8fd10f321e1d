package integration

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

// A keyRing has two pairs, and encrypts nothing until it is asked to.
type keyRing struct{ lab.Settings }

const formerPair, nextPair = "2026", "2027"

func newKeyRing(t *testing.T) keyRing {
	dir := t.TempDir()
	ring := lab.Settings{}
	for _, id := range []string{formerPair, nextPair} {
		pair, err := lab.Encryption(dir, id)
		check(t, err)
		ring = ring.With(pair)
	}
	return keyRing{ring.With(lab.Settings{
		"rsm.config.encryption.enabled": "false", "rsm.config.encryption.key.pairs": formerPair + "," + nextPair,
	})}
}

func (k keyRing) encryptingWith(id string) lab.Settings {
	return k.With(lab.Settings{"rsm.config.encryption.enabled": "true", "rsm.config.encryption.key.pair.id": id})
}

// only is a ring that has lost its other pair.
func (k keyRing) only(id string) lab.Settings {
	return k.encryptingWith(id).With(lab.Settings{"rsm.config.encryption.key.pairs": id})
}

// An order is a record that a broker has acknowledged.
type order struct {
	*kgo.Record
	isAborted bool
}

// Orders are all that was written to a topic with one partition.
type orders struct {
	*rig
	topic, prefix string
	all           []order
}

// writeOrders fills a new topic with about five segments. Two producers' transactions overlap and span
// segments, and half of them are aborted. Each of the customers, which are the keys, has orders all over.
func (r *rig) writeOrders(t *testing.T, topic string, settings ...lab.Settings) *orders {
	t.Helper()
	o := &orders{rig: r, topic: topic, prefix: r.create(t, topic, settings...)}
	producer := func(name string, codec kgo.CompressionCodec) *kgo.Client {
		c, err := r.Client(kgo.TransactionalID(topic+name), kgo.TransactionTimeout(5*time.Minute), kgo.ProducerBatchCompression(codec))
		check(t, err)
		t.Cleanup(c.Close)
		return c
	}
	a, b := producer("a", kgo.NoCompression()), producer("b", kgo.ZstdCompression())
	for round := range 4 {
		check(t, a.BeginTransaction())
		check(t, b.BeginTransaction())
		commitsA, commitsB := round%2 == 0, round > 1
		o.write(t, a, 400, commitsA)
		o.write(t, b, 500, commitsB)
		o.write(t, a, 400, commitsA)
		check(t, a.EndTransaction(bounded(t), kgo.TransactionEndTry(commitsA)))
		o.write(t, b, 100, commitsB)
		check(t, b.EndTransaction(bounded(t), kgo.TransactionEndTry(commitsB)))
	}
	o.write(t, r.client, 100, true)
	return o
}

// write sends batches of up to 50 records.
func (o *orders) write(t *testing.T, client *kgo.Client, count int, isCommitted bool) {
	t.Helper()
	var records []*kgo.Record
	for range count {
		serial := len(o.all)
		record := &kgo.Record{
			Topic: o.topic, Key: fmt.Append(nil, "customer-", serial%100), Value: lab.Value(o.topic, int64(serial)),
			Headers: []kgo.RecordHeader{{Key: "serial", Value: fmt.Append(nil, serial)}},
		}
		records = append(records, record)
		o.all = append(o.all, order{record, !isCommitted})
	}
	for some := range slices.Chunk(records, 50) {
		check(t, client.ProduceSync(bounded(t), some...).FirstErr())
	}
}

func (r *rig) tierOrders(t *testing.T, topic string) *orders {
	t.Helper()
	o := r.writeOrders(t, topic)
	r.awaitTiered(t, topic)
	return o
}

// drop returns those that it drops.
func (o *orders) drop(matches func(order) bool) (dropped []order) {
	o.all = slices.DeleteFunc(o.all, func(one order) bool {
		if matches(one) {
			dropped = append(dropped, one)
		}
		return matches(one)
	})
	return dropped
}

// localStart is the first offset on the broker's disk.
func (o *orders) localStart() int64 { return startOf(o.broker.LocalSegments(o.topic, 0)[0]) }

func describeOrder(r *kgo.Record) string {
	return fmt.Sprintf("%d %d %s %x %s", r.Offset, r.Timestamp.UnixMilli(), r.Key, crc32.ChecksumIEEE(r.Value), r.Headers)
}

// read compares what a consumer gets from an offset on with the orders. The last of them must be committed.
func (o *orders) read(ctx context.Context, from int64, level kgo.IsolationLevel) error {
	want := slices.DeleteFunc(slices.Clone(o.all), func(one order) bool { return one.Offset < from || (one.isAborted && level == committed) })
	return o.Consume(ctx, o.topic, from, func(record *kgo.Record) (bool, error) {
		if got, wanted := describeOrder(record), describeOrder(want[0].Record); got != wanted {
			return false, fmt.Errorf("a reader of %s from offset %d at the level %v got %s, want %s", o.topic, from, level, got, wanted)
		}
		want = want[1:]
		return len(want) > 0, nil
	}, kgo.FetchIsolationLevel(level))
}

// wantServed reads at both levels, and from inside each segment.
func (o *orders) wantServed(t *testing.T) {
	t.Helper()
	check(t, o.read(bounded(t), 0, uncommitted))
	for from := int64(0); from < o.all[len(o.all)-1].Offset; from += 950 {
		check(t, o.read(bounded(t), from, committed))
	}
}

// keepReading reads all of the topic again and again, until the function that it returns is called.
func (o *orders) keepReading(t *testing.T) (stop func()) {
	var reader sync.WaitGroup
	done := make(chan struct{})
	reader.Go(func() {
		for {
			if err := o.read(bounded(t), 0, committed); err != nil && t.Context().Err() == nil {
				t.Error(err)
				return
			}
			select {
			case <-done:
				return
			case <-time.After(time.Second):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		reader.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// A storedSegment is the key of its objects, without their suffix, and its offsets.
type storedSegment struct {
	key         string
	first, last int64
}

func (s storedSegment) has(one order) bool { return s.first <= one.Offset && one.Offset <= s.last }

// segments may be asked only while none of them is being replaced. The last one's end is not known.
func (o *orders) segments(t *testing.T) (all []storedSegment) {
	for _, key := range o.keysOf(t, o.prefix, ".log") {
		if len(all) > 0 {
			all[len(all)-1].last = startOf(key) - 1
		}
		all = append(all, storedSegment{key: strings.TrimSuffix(key, ".log"), first: startOf(key), last: math.MaxInt64})
	}
	return all
}

func (r *rig) lose(t *testing.T, keys ...string) {
	t.Helper()
	for _, key := range keys {
		_, err := r.bucket.Get(t.Context(), key)
		check(t, err)
		check(t, r.bucket.Delete(t.Context(), key))
	}
}

// flipMiddle changes one byte of an object.
func (r *rig) flipMiddle(t *testing.T, key string) {
	t.Helper()
	data, err := r.bucket.Get(t.Context(), key)
	check(t, err)
	data[len(data)/2] ^= 1
	check(t, r.bucket.Put(t.Context(), key, data))
}

// holders returns the topic's objects, and the files of the broker's cache, that have the value of one of some orders as it is.
func (o *orders) holders(t *testing.T, some []order) (objects, files []string) {
	t.Helper()
	holds := func(data []byte) bool {
		return slices.ContainsFunc(some, func(one order) bool { return bytes.Contains(data, one.Value) })
	}
	// What cannot be read has just been removed.
	for key := range o.objects(t, o.prefix) {
		if data, _ := o.bucket.Get(t.Context(), key); holds(data) {
			objects = append(objects, key)
		}
	}
	check(t, filepath.WalkDir(o.broker.CacheDir(), func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); holds(data) {
			files = append(files, path)
		}
		return nil
	}))
	return objects, files
}

// awaitGone waits until some orders have no holders.
func (o *orders) awaitGone(t *testing.T, some []order) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if objects, files := o.holders(t, some); objects != nil || files != nil {
			return fmt.Errorf("the records are still in %q and in %q", objects, files)
		}
		return nil
	})
}

// plainSettings make a command store its replacements as they are, so that their records can be looked for.
func (r *rig) plainSettings(t *testing.T) string {
	return saved(t, r.broker.Settings.With(lab.Settings{"rsm.config.encryption.enabled": "false", "rsm.config.compression.enabled": "false"}))
}

// shown is tierd, and logs what the command has printed, as the manual shows it.
func shown(t *testing.T, file string, want int, args ...string) string {
	t.Helper()
	out := tierd(t, file, want, args...)
	t.Logf("$ tierd %s\n%s", strings.Join(args, " "), out)
	return out
}

func (r *rig) shown(t *testing.T, want int, args ...string) string {
	t.Helper()
	return shown(t, r.broker.File(), want, args...)
}

// awaitOutput runs a command until it ends with a status, and prints something.
func awaitOutput(t *testing.T, file string, want int, pattern string, args ...string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		stdout, stderr, status := attempt(t, file, args...)
		if status != want || grep(stdout+stderr, pattern) == nil {
			return fmt.Errorf("tierd %v exited with %d, want %d and %q:\n%s%s", args, status, want, pattern, stdout, stderr)
		}
		t.Logf("$ tierd %s\n%s%s", strings.Join(args, " "), stdout, stderr)
		return nil
	})
}

// sideBySide runs some cases at once, as they mostly wait.
func sideBySide(t *testing.T, cases map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() { t.Run(name, run) })
	}
	running.Wait()
}
