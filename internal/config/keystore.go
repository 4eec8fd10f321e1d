package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// A store is a Java trust store or key store, in any of Kafka's three formats.
type store struct {
	content  []byte
	password string
}

var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	// Not encoding/pem: in a properties file, continued lines lose their line breaks.
	pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z ]+)-----([^-]+)-----END`)

	errNoCertificate = errors.New("it holds no certificate")
	errNoKey         = errors.New("it holds no private key in PKCS #8, with its certificate")
)

// pem returns the blocks whose type ends with kind.
func (s *store) pem(kind string) (blocks [][]byte) {
	for _, match := range pemBlock.FindAllSubmatch(s.content, -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(match[2])), ""))
		if err == nil && strings.HasSuffix(string(match[1]), kind) {
			blocks = append(blocks, der)
		}
	}
	return blocks
}

func (s *store) jks() (keystore.KeyStore, error) {
	ks := keystore.New(keystore.WithOrderedAliases())
	err := ks.Load(bytes.NewReader(s.content), []byte(s.password))
	return ks, err
}

func (s *store) trusted() ([]*x509.Certificate, error) {
	var ders [][]byte
	switch {
	case pemBlock.Match(s.content):
		ders = s.pem("CERTIFICATE")
	case bytes.HasPrefix(s.content, jksMagic):
		// Java reads a trust store with no password, and then skips its integrity check.
		ks, err := s.jks()
		if err != nil && s.password != "" {
			return nil, err
		}
		for _, alias := range ks.Aliases() {
			if entry, err := ks.GetTrustedCertificateEntry(alias); err == nil {
				ders = append(ders, entry.Certificate.Content)
			}
		}
	default:
		certificates, err := pkcs12.DecodeTrustStore(s.content, s.password)
		if err != nil { // one file may serve as both stores
			if _, leaf, chain, both := pkcs12.DecodeChain(s.content, s.password); both == nil {
				return append(chain, leaf), nil
			}
		}
		return certificates, err
	}
	if len(ders) == 0 {
		return nil, errNoCertificate
	}
	return x509.ParseCertificates(bytes.Join(ders, nil))
}

func (s *store) identity(keyPassword string) (id tls.Certificate, err error) {
	switch {
	case pemBlock.Match(s.content):
		keys := s.pem("PRIVATE KEY")
		if id.Certificate = s.pem("CERTIFICATE"); len(keys) == 0 || len(id.Certificate) == 0 {
			return id, errNoKey
		}
		if len(s.pem("ENCRYPTED PRIVATE KEY")) == 0 {
			keyPassword = ""
		}
		id.PrivateKey, _, err = pkcs8.ParsePrivateKey(keys[0], []byte(keyPassword))
		return id, err
	case bytes.HasPrefix(s.content, jksMagic):
		return s.jksIdentity(cmp.Or(keyPassword, s.password))
	}
	key, leaf, chain, err := pkcs12.DecodeChain(s.content, s.password)
	if err != nil {
		return id, err
	}
	id.PrivateKey = key
	for _, c := range append([]*x509.Certificate{leaf}, chain...) {
		id.Certificate = append(id.Certificate, c.Raw)
	}
	return id, nil
}

func (s *store) jksIdentity(keyPassword string) (id tls.Certificate, err error) {
	ks, err := s.jks()
	if err != nil {
		return id, err
	}
	for _, alias := range ks.Aliases() {
		if !ks.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := ks.GetPrivateKeyEntry(alias, []byte(keyPassword))
		if err != nil {
			return id, err
		}
		for _, c := range entry.CertificateChain {
			id.Certificate = append(id.Certificate, c.Content)
		}
		id.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
		return id, err
	}
	return id, errNoKey
}
