// Package fake has in-memory stand-ins for the store and the metadata topic,
// for tests that run in virtual time or fail every call in turn.
package fake

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/tierd/tierd/rsm"
)

// A Hook stands around each call of a fake. It may fail without calling do, or after it.
type Hook func(ctx context.Context, call string, do func() error) error

func (h Hook) around(ctx context.Context, call string, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if h == nil {
		return do()
	}
	return h(ctx, call, do)
}

// A Store is an [rsm.Store] that is as strict as S3: [CheckStore] holds both to one contract.
type Store struct {
	*contents
	hook Hook
}

type contents struct {
	mu      sync.Mutex
	objects map[string][]byte
	written map[string]time.Time
	keys    *btree.BTreeG[string]                // These are those of objects, so that a listing costs no more than it yields.
	uploads map[string]map[string]map[int][]byte // They are by key, upload and part.
	serial  int
}

// NewStore returns an empty Store.
func NewStore() *Store {
	const degree = 32
	return &Store{contents: &contents{
		objects: map[string][]byte{},
		written: map[string]time.Time{},
		keys:    btree.NewOrderedG[string](degree),
		uploads: map[string]map[string]map[int][]byte{},
	}}
}

// Through returns the same Store with a hook of its own, as one process sees it.
func (s *Store) Through(h Hook) *Store { return &Store{s.contents, h} }

// SetHook applies h to all calls from now on. A call is named like "Get <key>".
func (s *Store) SetHook(h Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = h
}

// Objects returns what the Store holds. Changing a value's bytes changes the object.
func (s *Store) Objects() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.objects)
}

// TopicObjects is Objects without those that only tie a cluster's metadata to the store, and without the change lists.
func (s *Store) TopicObjects() map[string][]byte {
	objects := s.Objects()
	maps.DeleteFunc(objects, func(key string, _ []byte) bool {
		return strings.Contains(key, "tierd-lives/") || strings.Contains(key, "tierd-changes/")
	})
	return objects
}

// Set writes an object, or with nil removes it, past the hook.
func (s *Store) Set(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(key, data)
	if data == nil {
		s.remove(key)
	}
}

// OpenUploads counts the unfinished multipart uploads.
func (s *Store) OpenUploads() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, uploads := range s.uploads {
		n += len(uploads)
	}
	return n
}

func (s *Store) call(ctx context.Context, name string, do func() error) error {
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	return hook.around(ctx, name, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return do()
	})
}

func (s *Store) write(key string, data []byte) {
	s.objects[key] = data
	s.written[key] = time.Now()
	s.keys.ReplaceOrInsert(key)
}

func (s *Store) remove(key string) {
	delete(s.objects, key)
	s.keys.Delete(key)
}

func receive(body rsm.Body) ([]byte, error) {
	data := make([]byte, len(body.Content))
	_, err := io.ReadFull(body, data)
	if err == nil && !bytes.Equal(data, body.Content) {
		err = errors.New("BadDigest")
	}
	return data, err
}

// Put implements [rsm.Store].
func (s *Store) Put(ctx context.Context, key string, body rsm.Body) error {
	data, err := receive(body)
	if err != nil {
		return err
	}
	return s.call(ctx, "Put "+key, func() error {
		s.write(key, data)
		return nil
	})
}

// Begin implements [rsm.Store].
func (s *Store) Begin(ctx context.Context, key string) (upload string, err error) {
	err = s.call(ctx, "Begin "+key, func() error {
		s.serial++
		upload = fmt.Sprint(s.serial)
		if s.uploads[key] == nil {
			s.uploads[key] = map[string]map[int][]byte{}
		}
		s.uploads[key][upload] = map[int][]byte{}
		return nil
	})
	return upload, err
}

var errNoUpload = errors.New("NoSuchUpload")

// PutPart implements [rsm.Store].
func (s *Store) PutPart(ctx context.Context, key, upload string, number int, body rsm.Body) (string, error) {
	data, err := receive(body)
	if err != nil {
		return "", err
	}
	return fmt.Sprint("part ", number), s.call(ctx, "PutPart "+key, func() error {
		if s.uploads[key][upload] == nil {
			return errNoUpload
		}
		s.uploads[key][upload][number] = data
		return nil
	})
}

// Complete implements [rsm.Store].
func (s *Store) Complete(ctx context.Context, key, upload string, tags []string) error {
	return s.call(ctx, "Complete "+key, func() error {
		var whole []byte
		for i, tag := range tags {
			part, ok := s.uploads[key][upload][i+1]
			if !ok || tag != fmt.Sprint("part ", i+1) {
				return errNoUpload
			}
			if len(part) < rsm.MinPartSize && i < len(tags)-1 {
				return errors.New("EntityTooSmall")
			}
			whole = append(whole, part...)
		}
		s.write(key, whole)
		delete(s.uploads[key], upload)
		return nil
	})
}

// Abort implements [rsm.Store].
func (s *Store) Abort(ctx context.Context, key string) error {
	return s.call(ctx, "Abort "+key, func() error {
		delete(s.uploads, key)
		return nil
	})
}

// Get implements [rsm.Store]. Its call is named "Get <key> <off> <n>".
func (s *Store) Get(ctx context.Context, key string, off, n int64) (body io.ReadCloser, err error) {
	err = s.call(ctx, fmt.Sprint("Get ", key, " ", off, n), func() error {
		data, ok := s.objects[key]
		switch size := int64(len(data)); {
		case !ok:
			return rsm.ErrNoObject
		case n >= 0 && off >= size:
			return io.ErrUnexpectedEOF
		case n >= 0:
			data = data[off:min(off+n, size)]
		}
		body = io.NopCloser(bytes.NewReader(data))
		return nil
	})
	return body, err
}

// Delete implements [rsm.Store].
func (s *Store) Delete(ctx context.Context, keys []string) error {
	return s.call(ctx, "Delete "+strings.Join(keys, " "), func() error {
		for _, key := range keys {
			s.remove(key)
		}
		return nil
	})
}

// Copy implements [rsm.Store].
func (s *Store) Copy(ctx context.Context, from, to string) error {
	return s.call(ctx, "Copy "+from+" "+to, func() error {
		data, ok := s.objects[from]
		if !ok {
			return rsm.ErrNoObject
		}
		s.write(to, bytes.Clone(data))
		return nil
	})
}

// listing yields what find returns under the lock.
func (s *Store) listing(ctx context.Context, call string, find func() []rsm.Object) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		var found []rsm.Object
		if err := s.call(ctx, call, func() error { found = find(); return nil }); err != nil {
			yield(rsm.Object{}, err)
			return
		}
		slices.SortFunc(found, func(a, b rsm.Object) int { return strings.Compare(a.Key, b.Key) })
		for _, o := range found {
			if !yield(o, nil) {
				return
			}
		}
	}
}

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return s.listing(ctx, "List "+prefix, func() (found []rsm.Object) {
		s.keys.AscendGreaterOrEqual(max(prefix, after), func(key string) bool {
			matches := strings.HasPrefix(key, prefix)
			if matches && key > after {
				found = append(found, rsm.Object{Key: key, Size: int64(len(s.objects[key])), Modified: s.written[key]})
			}
			return matches
		})
		return found
	})
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for o, err := range s.listing(ctx, "List "+prefix, func() []rsm.Object { return s.folders(prefix) }) {
			if !yield(o.Key, err) {
				return
			}
		}
	}
}

// folders looks at one key of each folder.
func (s *Store) folders(prefix string) (found []rsm.Object) {
	for from, more := prefix, true; more; {
		more = false
		s.keys.AscendGreaterOrEqual(from, func(key string) bool {
			rest, matches := strings.CutPrefix(key, prefix)
			name, _, nested := strings.Cut(rest, "/")
			if !matches || !nested {
				return matches
			}
			found = append(found, rsm.Object{Key: prefix + name + "/"})
			from = prefix + name + "0" // This is the character after the slash.
			more = true
			return false
		})
	}
	return found
}

// Uploads implements [rsm.Store].
func (s *Store) Uploads(ctx context.Context) iter.Seq2[rsm.Object, error] {
	return s.listing(ctx, "Uploads", func() (found []rsm.Object) {
		for key, uploads := range s.uploads {
			if len(uploads) > 0 {
				found = append(found, rsm.Object{Key: key})
			}
		}
		return found
	})
}
