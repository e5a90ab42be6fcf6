package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolhost/toolhost/internal/units"
)

// A CeilingError says that a file is larger than its reader allows.
type CeilingError struct{ Ceiling int64 }

func (e *CeilingError) Error() string {
	return "it is larger than the ceiling of " + units.Size(e.Ceiling)
}

// ReadFile reads a regular file of at most ceiling bytes. Open is [os.OpenFile] or [os.Root.OpenFile].
func ReadFile(open func(string, int, fs.FileMode) (*os.File, error), name string, ceiling int64) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > ceiling:
		return nil, &CeilingError{ceiling}
	}
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(file, max(ceiling, ceiling+1))); err != nil {
		return nil, err
	}
	if int64(data.Len()) > ceiling {
		return nil, &CeilingError{ceiling}
	}
	return data.Bytes(), nil
}

// Decode turns UTF-16 into UTF-8 and drops a byte order mark. The text must start with an ASCII character or the mark.
func Decode(path string, data []byte) ([]byte, error) {
	if len(data) >= 2 {
		little := data[0] == 0xff && data[1] == 0xfe || data[0] != 0 && data[1] == 0
		big := data[0] == 0xfe && data[1] == 0xff || data[0] == 0 && data[1] != 0
		if little || big {
			decoded, err := unicode.UTF16(unicode.Endianness(little), unicode.UseBOM).NewDecoder().Bytes(data)
			if err != nil || len(data)%2 != 0 {
				return nil, &Error{Path: path, Message: "the file is damaged UTF-16; save it as UTF-8"}
			}
			data = decoded
		}
	}
	return bytes.TrimLeft(data, "\ufeff"), nil
}

// Text returns a file as UTF-8 with no byte order mark and with LF line ends, however an editor saved it.
func Text(path string, data []byte) ([]byte, error) {
	data, err := Decode(path, data)
	if err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	line := 0
	for text := range bytes.Lines(data) {
		line++
		if !utf8.Valid(text) {
			return nil, &Error{Path: path, Line: line, Message: "this line is not UTF-8; save the file as UTF-8"}
		}
		if i := bytes.IndexFunc(text, isControl); i >= 0 {
			r, _ := utf8.DecodeRune(text[i:])
			return nil, &Error{Path: path, Line: line, Message: fmt.Sprintf("this line holds the control character %U; remove it", r)}
		}
		if bytes.HasPrefix(text, []byte("<<<<<<<")) || bytes.HasPrefix(text, []byte(">>>>>>>")) || string(text) == "=======\n" {
			return nil, &Error{Path: path, Line: line, Message: "the file is half merged; resolve the conflict that is marked here"}
		}
	}
	return data, nil
}

// isControl includes the three line breaks that only YAML sees: with one, a
// key could hide in what a reviewer's diff shows as a comment.
func isControl(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' || r >= 0x7f && r <= 0x9f || r == '\u2028' || r == '\u2029'
}

// Cause drops the path from an error, for a message that already has it.
func Cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
