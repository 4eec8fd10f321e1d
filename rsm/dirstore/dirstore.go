// Package dirstore is an [rsm.Store] in a folder, such as a network file
// system that every broker mounts. A key is a path below the folder.
//
// Files and folders are made for their owner alone. If the store's folder has
// the setgid bit, its group gets the same access.
package dirstore

import (
	"cmp"
	"context"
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
func (s *Store) in(ctx context.Context, do func(folder) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return fmt.Errorf("the store's folder cannot be opened (%s); create or mount it", err.Error()) // not fs.ErrNotExist
	}
	defer root.Close()
	err = do(folder{root})
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run as the user who owns the store's files, or share them through a group and the setgid bit of the store's folder", err)
	}
	return err
}

// write makes a file durable under its key, or leaves none.
func (f folder) write(key string, content func(io.Writer) error) error {
	upload, err := f.begin(key)
	if err != nil {
		return err
	}
	defer f.end(key, upload)
	return f.publish(key, upload, content)
}

// publish writes the object of an upload, and gives it its name once it is durable.
func (f folder) publish(key, upload string, content func(io.Writer) error) error {
	scratch, name := uploadFile(key, upload, objectFile), pathOf(key)
	file, err := f.create(scratch)
	if err != nil {
		return err
	}
	if err := errors.Join(content(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := f.inFolder(path.Dir(name), func() error { return f.Rename(scratch, name) }); err != nil {
		return err
	}
	return f.syncAbove(name)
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

func (f folder) appendFile(w io.Writer, name string) (int64, error) {
	file, err := f.Open(name)
	if err != nil {
		return 0, missing(err)
	}
	defer file.Close()
	return io.Copy(w, file)
}

func missing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return rsm.ErrNoObject
	}
	return err
}

// Put implements [rsm.Store].
func (s *Store) Put(ctx context.Context, key string, body rsm.Body) error {
	return s.in(ctx, func(f folder) error { return f.write(key, checked(body)) })
}

// Copy implements [rsm.Store].
func (s *Store) Copy(ctx context.Context, from, to string) error {
	return s.in(ctx, func(f folder) error {
		return f.write(to, func(w io.Writer) error {
			_, err := f.appendFile(w, pathOf(from))
			return err
		})
	})
}

// Get implements [rsm.Store].
func (s *Store) Get(ctx context.Context, key string, off, n int64) (body io.ReadCloser, err error) {
	err = s.in(ctx, func(f folder) error {
		file, err := f.Open(pathOf(key))
		if err != nil {
			return missing(err)
		}
		if n < 0 {
			body = file
			return nil
		}
		info, err := file.Stat()
		if err != nil || off >= info.Size() {
			return errors.Join(err, file.Close(), io.ErrUnexpectedEOF)
		}
		body = struct {
			io.Reader
			io.Closer
		}{io.NewSectionReader(file, off, n), file}
		return nil
	})
	return body, err
}

// Delete implements [rsm.Store]. It tries every key, and returns the first
// failure. It also removes the keys' unfinished writes, and the folders that become empty.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	return s.in(ctx, func(f folder) error {
		var first error
		for _, key := range keys {
			abortErr := f.abort(key)
			removeErr := f.remove(pathOf(key))
			first = cmp.Or(first, removeErr, abortErr)
		}
		return first
	})
}
