package dirstore_test

import (
	"bytes"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
)

const uploadsFolder = ".tierd-uploads"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keysOf(t *testing.T, listing iter.Seq2[rsm.Object, error]) (keys []string) {
	t.Helper()
	for o, err := range listing {
		must(t, err)
		keys = append(keys, o.Key)
	}
	return keys
}

// modesBelow returns the mode of each file and folder below dir, by its path.
func modesBelow(t *testing.T, dir string) map[string]fs.FileMode {
	t.Helper()
	modes := map[string]fs.FileMode{}
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		must(t, err)
		info, err := d.Info()
		must(t, err)
		modes[path] = info.Mode()
		return nil
	}))
	delete(modes, dir)
	return modes
}

func TestModes(t *testing.T) {
	for name, c := range map[string]struct {
		umask             int
		top, file, folder fs.FileMode
	}{
		"Private": {umask: 0, top: 0o777, file: 0o600, folder: 0o700},
		"Shared":  {umask: 0o077, top: 0o770 | fs.ModeSetgid, file: 0o660, folder: 0o770 | fs.ModeSetgid},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.Chmod(dir, c.top))
			before := syscall.Umask(c.umask)
			defer syscall.Umask(before)

			s, ctx := dirstore.New(dir), t.Context()
			must(t, s.Put(ctx, "put/0/a", fake.Body(nil)))
			must(t, s.Copy(ctx, "put/0/a", "copied/0/a"))
			for _, key := range []string{"joined/0/a", "open/0/a"} {
				upload, err := s.Begin(ctx, key)
				must(t, err)
				tag, err := s.PutPart(ctx, key, upload, 1, fake.Body(nil))
				must(t, err)
				if key == "joined/0/a" {
					must(t, s.Complete(ctx, key, upload, []string{tag}))
				}
			}
			for path, mode := range modesBelow(t, dir) {
				want := c.file
				if mode.IsDir() {
					want = c.folder | fs.ModeDir
				}
				if mode != want {
					t.Errorf("%s has the mode %v, want %v", path, mode, want)
				}
			}
		})
	}
}

// A watched reader lets a test look at the store in the middle of a write.
type watched struct {
	io.ReadSeeker
	look func()
}

func (w watched) Read(p []byte) (int, error) {
	w.look()
	return w.ReadSeeker.Read(p)
}

// crashedWrite returns a folder with what kill -9 would leave of a Put of key.
func crashedWrite(t *testing.T, key string) string {
	live, left := t.TempDir(), t.TempDir()
	body := fake.Body([]byte("x"))
	body.ReadSeeker = watched{body.ReadSeeker, func() { must(t, os.CopyFS(left, os.DirFS(live))) }}
	must(t, dirstore.New(live).Put(t.Context(), key, body))
	if rest := modesBelow(t, filepath.Join(live, uploadsFolder)); len(rest) > 0 {
		t.Errorf("a write that went well left %v", rest)
	}
	return left
}

func TestWhatACrashLeavesGoesByItsKey(t *testing.T) {
	const key = "a/0/x.log"
	for name, remove := range map[string]func(*dirstore.Store) error{
		"Abort":  func(s *dirstore.Store) error { return s.Abort(t.Context(), key) },
		"Delete": func(s *dirstore.Store) error { return s.Delete(t.Context(), []string{key}) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := crashedWrite(t, key)
			s := dirstore.New(dir)
			if open := keysOf(t, s.Uploads(t.Context())); !slices.Equal(open, []string{key}) {
				t.Errorf("the open uploads are %v", open)
			}
			if objects := keysOf(t, s.List(t.Context(), "", "")); objects != nil {
				t.Errorf("the objects are %v", objects)
			}
			must(t, remove(s))
			if rest := modesBelow(t, filepath.Join(dir, uploadsFolder)); len(rest) > 0 {
				t.Errorf("%v are left", rest)
			}
		})
	}
}

func TestScratchFilesGoOnceTheyAreOld(t *testing.T) {
	dir := crashedWrite(t, "crashed")
	s := dirstore.New(dir)
	keyless, recent := filepath.Join(dir, uploadsFolder, "OLDSCRATCH"), filepath.Join(dir, uploadsFolder, "NEWSCRATCH")
	must(t, os.WriteFile(keyless, nil, 0o600))
	slow, err := s.Begin(t.Context(), "slow")
	must(t, err)
	long := time.Now().Add(-25 * time.Hour)
	for path := range modesBelow(t, dir) {
		must(t, os.Chtimes(path, long, long))
	}
	must(t, os.WriteFile(recent, nil, 0o600))
	tag, err := s.PutPart(t.Context(), "slow", slow, 1, fake.Body(nil))
	must(t, err)

	must(t, s.Abort(t.Context(), "another"))
	must(t, s.Complete(t.Context(), "slow", slow, []string{tag}))
	rest := modesBelow(t, filepath.Join(dir, uploadsFolder))
	if _, kept := rest[recent]; !kept || len(rest) != 1 {
		t.Errorf("%v are left, want only %s", rest, recent)
	}
}

func TestAWriteOutlivesOthersOfItsKey(t *testing.T) {
	s, ctx := dirstore.New(t.TempDir()), t.Context()
	body := fake.Body([]byte("x"))
	body.ReadSeeker = watched{body.ReadSeeker, func() {
		must(t, s.Put(ctx, "key", fake.Body(nil)))
		upload, err := s.Begin(ctx, "key")
		must(t, err)
		must(t, s.Complete(ctx, "key", upload, nil))
	}}
	must(t, s.Put(ctx, "key", body))
	wantObject(t, s, "key", body.Content)
}

func wantObject(t *testing.T, s *dirstore.Store, key string, want []byte) {
	t.Helper()
	body, err := s.Get(t.Context(), key, 0, -1)
	must(t, err)
	defer body.Close()
	got, err := io.ReadAll(body)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s holds %q, want %q: %v", key, got, want, err)
	}
}

func TestDeleteTriesEveryKey(t *testing.T) {
	s, ctx := dirstore.New(t.TempDir()), t.Context()
	for _, key := range []string{"a", "full/kept", "z"} {
		must(t, s.Put(ctx, key, fake.Body(nil)))
	}
	// Even root cannot remove a folder that holds a file.
	if err := s.Delete(ctx, []string{"a", "full", "z"}); err == nil {
		t.Error("Delete succeeded")
	}
	if left := keysOf(t, s.List(ctx, "", "")); !slices.Equal(left, []string{"full/kept"}) {
		t.Errorf("%v are left", left)
	}
}

func TestLongNames(t *testing.T) {
	const id = "-AAAAAAAAAAAAAAAAAAAAAA"
	topic := strings.Repeat("t", 249)
	folders := []string{
		topic[:232] + id + "/", // This is the longest that fits.
		topic[:233] + id + "/",
		topic[:244] + "-/",
		topic[:244] + ".tierd-more/",
		topic + id + "/",
		topic + "t" + id + "/",
		topic[:244] + "u/",
		"x" + strings.Repeat("é", 400) + "/",
	}
	var keys []string
	for _, folder := range folders {
		keys = append(keys, folder+"0/a.log", folder+"1/"+topic+topic, "tierd-topics/"+folder+"0.json")
	}
	slices.Sort(keys)
	dir := t.TempDir()
	s, ctx := dirstore.New(dir), t.Context()
	for _, key := range keys {
		must(t, s.Put(ctx, key, fake.Body([]byte(key))))
	}
	for _, key := range keys {
		wantObject(t, s, key, []byte(key))
	}
	_, err := os.Stat(filepath.Join(dir, folders[0], "0/a.log"))
	must(t, err)

	for _, prefix := range []string{"", topic, folders[4], "tierd-topics/" + topic} {
		for _, after := range []string{"", keys[len(keys)/2]} {
			want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) || key <= after })
			if got := keysOf(t, s.List(ctx, prefix, after)); !slices.Equal(got, want) {
				t.Errorf("List(%q, %q) gave %q, want %q", prefix, after, got, want)
			}
		}
	}
	for prefix, want := range map[string][]string{"tt": folders[:7], topic: folders[4:6], folders[4]: {folders[4] + "0/", folders[4] + "1/"}} {
		var got []string
		for folder, err := range s.Folders(ctx, prefix) {
			must(t, err)
			got = append(got, folder)
		}
		if !slices.Equal(got, want) {
			t.Errorf("Folders(%q) gave %q, want %q", prefix, got, want)
		}
	}

	must(t, s.Copy(ctx, folders[4]+"0/a.log", folders[5]+"0/a.log"))
	wantObject(t, s, folders[5]+"0/a.log", []byte(folders[4]+"0/a.log"))
	must(t, s.Delete(ctx, keys))
	if rest := modesBelow(t, dir); len(rest) != 1 {
		t.Errorf("%v are left, want only the folder of uploads", rest)
	}
}
