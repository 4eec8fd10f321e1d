// Package dirstore is an [rsm.Store] in a folder, such as a network file
// system that every broker mounts. A key is a path below the folder.
package dirstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/tierd/tierd/rsm"
)

// A Store is one folder. Calls block as long as its file system does.
type Store struct{ dir string }

// New returns a Store in dir, which must exist when it is used.
func New(dir string) *Store { return &Store{dir} }

// in opens the folder anew each time: one that is missing must be an error,
// and never look like an empty store.
func (s *Store) in(ctx context.Context, do func(*os.Root) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return fmt.Errorf("the store's folder cannot be opened (%s); create or mount it", err.Error()) // not fs.ErrNotExist
	}
	defer root.Close()
	return do(root)
}

// write makes a file durable under its name, or leaves none.
func write(root *os.Root, name string, content func(io.Writer) error) error {
	scratch := path.Join(uploadsFolder, rand.Text())
	if err := root.MkdirAll(uploadsFolder, 0o777); err != nil {
		return err
	}
	f, err := root.Create(scratch)
	if err != nil {
		return err
	}
	defer func() { _ = root.Remove(scratch) }() // gone after the rename
	if err := errors.Join(content(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	for range 3 { // a delete may remove the empty folder in between
		if err = root.MkdirAll(path.Dir(name), 0o777); err == nil {
			err = root.Rename(scratch, name)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	for dir := name; err == nil && dir != "."; {
		dir = path.Dir(dir)
		if f, err = root.Open(dir); err == nil {
			err = errors.Join(f.Sync(), f.Close())
		}
	}
	return err
}

func checked(body rsm.Body) func(io.Writer) error {
	return func(w io.Writer) error {
		sum := crc32.NewIEEE()
		if _, err := io.CopyN(io.MultiWriter(w, sum), body, int64(len(body.Content))); err != nil {
			return err
		}
		if sum.Sum32() != crc32.ChecksumIEEE(body.Content) {
			return errors.New("the bytes do not match their digest")
		}
		return nil
	}
}

func appendFile(root *os.Root, w io.Writer, name string) (int64, error) {
	f, err := root.Open(name)
	if err != nil {
		return 0, missing(err)
	}
	defer f.Close()
	return io.Copy(w, f)
}

func missing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return rsm.ErrNoObject
	}
	return err
}

// Put implements [rsm.Store].
func (s *Store) Put(ctx context.Context, key string, body rsm.Body) error {
	return s.in(ctx, func(root *os.Root) error { return write(root, key, checked(body)) })
}

// Copy implements [rsm.Store].
func (s *Store) Copy(ctx context.Context, from, to string) error {
	return s.in(ctx, func(root *os.Root) error {
		return write(root, to, func(w io.Writer) error {
			_, err := appendFile(root, w, from)
			return err
		})
	})
}

// Get implements [rsm.Store].
func (s *Store) Get(ctx context.Context, key string, off, n int64) (body io.ReadCloser, err error) {
	err = s.in(ctx, func(root *os.Root) error {
		f, err := root.Open(key)
		if body = f; err != nil || n < 0 {
			return missing(err)
		}
		if info, err := f.Stat(); err != nil || off >= info.Size() {
			return errors.Join(err, f.Close(), io.ErrUnexpectedEOF)
		}
		body = struct {
			io.Reader
			io.Closer
		}{io.NewSectionReader(f, off, n), f}
		return nil
	})
	return body, err
}

// Delete implements [rsm.Store]. It also removes the folders that become empty.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	return s.in(ctx, func(root *os.Root) error {
		for _, key := range keys {
			if err := root.Remove(key); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			for dir := path.Dir(key); dir != "." && root.Remove(dir) == nil; {
				dir = path.Dir(dir)
			}
		}
		return nil
	})
}
