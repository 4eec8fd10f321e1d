package integration

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/s3store"
)

func openStore(t *testing.T, b *lab.Bucket, o s3store.Options) *s3store.Store {
	t.Helper()
	o.Bucket, o.PathStyle = b.Name, true // the keys come from the SDK's own chain
	s, err := s3store.New(t.Context(), o)
	check(t, err)
	return s
}

func TestStoreContract(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, kind string) {
		b := newBucket(t, kind)
		fake.CheckStore(t, openStore(t, b, s3store.Options{Endpoint: b.Endpoint}))
	})
}

func once(f lab.Fault) lab.Fault {
	var first sync.Once
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		chosen := false
		first.Do(func() { chosen = true })
		if chosen {
			f(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func TestStoreOverABadNetwork(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, kind string) {
		b := newBucket(t, kind)
		proxy := lab.NewProxy(b.Endpoint)
		proxy.Start()
		defer proxy.Close()
		s, ctx := openStore(t, b, s3store.Options{Endpoint: proxy.URL}), bounded(t)

		t.Run("LostRepliesLeaveNoUpload", func(t *testing.T) {
			for range 2 { // the first upload also tries the store's checksums
				proxy.SetFault(once(lab.LoseReply))
				upload, err := s.Begin(ctx, "lost")
				check(t, err)
				tag, err := s.PutPart(ctx, "lost", upload, 1, fake.Body([]byte("whole")))
				check(t, err)
				proxy.SetFault(once(lab.LoseReply))
				check(t, s.Complete(ctx, "lost", upload, []string{tag}))
				if open, err := b.OpenUploads(ctx, "lost"); open != 0 || err != nil {
					t.Errorf("%d uploads are open: %v", open, err)
				}
			}
		})
		t.Run("AlteredUploadIsRefused", func(t *testing.T) {
			proxy.SetFault(lab.FlipByte)
			err := s.Put(ctx, "altered", fake.Body([]byte("some bytes")))
			if _, missing := b.Get(ctx, "altered"); err == nil || missing == nil {
				t.Errorf("Put gave %v, and Get %v", err, missing)
			}
			proxy.SetFault(once(lab.FlipByte))
			check(t, s.Put(ctx, "altered", fake.Body([]byte("some bytes"))))
		})
		t.Run("NoListingIsNotAnEmptyOne", func(t *testing.T) {
			for name, fault := range map[string]lab.Fault{"cut": lab.CutBody, "blank": func(http.ResponseWriter, *http.Request, http.Handler) {}} {
				proxy.SetFault(fault)
				var last error
				for _, err := range s.List(ctx, "", "") {
					last = err
				}
				if last == nil {
					t.Errorf("a %s answer was taken for a listing", name)
				}
			}
		})
		t.Run("SilenceEndsACall", func(t *testing.T) {
			s := openStore(t, b, s3store.Options{Endpoint: proxy.URL, Silence: 300 * time.Millisecond})
			proxy.SetFault(lab.Hang)
			if err := s.Put(ctx, "silent", fake.Body([]byte("x"))); err == nil || !strings.Contains(err.Error(), "silent for 300ms") {
				t.Errorf("Put: %v", err)
			}
			proxy.SetFault(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
				_, _ = io.WriteString(w, "a start")
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			})
			body, err := openStore(t, b, s3store.Options{Endpoint: proxy.URL, Silence: 2 * time.Second}).Get(ctx, "lost", 0, -1)
			check(t, err)
			defer body.Close()
			if _, err := io.ReadAll(body); err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil {
				t.Errorf("a stalled body gave %v", err)
			}
		})
	})
}

func TestPartsCarryAChecksumThatTheStoreChecks(t *testing.T) {
	t.Parallel()
	const crc, md5 = "X-Amz-Checksum-Crc32c", "Content-Md5"
	onBothStores(t, func(t *testing.T, kind string) {
		b, ctx := newBucket(t, kind), bounded(t)
		proxy := lab.NewProxy(b.Endpoint)
		proxy.Start()
		defer proxy.Close()
		usual := map[string]string{lab.MinIO: crc, lab.SeaweedFS: md5}[kind]
		for key, c := range map[string]struct {
			options s3store.Options
			before  lab.Fault // of a first upload, which may fail
			want    string
		}{
			"usual":        {want: usual},
			"after-outage": {before: lab.Refuse, want: usual},
			"legacy":       {options: s3store.Options{AlwaysMD5: true}, want: md5},
			"old-store": {before: once(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				w.WriteHeader(http.StatusNotImplemented)
			}), want: md5},
		} {
			c.options.Endpoint = proxy.URL
			s := openStore(t, b, c.options)
			proxy.SetFault(c.before)
			if c.before != nil {
				_, _ = s.Begin(ctx, "first-"+key)
			}
			proxy.SetFault(nil)
			upload, err := s.Begin(ctx, key)
			check(t, err)
			checkAndAlter := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Header.Get(c.want) == "" || r.Header.Get(crc) != "" && r.Header.Get(md5) != "" {
					t.Errorf("%s: an upload carries %v, want only %s", key, r.Header, c.want)
				}
				lab.FlipByte(w, r, next)
			}
			large := strings.Repeat("large", 1<<18)
			proxy.SetFault(once(checkAndAlter))
			check(t, s.Put(ctx, "large-"+key, fake.Body([]byte(large))))
			if got, err := b.Get(ctx, "large-"+key); string(got) != large {
				t.Errorf("%s: a large object is stored altered: %v", key, err)
			}
			proxy.SetFault(once(checkAndAlter))
			tag, err := s.PutPart(ctx, key, upload, 1, fake.Body([]byte("whole")))
			check(t, err)
			check(t, s.Complete(ctx, key, upload, []string{tag}))
			if got, err := b.Get(ctx, key); string(got) != "whole" {
				t.Errorf("%s: stored %q: %v", key, got, err)
			}
			if open, err := b.OpenUploads(ctx, key); open != 0 || err != nil {
				t.Errorf("%s: %d uploads are open: %v", key, open, err)
			}
		}
	})
}

func TestStoreWithAPrivateCA(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, kind string) {
		b := newBucket(t, kind)
		proxy := lab.NewProxy(b.Endpoint)
		proxy.StartTLS()
		defer proxy.Close()
		bundle := filepath.Join(t.TempDir(), "ca.pem")
		check(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600))
		probe := func(bundle string) error {
			bucket, err := rsm.New(openStore(t, b, s3store.Options{Endpoint: proxy.URL, CABundle: bundle}), rsm.Options{})
			check(t, err)
			return bucket.Probe(bounded(t), "tls")
		}
		check(t, probe(bundle))
		if err := probe(""); err == nil || !strings.Contains(err.Error(), "CA bundle") {
			t.Errorf("with no bundle: %v", err)
		}
	})
}

func TestABucketInTheEndpointIsNamed(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, kind string) {
		b := newBucket(t, kind)
		bucket, err := rsm.New(openStore(t, b, s3store.Options{Endpoint: b.Endpoint + "/" + b.Name}), rsm.Options{})
		check(t, err)
		if err := bucket.Probe(bounded(t), "endpoint"); err == nil || !strings.Contains(err.Error(), "endpoint.url must name only the server") {
			t.Errorf("got %v", err)
		}
	})
}

func TestMinIOWithNoRightToListUploads(t *testing.T) {
	t.Parallel()
	b, ctx := newBucket(t, lab.MinIO), bounded(t)
	keys := keysUnder(t, b, strings.Replace(shippedPolicy(t, b), `"s3:ListBucketMultipartUploads", `, "", 1))
	s := openStore(t, b, s3store.Options{
		Endpoint: b.Endpoint, AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken,
	})
	_, err := s.Begin(ctx, "aborted")
	check(t, err)
	check(t, s.Abort(ctx, "aborted"))
	if open, err := b.OpenUploads(ctx, "aborted"); open != 0 || err != nil {
		t.Errorf("%d uploads are open: %v", open, err)
	}
	bucket, err := rsm.New(s, rsm.Options{})
	check(t, err)
	check(t, bucket.Probe(ctx, "shared"))
	wantText(t, fmt.Sprint(s.Inspect(ctx, "")), "allow s3:ListBucketMultipartUploads")
}

func TestMinIORefusesALongTopicNameWithARemedy(t *testing.T) {
	t.Parallel()
	b := newBucket(t, lab.MinIO)
	s := openStore(t, b, s3store.Options{Endpoint: b.Endpoint})
	const id = "-AAAAAAAAAAAAAAAAAAAAAA"
	check(t, s.Put(bounded(t), strings.Repeat("t", 232)+id+"/0/a.log", fake.Body(nil)))
	err := s.Put(bounded(t), strings.Repeat("t", 233)+id+"/0/a.log", fake.Body(nil))
	if err == nil || !strings.Contains(err.Error(), "at most 232 characters") {
		t.Errorf("got %v", err)
	}
}
