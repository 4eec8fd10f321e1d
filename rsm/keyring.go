package rsm

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// ErrNoKey means that a segment is encrypted, and the key ring cannot open it.
var ErrNoKey = errors.New("the segment cannot be decrypted")

const dataKeySize = 32

// encryptionJSON holds a segment's own key, wrapped by a pair of the ring.
type encryptionJSON struct {
	// DataKey is the pair's id, a colon, and the wrapped key in base64.
	DataKey string `json:"dataKey"`
	AAD     []byte `json:"aad"`
}

func (e *encryptionJSON) pairID() string {
	id, _, _ := strings.Cut(e.DataKey, ":")
	return id
}

type keyRing struct {
	// current is the id of the pair that encrypts new segments. It is empty if they are not encrypted.
	current string
	pairs   map[string]*rsa.PrivateKey
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// newKey gives c a key of its own, and returns it wrapped, or nil if nothing is encrypted.
func (r keyRing) newKey(c *codec) (*encryptionJSON, error) {
	if r.current == "" {
		return nil, nil
	}
	random := make([]byte, 2*dataKeySize)
	_, _ = rand.Read(random) // It never fails.
	key, aad := random[:dataKeySize], random[dataKeySize:]
	aead, err := newAEAD(key)
	if err != nil {
		return nil, err
	}
	c.aad = aad
	c.aead = aead
	return r.wrap(key, aad)
}

func (r keyRing) wrap(key, aad []byte) (*encryptionJSON, error) {
	wrapped, err := rsa.EncryptOAEP(sha3.New512(), rand.Reader, &r.pairs[r.current].PublicKey, key, nil)
	if err != nil {
		return nil, fmt.Errorf("wrap a key with the pair %q: %w", r.current, err)
	}
	return &encryptionJSON{DataKey: r.current + ":" + base64.StdEncoding.EncodeToString(wrapped), AAD: aad}, nil
}

// unwrap gives c the key in e. A nil e means that the segment is not encrypted.
func (r keyRing) unwrap(c *codec, e *encryptionJSON) error {
	if e == nil {
		return nil
	}
	key, err := r.dataKey(e)
	if err != nil {
		return err
	}
	c.aad = e.AAD
	c.aead, err = newAEAD(key)
	return err
}

func (r keyRing) dataKey(e *encryptionJSON) ([]byte, error) {
	id, text, _ := strings.Cut(e.DataKey, ":")
	if r.pairs[id] == nil {
		return nil, fmt.Errorf("%w: it needs the key pair %.80q; add that pair to the key ring", ErrNoKey, id)
	}
	key, err := base64.StdEncoding.DecodeString(text)
	if err == nil {
		key, err = rsa.DecryptOAEP(sha3.New512(), nil, r.pairs[id], key, nil)
	}
	if err != nil || len(key) != dataKeySize {
		return nil, fmt.Errorf("%w: the key pair %q is not the one that had this id when it was written; put that one back", ErrNoKey, id)
	}
	return key, nil
}

// rewrap returns the key in e, wrapped by the current pair.
func (r keyRing) rewrap(e *encryptionJSON) (*encryptionJSON, error) {
	key, err := r.dataKey(e)
	if err != nil {
		return nil, err
	}
	return r.wrap(key, e.AAD)
}

// CurrentKeyPair returns the id of the pair that encrypts new segments. It is empty if they are not encrypted.
func (b *Bucket) CurrentKeyPair() string { return b.keys.current }

// KeyPairs returns a digest of the public key of each pair in the ring, by id.
func (b *Bucket) KeyPairs() map[string]string {
	digests := map[string]string{}
	for id, pair := range b.keys.pairs {
		digests[id] = fmt.Sprintf("%.8x", sha256.Sum256(pair.N.Bytes()))
	}
	return digests
}

// CheckKeyOf returns an error that matches [ErrNoKey] if the key ring cannot open the segment with that manifest.
func (b *Bucket) CheckKeyOf(m Manifest) error { return b.keys.unwrap(&codec{}, m.json.Encryption) }
