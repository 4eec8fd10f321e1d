package dirstore

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path"
	"strings"

	"github.com/tierd/tierd/rsm"
)

// walk visits the entries whose keys start with prefix. A folder's key ends with "/".
func (s *Store) walk(ctx context.Context, prefix string, visit func(key string, d fs.DirEntry) error) error {
	top := path.Dir(prefix + "x")
	return s.in(ctx, func(root *os.Root) error {
		return fs.WalkDir(root.FS(), top, func(key string, d fs.DirEntry, err error) error {
			switch wanted := strings.HasPrefix(key, prefix) && key != uploadsFolder; {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil || key == top:
				return err
			case wanted && d.IsDir():
				return visit(key+"/", d)
			case wanted:
				return visit(key, d)
			case d.IsDir():
				return fs.SkipDir
			}
			return nil
		})
	})
}

// List implements [rsm.Store].
func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		err := s.walk(ctx, prefix, func(key string, d fs.DirEntry) error {
			if d.IsDir() || key <= after {
				return nil
			}
			info, err := d.Info()
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err == nil && !yield(rsm.Object{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil) {
				return fs.SkipAll
			}
			return err
		})
		if err != nil {
			yield(rsm.Object{}, err)
		}
	}
}

// Folders implements [rsm.Store].
func (s *Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := s.walk(ctx, prefix, func(key string, d fs.DirEntry) error {
			if !d.IsDir() {
				return nil
			} else if !yield(key, nil) {
				return fs.SkipAll
			}
			return fs.SkipDir
		})
		if err != nil {
			yield("", err)
		}
	}
}
