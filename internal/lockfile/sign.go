package lockfile

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

// A Key is an Ed25519 public key. An nkey spells one key in several ways, as a
// user's, an account's or an operator's, so only this form may be compared.
type Key [ed25519.PublicKeySize]byte

// ParseKey reads a public nkey. Its errors never repeat the text, which may be a seed.
func ParseKey(text string) (Key, error) {
	if strings.HasPrefix(text, "S") {
		return Key{}, errors.New("this is a secret seed; give its public key, and replace the seed if others have seen it")
	}
	prefix := nkeys.Prefix(text)
	raw, err := nkeys.Decode(prefix, []byte(text))
	if err != nil || len(raw) != len(Key{}) || !nkeys.IsValidPublicKey(text) || prefix == nkeys.PrefixByteCurve {
		return Key{}, errors.New("this is not a public nkey, which is 56 characters such as `toolhost keygen` prints")
	}
	return Key(raw), nil
}

// ReadSeed reads a signing key from a seed file or a NATS credentials file.
func ReadSeed(path string) (nkeys.KeyPair, error) {
	data, err := yamlfile.ReadFile(os.OpenFile, path, 64<<10)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key %s: %w", path, yamlfile.Cause(err))
	}
	if text, err := yamlfile.Text(path, data); err == nil {
		for _, word := range bytes.Fields(text) {
			if prefix, _, err := nkeys.DecodeSeed(word); err == nil && prefix != nkeys.PrefixByteCurve {
				return nkeys.FromSeed(word)
			}
		}
	}
	return nil, fmt.Errorf("%s holds no nkey seed, which starts with S; `toolhost keygen` makes one", path)
}

// CreateSeed writes a new signing key to a file that only its owner can read. It replaces nothing.
func CreateSeed(path string) error {
	pair, err := nkeys.CreateUser()
	if err != nil {
		return err
	}
	seed, err := pair.Seed()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s\n", seed)
	return errors.Join(err, file.Close())
}

// message cannot be mistaken for a NATS server's nonce, which the same key may sign.
func (a Approval) message(subject Subject) []byte {
	return fmt.Appendf(nil, "{toolhost signature 1}\n%s\n%s\n%s", subject, Timestamp(a.At), a.By)
}

// Signed returns the approval with a signature on subject.
func (a Approval) Signed(subject Subject, pair nkeys.KeyPair) (Approval, error) {
	signature, err := pair.Sign(a.message(subject))
	if err != nil {
		return a, err
	}
	a.Signature = base64.RawURLEncoding.EncodeToString(signature)
	a.Key, err = pair.PublicKey()
	return a, err
}

// Signer returns the key that signed subject, if the approval has a signature and it is good.
func (a Approval) Signer(subject Subject) (Key, bool) {
	key, err := ParseKey(a.Key)
	if err != nil {
		return Key{}, false
	}
	signature, err := base64.RawURLEncoding.DecodeString(a.Signature)
	if err != nil || !ed25519.Verify(key[:], a.message(subject), signature) {
		return Key{}, false
	}
	return key, true
}
