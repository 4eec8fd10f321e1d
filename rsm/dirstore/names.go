package dirstore

import (
	"path"
	"strings"
	"unicode/utf8"
)

// File systems take names of at most 255 bytes, and a topic's name with its id
// may have 272. So a longer name is split: its head, with a mark, names a folder
// that holds the rest. That can be reversed, so a listing needs no other record.
const (
	maxName   = 255
	splitMark = ".tierd-more"
	maxHead   = maxName - len(splitMark)
	// A head ends between two characters, so it may be a little shorter.
	minHead = maxHead - (utf8.UTFMax - 1)
)

// pathOf returns where key lies below the store's folder.
func pathOf(key string) string {
	var names []string
	for name := range strings.SplitSeq(key, "/") {
		// A name that looks like a head is split too, so that no two keys share a path.
		for len(name) > maxName || isHead(name) {
			at := maxHead
			for at > minHead && !utf8.RuneStart(name[at]) {
				at--
			}
			names = append(names, name[:at]+splitMark)
			name = name[at:]
		}
		names = append(names, name)
	}
	return path.Clean(strings.Join(names, "/"))
}

func isHead(name string) bool {
	return strings.HasSuffix(name, splitMark) && len(name) >= minHead+len(splitMark)
}
