package s3store_test

import (
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/rsm"
)

// A cutter is a store that ends each listing after three entries.
type cutter struct {
	keys         []string
	ignoresStart bool
	token        string
}

func (c cutter) serve(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	after := query.Get("start-after") + query.Get("key-marker")
	var entries []string
	for _, key := range c.keys {
		folder, _, nested := strings.Cut(key, "/")
		inFolder := nested && query.Has("delimiter")
		folderEntry := "<CommonPrefixes><Prefix>" + folder + "/</Prefix></CommonPrefixes>"
		switch {
		case key <= after && !c.ignoresStart:
		case query.Has("uploads"):
			entries = append(entries, "<Upload><Key>"+key+"</Key></Upload>")
		case !inFolder:
			entries = append(entries, "<Contents><Key>"+key+"</Key></Contents>")
		case !slices.Contains(entries, folderEntry):
			entries = append(entries, folderEntry)
		}
	}
	page := entries[:min(3, len(entries))]
	_, _ = fmt.Fprintf(w, "<Result><IsTruncated>%t</IsTruncated><NextContinuationToken>%s</NextContinuationToken><NextKeyMarker>%[2]s</NextKeyMarker>%s</Result>",
		len(page) < len(entries), c.token, strings.Join(page, ""))
}

func keysOf(objects []rsm.Object) (keys []string) {
	for _, o := range objects {
		keys = append(keys, o.Key)
	}
	return keys
}

func TestACutListingGoesOnAfterItsLastKey(t *testing.T) {
	keys := []string{"0/a", "0/b", "1/a", "1/b", "10/a", "10/b", "2", "3", "4", "5/a", "6/a", "7/a"}
	s := storeAt(t, cutter{keys: keys}.serve)
	objects, err := collect(s.List(t.Context(), "", "0/a"))
	if err != nil || !slices.Equal(keysOf(objects), keys[1:]) {
		t.Errorf("List gave %v: %v", keysOf(objects), err)
	}
	folders, err := collect(s.Folders(t.Context(), ""))
	if err != nil || !slices.Equal(folders, []string{"0/", "1/", "10/", "5/", "6/", "7/"}) {
		t.Errorf("Folders gave %v: %v", folders, err)
	}

	open := []string{"a", "b", "c", "c", "d", "e", "e", "f"}
	uploads, err := collect(storeAt(t, cutter{keys: open}.serve).Uploads(t.Context()))
	if err != nil || !slices.Equal(keysOf(uploads), open) {
		t.Errorf("Uploads gave %v: %v", keysOf(uploads), err)
	}
}

func TestACutListingFailsWhereItCannotGoOn(t *testing.T) {
	sorted := []string{"a/0", "b/0", "c/0", "d/0", "e/0"}
	for name, store := range map[string]cutter{
		"OutOfOrder":   {keys: []string{"b/0", "a/0", "e/0", "c/0", "d/0"}},
		"IgnoresStart": {keys: sorted, ignoresStart: true},
		"RepeatsToken": {keys: sorted, ignoresStart: true, token: "same"},
	} {
		t.Run(name, func(t *testing.T) {
			s := storeAt(t, store.serve)
			wantCut(t, "List", len(sorted), s.List(t.Context(), "", ""))
			wantCut(t, "Folders", len(sorted), s.Folders(t.Context(), ""))
			wantCut(t, "Uploads", len(sorted), s.Uploads(t.Context()))
		})
	}
	t.Run("InsideOneKey", func(t *testing.T) {
		s := storeAt(t, cutter{keys: []string{"a", "a", "a", "a"}}.serve)
		wantCut(t, "Uploads", 4, s.Uploads(t.Context()))
	})
}

// wantCut stops after most entries, so that a listing that goes round in a circle fails too.
func wantCut[T any](t *testing.T, call string, most int, listing iter.Seq2[T, error]) {
	t.Helper()
	count := 0
	var last error
	for _, err := range listing {
		last = err
		count++
		if count > most {
			break
		}
	}
	if last == nil || !strings.Contains(last.Error(), "cut a listing short") {
		t.Errorf("%s ended after %d entries with %v", call, count, last)
	}
}

func TestAListingWhoseBodyEndsEarlyFails(t *testing.T) {
	s := storeAt(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "<Result><IsTruncated>false</IsTruncated><Contents><Key>a</Key></Contents><Upload><Key>a</Key></Upload>")
	})
	if objects, err := collect(s.List(t.Context(), "", "")); err == nil {
		t.Errorf("List gave %v", objects)
	}
	if uploads, err := collect(s.Uploads(t.Context())); err == nil {
		t.Errorf("Uploads gave %v", uploads)
	}
}
