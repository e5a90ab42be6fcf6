package httpaccess

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

const (
	maxTokenFile = 1 << 20
	minToken     = 16
)

var (
	callerName = regexp.MustCompile(`^[A-Za-z0-9_@-]{1,64}$`)
	tokenText  = regexp.MustCompile(`^[!-~]+$`)
)

// callers is keyed by a token's digest, so the time of a look-up tells nothing of any token.
type callers map[[sha256.Size]byte]string

// A tokenFile follows its file, so that removing a token needs no restart.
type tokenFile struct {
	path   string
	logger *slog.Logger

	mu      sync.Mutex
	seen    os.FileInfo // nil if the file could not be found
	callers callers
}

func openTokens(path string, logger *slog.Logger) (f *tokenFile, err error) {
	f = &tokenFile{path: path, logger: logger}
	f.seen, _ = os.Stat(path)
	f.callers, err = readTokens(path)
	return f, err
}

func (f *tokenFile) caller(token string) (name string, known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now, _ := os.Stat(f.path); changed(f.seen, now) {
		var err error
		f.seen = now
		// The edit that broke the file may have been meant to remove a token.
		if f.callers, err = readTokens(f.path); err != nil {
			f.logger.Error("every HTTP request is refused until the tokens are mended", "error", err)
		}
	}
	name, known = f.callers[sha256.Sum256([]byte(token))]
	return name, known && len(token) >= minToken
}

func changed(before, now os.FileInfo) bool {
	if before == nil || now == nil {
		return before != now
	}
	return !os.SameFile(before, now) || before.Size() != now.Size() || before.Mode() != now.Mode() || !before.ModTime().Equal(now.ModTime())
}

func readTokens(path string) (callers, error) {
	data, err := yamlfile.ReadFile(os.OpenFile, path, maxTokenFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the tokens in %s: %w", path, err)
	}
	root, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	root.Format(1)
	found := callers{}
	for _, entry := range root.Fields("toolhost", "callers")["callers"].Required("list each caller under it, as NAME: TOKEN").Entries() {
		if !callerName.MatchString(entry.Key) {
			entry.Failf("a caller's name is up to 64 letters, digits, _, @ and -")
		}
		for _, token := range entry.Required("give the caller a token").List() {
			digest := digestOf(token)
			if other, taken := found[digest]; taken {
				token.Failf("%q has the same token; make each its own", other)
			}
			found[digest] = entry.Key
		}
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return found, nil
}

// digestOf never quotes the token, as errors reach logs.
func digestOf(token yamlfile.Value) [sha256.Size]byte {
	text := token.String()
	if digits, hashed := strings.CutPrefix(text, "sha256:"); hashed {
		if digest, err := hex.DecodeString(digits); err == nil && len(digest) == sha256.Size {
			return [sha256.Size]byte(digest)
		}
		token.Failf("sha256: must be followed by 64 hex digits")
	} else if len(text) < minToken || !tokenText.MatchString(text) {
		token.Failf("a token is at least %d ASCII characters with no spaces; make one with: openssl rand -hex 24", minToken)
	}
	return sha256.Sum256([]byte(text))
}
