package integration

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rsm/s3store"
)

func TestLyingStore(t *testing.T) {
	t.Parallel()
	r := newRig(t, lab.MinIO, lab.ClusterOptions{Settings: lab.Settings{"rsm.config.storage.s3.multipart.upload.part.size": "5242880"}})
	t.Run("CompletionWithNoResult", r.completionWithNoResult)
	t.Run("CutListing", r.cutListing)
	t.Run("CopyWithNoResult", r.copyWithNoResult)
}

// prologOnly answers as Amazon does when a long call dies after its status has been sent.
func prologOnly(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, xml.Header)
}

// cutListings ends each listing after some entries, and says that it is truncated, but gives no token.
func cutListings(entries int) lab.Fault {
	entry := regexp.MustCompile(`(?s)<Contents>.*?</Contents>|<CommonPrefixes>.*?</CommonPrefixes>`)
	isListing := func(q lab.Request) bool { return q.Query.Has("list-type") }
	return lab.When(isListing, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		body := answer.Body.String()
		found := entry.FindAllString(body, -1)
		if len(found) > entries {
			body = "<ListBucketResult><IsTruncated>true</IsTruncated>" + strings.Join(found[:entries], "") + "</ListBucketResult>"
		}
		w.WriteHeader(answer.Code)
		_, _ = io.WriteString(w, body)
	})
}

func (r *rig) completionWithNoResult(t *testing.T) {
	const topic, records = "completed", 7_000
	prefix := r.create(t, topic, lab.Settings{"segment.bytes": "6000000"})
	isCompletion := func(q lab.Request) bool { return under(prefix, http.MethodPost)(q) && q.Query.Has("uploadId") }
	r.spoil(t, lab.When(isCompletion, prologOnly))
	r.produce(t, topic, 0, records)

	// The broker begins a second copy, under a new key, only if it knows that the first has failed.
	eventually(t, func(context.Context) error {
		for key := range r.objects(t, prefix) {
			if strings.HasSuffix(key, ".rsm-manifest") {
				t.Fatalf("%s was written, though the store has not completed its log", key)
			}
		}
		completions := r.proxy.Requests(isCompletion)
		if len(completions) == 0 || completions[0].Key == completions[len(completions)-1].Key {
			return errors.New("the broker has not tried a second copy")
		}
		return nil
	})
	if local := r.broker.LocalSegments(topic, 0); len(local) != 2 {
		t.Errorf("the local segments are %v, want the closed one and the active one", local)
	}
	r.verify(t, topic, 0, records)

	r.proxy.SetFault(nil)
	r.awaitTiered(t, topic)
	r.verify(t, topic, 0, records)
}

func (r *rig) cutListing(t *testing.T) {
	const topic = "listed"
	segments := len(r.objects(t, r.tier(t, topic, 5_000))) / 3
	whole := offsetsOf(lines[line](t, r.broker.File(), 0, "cat", topic))
	if segments < 4 || len(whole) < 4_000 {
		t.Fatalf("only %d segments and %d records are stored", segments, len(whole))
	}

	r.spoil(t, cutListings(6))
	if got := offsetsOf(lines[line](t, r.broker.File(), 0, "cat", topic)); !slices.Equal(got, whole) {
		t.Errorf("cat gave %d of %d records", len(got), len(whole))
	}
	type plan struct{ Partitions []struct{ Segments int } }
	plans := lines[plan](t, r.broker.File(), 0, "restore", topic, "--to", "planned")
	if got := plans[0].Partitions[0].Segments; got != segments {
		t.Errorf("restore plans %d of %d segments", got, segments)
	}
}

func (r *rig) copyWithNoResult(t *testing.T) {
	r.tier(t, "source", 2_000)
	isCopy := func(q lab.Request) bool {
		return under("copied-", http.MethodPut)(q) && strings.HasSuffix(q.Key, ".log")
	}
	r.spoil(t, lab.When(isCopy, prologOnly))
	wantText(t, r.tierd(t, 1, "restore", "source", "--to", "copied", "--apply"), "answered CopyObject with no result")

	r.proxy.SetFault(nil)
	r.tierd(t, 0, "restore", "source", "--to", "copied", "--apply")
	sameRecords(t, "copied", r.readAll(t, "copied", 0, 500, uncommitted), r.readAll(t, "source", 0, 500, uncommitted))
}

// Stores differ in where they start after the name of a folder.
func TestACutListingOfFoldersGoesOn(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, kind string) {
		b := newBucket(t, kind)
		var want []string
		for partition := range 12 {
			folder := fmt.Sprintf("topic/%d/", partition)
			want = append(want, folder)
			check(t, b.Put(t.Context(), folder+"a", []byte("a")))
			check(t, b.Put(t.Context(), folder+"b", []byte("b")))
		}
		slices.Sort(want)
		proxy := lab.NewProxy(b.Endpoint)
		proxy.Start()
		defer proxy.Close()
		proxy.SetFault(cutListings(2))

		var got []string
		for folder, err := range openStore(t, b, s3store.Options{Endpoint: proxy.URL}).Folders(bounded(t), "topic/") {
			check(t, err)
			got = append(got, folder)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the folders are %v, want %v", got, want)
		}
	})
}
