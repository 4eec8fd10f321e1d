package config

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"strings"
)

// minKeyBits is what wrapping a segment's key with SHA3-512 needs, rounded up to a usual size.
const minKeyBits = 2048

// keyRing returns no current pair if encryption is off. The pairs that are
// listed still open old segments then.
func (k *keys) keyRing() (current string, pairs map[string]*rsa.PrivateKey) {
	const id, list = "encryption.key.pair.id", "encryption.key.pairs"
	pairs = map[string]*rsa.PrivateKey{}
	for _, name := range splitList(k.text(list)) {
		if strings.Contains(name, ":") {
			k.bad(list, "an id cannot have a colon")
		}
		pairs[name] = k.keyPair(list + "." + name)
	}
	k.dead("its id is not in "+k.prefix+list, list+".")
	if current = k.text(id); !k.flag("encryption.enabled", false) {
		return "", pairs
	}
	if len(pairs) == 0 {
		k.fail(list, "is missing; list the ids of the key pairs, as encryption is on")
	} else if _, listed := pairs[current]; !listed {
		k.bad(id, "set it to the one of "+k.prefix+list+" that encrypts new segments")
	}
	return current, pairs
}

func (k *keys) keyPair(stem string) *rsa.PrivateKey {
	private := readKey[*rsa.PrivateKey](k, stem+".private.key.file", "an unencrypted PKCS#8 private key", x509.ParsePKCS8PrivateKey)
	public := readKey[*rsa.PublicKey](k, stem+".public.key.file", "an X.509 public key", x509.ParsePKIXPublicKey)
	switch {
	case private == nil || public == nil:
	case !public.Equal(private.Public()):
		k.bad(stem+".public.key.file", "it does not belong to the private key, which could not open what it encrypts")
	case public.N.BitLen() < minKeyBits:
		k.bad(stem+".private.key.file", "use a key of at least 2048 bits")
	}
	return private
}

func readKey[T any](k *keys, key, what string, parse func([]byte) (any, error)) (found T) {
	text, err := os.ReadFile(k.text(key))
	if err == nil {
		err = errors.New("it holds none")
		if block, _ := pem.Decode(bytes.TrimPrefix(text, []byte("\ufeff"))); block != nil {
			parsed, _ := parse(block.Bytes)
			if found, ok := parsed.(T); ok {
				return found
			}
		}
	}
	k.fail(key, "must name a PEM file with %s for RSA: %v", what, err)
	return found
}
