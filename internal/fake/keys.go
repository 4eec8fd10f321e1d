package fake

import (
	"crypto/rand"
	"crypto/rsa"
	"sync"
)

var keyPairs = sync.OnceValue(func() (pairs [3]*rsa.PrivateKey) {
	for i := range pairs {
		pairs[i], _ = rsa.GenerateKey(rand.Reader, 2048) // It never fails at this size.
	}
	return pairs
})

// KeyPair returns one of three, which stay the same while the process lives.
func KeyPair(i int) *rsa.PrivateKey { return keyPairs()[i] }
