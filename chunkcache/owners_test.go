package chunkcache_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/chunkcache"
)

func wantOwners(t *testing.T, c *chunkcache.Cache, want ...string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(c.Owners())); !slices.Equal(got, want) {
		t.Errorf("the owners are %q, want %q", got, want)
	}
}

func TestAnOwnersChunksAreDroppedAfterARestart(t *testing.T) {
	inBubble(t, 8, func(t *testing.T, c *chunkcache.Cache, o chunkcache.Options) {
		first, second, kept := newSource('a', 2*chunk), newSource('b', 100), newSource('k', 100)
		first.Owner = strings.Repeat("\x00/\xff.", chunkcache.MaxOwner/4)
		second.Owner = first.Owner
		for _, s := range []*source{first, second, kept} {
			s.read(t, c, 0, s.Blocks())
		}
		must(t, c.Close())

		c = open(t, o)
		wantOwners(t, c, first.Owner, kept.Owner)
		c.DropOwner(first.Owner)
		wantOwners(t, c, kept.Owner)
		if paths, _ := files(o.Dir); len(paths) != 1 {
			t.Errorf("%v are left", paths)
		}
		kept.read(t, c, 0, 1)
		kept.expect(t, "0-1")
	})
}

func TestADownloadUnderWayLeavesNoFileOfADroppedOwner(t *testing.T) {
	inBubble(t, 8, func(t *testing.T, c *chunkcache.Cache, o chunkcache.Options) {
		s := newSource('a', chunk)
		s.delay = time.Second
		c.Prefetch(s.Object, 0, s.Blocks())
		synctest.Wait()
		c.DropOwner(s.Owner)
		time.Sleep(time.Minute)
		s.expect(t, "0-16")
		if paths, _ := files(o.Dir); len(paths) != 0 {
			t.Errorf("%v are left", paths)
		}
	})
}

func TestOwnersAreFoundInAFolderThatWasInUseAtTheStart(t *testing.T) {
	inBubble(t, 8, func(t *testing.T, c *chunkcache.Cache, o chunkcache.Options) {
		s := newSource('a', 100)
		s.read(t, c, 0, 1)
		successor := open(t, o)
		must(t, c.Close())
		time.Sleep(time.Minute)
		wantOwners(t, successor, s.Owner)
	})
}

func TestAnOwnerThatIsTooLongIsRefused(t *testing.T) {
	inBubble(t, 8, func(t *testing.T, c *chunkcache.Cache, _ chunkcache.Options) {
		s := newSource('a', 100)
		s.Owner = strings.Repeat("x", chunkcache.MaxOwner+1)
		c.Prefetch(s.Object, 0, 1)
		if _, err := c.AppendBlock(t.Context(), nil, s.Object, 0); err == nil {
			t.Error("it was read")
		}
		wantOwners(t, c)
	})
}
