package dirstore

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/tierd/tierd/rsm"
)

// An entry is a file or a folder, with the key that it stands for. A folder's key ends with "/".
type entry struct {
	fs.DirEntry
	key, path string
}

func (e entry) object() (rsm.Object, error) {
	info, err := e.Info()
	if err != nil {
		return rsm.Object{}, err
	}
	return rsm.Object{Key: e.key, Size: info.Size(), Modified: info.ModTime()}, nil
}

// children returns the entries whose keys start with prefix and lie in the same
// folder as it, in the order of their keys.
func (f folder) children(prefix string) ([]entry, error) {
	parent, _ := path.Split(prefix)
	entries, err := f.read(pathOf(parent), parent)
	entries = slices.DeleteFunc(entries, func(e entry) bool { return !strings.HasPrefix(e.key, prefix) || e.path == uploadsFolder })
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return entries, err
}

// read returns the entries of dir, and puts keyPrefix before their names. It joins the names that [pathOf] has split.
func (f folder) read(dir, keyPrefix string) (entries []entry, err error) {
	found, err := fs.ReadDir(f.FS(), dir)
	if isAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, d := range found {
		e := entry{DirEntry: d, key: keyPrefix + d.Name(), path: path.Join(dir, d.Name())}
		if d.IsDir() && isHead(d.Name()) {
			rests, err := f.read(e.path, strings.TrimSuffix(e.key, splitMark))
			if err != nil {
				return nil, err
			}
			entries = append(entries, rests...)
			continue
		}
		if d.IsDir() {
			e.key += "/"
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// walk calls use for the files whose keys start with prefix and follow after, in the order of their keys.
func (f folder) walk(prefix, after string, use func(entry) error) error {
	entries, err := f.children(prefix)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.IsDir() {
			err = f.walk(e.key, after, use)
		} else if e.key > after {
			err = use(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// find calls use for the files of those keys that exist. Unlike walk, it does not read their folder, which may be large.
func (f folder) find(keys []string, use func(entry) error) error {
	for _, key := range keys {
		info, err := f.Lstat(pathOf(key))
		if isAbsent(err) {
			continue
		}
		if err == nil && !info.IsDir() {
			err = use(entry{DirEntry: fs.FileInfoToDirEntry(info), key: key, path: pathOf(key)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// errStopped ends a walk whose caller wants no more.
var errStopped = errors.New("the listing was stopped")

func isFailure(err error) bool { return err != nil && !errors.Is(err, errStopped) }

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		err := s.withFolder(ctx, func(f folder) error {
			use := func(e entry) error {
				o, err := e.object()
				if isAbsent(err) {
					return nil // It has just been deleted.
				}
				if err != nil {
					return err
				}
				if !yield(o, nil) {
					return errStopped
				}
				return nil
			}
			if keys := rsm.WantedKeys(ctx); keys != nil {
				return f.find(keys, use)
			}
			return f.walk(prefix, after, use)
		})
		if isFailure(err) {
			yield(rsm.Object{}, err)
		}
	}
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var entries []entry
		err := s.withFolder(ctx, func(f folder) (err error) {
			entries, err = f.children(prefix)
			return err
		})
		if err != nil {
			yield("", err)
			return
		}
		for _, e := range entries {
			if e.IsDir() && !yield(e.key, nil) {
				return
			}
		}
	}
}
