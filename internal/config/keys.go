// Package config turns a broker's settings into the options of tierd's parts.
//
// A bad value, or a key that tierd cannot honour safely, is an error of one
// line that names the key and the fix. A key that does nothing is a warning.
// Neither ever repeats a secret.
package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// The prefixes that the broker cuts from the keys of each half of the plugin.
const (
	StoragePrefix  = "rsm.config."
	MetadataPrefix = "rlmm.config."
)

// keys reads settings, and remembers the first error and which keys were asked for.
type keys struct {
	prefix   string
	values   map[string]string
	live     map[string]bool // false for a key that is known, but not worth suggesting
	err      error
	warnings []string
}

func newKeys(prefix string, values map[string]string) *keys {
	k := &keys{prefix: prefix, values: values, live: map[string]bool{}}
	// The shim reads these itself.
	k.text("daemon.path")
	k.text("daemon.socket")
	return k
}

func (k *keys) fail(key, format string, args ...any) {
	if k.err == nil {
		k.err = fmt.Errorf("%s%s %s", k.prefix, key, fmt.Sprintf(format, args...))
	}
}

func (k *keys) bad(key, fix string) { k.fail(key, "is %.80q; %s", k.text(key), fix) }

// text is trimmed, as Kafka trims its own settings. Empty means not set.
func (k *keys) text(key string) string {
	k.live[key] = true
	return strings.TrimSpace(k.values[key])
}

func (k *keys) number(key string, fallback, least, most int64) int64 {
	text := k.text(key)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		fix := fmt.Sprintf("use a whole number from %d to %d", least, most)
		if most >= unbounded {
			fix = fmt.Sprintf("use a whole number, %d or more", least)
		}
		k.bad(key, fix+", with no unit")
		return fallback
	}
	return n
}

// unbounded is beyond any disk, and any process's life in milliseconds.
const unbounded = 1<<63 - 1

// limit is a number for which -1 means no limit.
func (k *keys) limit(key string, fallback, least int64) int64 {
	if k.text(key) == "-1" {
		return unbounded
	}
	return k.number(key, fallback, least, unbounded)
}

func milliseconds(n int64) time.Duration {
	return time.Duration(min(n, unbounded/int64(time.Millisecond))) * time.Millisecond
}

func (k *keys) flag(key string, fallback bool) bool {
	return k.oneOf(key, strconv.FormatBool(fallback), "true", "false") == "true"
}

// oneOf ignores case, and returns the choice as it is spelled here.
func (k *keys) oneOf(key, fallback string, choices ...string) string {
	text := k.text(key)
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); i >= 0 {
		return choices[i]
	}
	if text != "" {
		k.bad(key, "use "+strings.Join(choices, " or "))
	}
	return fallback
}

// under returns the keys that are set and start with prefix, and marks them as known.
func (k *keys) under(prefix string) (found []string) {
	for _, key := range slices.Sorted(maps.Keys(k.values)) {
		if _, known := k.live[key]; !known && strings.HasPrefix(key, prefix) {
			k.live[key] = false
			found = append(found, key)
		}
	}
	return found
}

// dead warns of the keys under each prefix that nothing has asked for.
func (k *keys) dead(why string, prefixes ...string) {
	for _, prefix := range prefixes {
		for _, key := range k.under(prefix) {
			k.warnings = append(k.warnings, fmt.Sprintf("%s%s has no effect: %s", k.prefix, key, why))
		}
	}
}

// finish warns of the keys that are left.
func (k *keys) finish() ([]string, error) {
	for _, key := range k.under("") {
		nearest, distance := "", 0
		for _, known := range slices.Sorted(maps.Keys(k.live)) {
			if d := levenshtein.ComputeDistance(key[:min(len(key), 200)], known); k.live[known] && (nearest == "" || d < distance) {
				nearest, distance = known, d
			}
		}
		k.warnings = append(k.warnings, fmt.Sprintf("%s%s is unknown, and ignored; the nearest key is %[1]s%[3]s", k.prefix, key, nearest))
	}
	return k.warnings, k.err
}

// fromBroker reads a key that the broker adds by itself.
func (k *keys) fromBroker(key string) string {
	k.live[key] = false
	return k.values[key]
}

func (k *keys) brokerID() int32 {
	id, err := strconv.ParseInt(k.fromBroker("broker.id"), 10, 32)
	if err != nil && k.err == nil {
		k.err = fmt.Errorf("the broker passed no broker.id; set node.id: %w", err)
	}
	return int32(id)
}
