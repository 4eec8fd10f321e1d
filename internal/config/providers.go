package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
)

// A variable is ${provider:key} or ${provider:path:key}.
var variable = regexp.MustCompile(`\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}`)

// resolve replaces the variables of the broker's config.providers, in the keys
// that tierd reads. As in Kafka, one of an undeclared provider is plain text.
func resolve(settings map[string]string) (err error) {
	declared := splitList(settings["config.providers"])
	for key, value := range settings {
		if !readByTierd.MatchString(key) {
			continue
		}
		settings[key] = variable.ReplaceAllStringFunc(value, func(text string) string {
			parts := variable.FindStringSubmatch(text)
			if !slices.Contains(declared, parts[1]) {
				return text
			}
			found, failure := provide(strings.TrimSpace(settings["config.providers."+parts[1]+".class"]), parts[2], parts[3])
			if failure != nil {
				err = cmp.Or(err, fmt.Errorf("%s: %s: %w", key, text, failure))
			}
			return found
		})
	}
	return err
}

var readByTierd = regexp.MustCompile(`^(rsm\.|rlmm\.|remote\.log\.|log\.dir|node\.id|broker\.id|listener\.security)|listeners$|inter\.broker\.(listener|protocol$)`)

func provide(class, path, key string) (string, error) {
	switch strings.TrimPrefix(class, "org.apache.kafka.common.config.provider.") {
	case "EnvVarConfigProvider":
		if value, ok := os.LookupEnv(key); ok {
			return value, nil
		}
		return "", fmt.Errorf("%s is not set; give tierd the broker's environment", key)
	case "FileConfigProvider":
		file, err := readProperties(path, properties.UTF8)
		if value, ok := file[key]; ok || err != nil {
			return value, err
		}
		return "", fmt.Errorf("%s has no such key; add it", path)
	case "DirectoryConfigProvider":
		value, err := os.ReadFile(filepath.Join(path, key))
		return string(value), err
	}
	return "", fmt.Errorf("tierd cannot run the provider %.100q; use Kafka's own for files, folders or the environment", class)
}
