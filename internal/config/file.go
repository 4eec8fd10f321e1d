package config

import (
	"bytes"
	"fmt"
	"os"

	"github.com/magiconair/properties"
)

// ReadFile reads a broker's server.properties as the broker does: in ISO
// 8859-1, with escapes, continued lines, and the variables of its config.providers.
func ReadFile(path string) (map[string]string, error) {
	settings, err := readProperties(path, properties.ISO_8859_1)
	if err != nil {
		return nil, fmt.Errorf("%w; give the path of the broker's server.properties", err)
	}
	return settings, resolve(settings)
}

func readProperties(path string, encoding properties.Encoding) (map[string]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The library knows a continued line only by "\n".
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: encoding, DisableExpansion: true}
	p, err := loader.LoadBytes(append(bytes.TrimPrefix(data, []byte("\ufeff")), '\n', '\n'))
	if err != nil {
		return nil, fmt.Errorf("%s is not a properties file: %w", path, err)
	}
	return p.Map(), nil
}
