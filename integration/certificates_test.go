package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

const storePassword = "store-password"

// certificates writes a CA, and an identity that it has signed for 127.0.0.1, in every
// form that Kafka reads. Java's keytool and OpenSSL make them, as they do for users.
// Where OpenSSL is missing, Go's libraries stand in for it.
func certificates(t *testing.T) (path func(name string) string) {
	dir := t.TempDir()
	path = func(name string) string { return filepath.Join(dir, name) }
	write := func(name, kind string, der []byte, err error) {
		check(t, err)
		check(t, os.WriteFile(path(name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	from, to := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, NotBefore: from, NotAfter: to, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "tierd"}, NotBefore: from, NotAfter: to, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	write("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	write("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	write("key.pem", "PRIVATE KEY", der, err)

	const alias = "1" // Java gives this to a key that has none.
	if installed(t, "openssl") {
		mustRun(t, "openssl", "pkcs8", "-topk8", "-in", path("key.pem"), "-out", path("locked.pem"), "-passout", "pass:key-password")
		mustRun(t, "openssl", "pkcs12", "-export", "-in", path("cert.pem"), "-inkey", path("key.pem"), "-certfile", path("ca.pem"),
			"-name", alias, "-out", path("openssl.p12"), "-passout", "pass:"+storePassword)
	} else {
		der, err = pkcs8.MarshalPrivateKey(key, []byte("key-password"), nil)
		write("locked.pem", "ENCRYPTED PRIVATE KEY", der, err)
		store, err := pkcs12.Modern2023.Encode(key, readCertificate(t, path("cert.pem")), []*x509.Certificate{readCertificate(t, path("ca.pem"))}, storePassword)
		check(t, err)
		check(t, os.WriteFile(path("openssl.p12"), store, 0o600))
	}
	for kind, keyPassword := range map[string]string{"JKS": "key-password", "PKCS12": storePassword} {
		mustRun(t, "keytool", "-importcert", "-noprompt", "-file", path("ca.pem"), "-keystore", path("trust."+kind), "-storetype", kind, "-storepass", storePassword)
		mustRun(t, "keytool", "-importkeystore", "-srckeystore", path("openssl.p12"), "-srcstorepass", storePassword, "-srcalias", alias,
			"-destkeystore", path("key."+kind), "-deststoretype", kind, "-deststorepass", storePassword, "-destkeypass", keyPassword)
	}
	check(t, os.WriteFile(path("both.pem"), []byte(readText(t, path("key.pem"))+readText(t, path("cert.pem"))), 0o600))
	return path
}

func readCertificate(t *testing.T, path string) *x509.Certificate {
	t.Helper()
	block, _ := pem.Decode([]byte(readText(t, path)))
	certificate, err := x509.ParseCertificate(block.Bytes)
	check(t, err)
	return certificate
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}
