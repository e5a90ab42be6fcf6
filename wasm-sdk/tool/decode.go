package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
)

// decode reads input into what pointer points to. Its errors are the caller's mistakes.
func decode(input []byte, pointer any, exactNumbers bool) error {
	if len(input) == 0 {
		input = []byte("{}")
	}
	err := unmarshal(input, pointer, exactNumbers)
	if err == nil {
		return nil
	}
	// JSON Schema counts 3.0 and 1e3 as integers, and encoding/json does not.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && strings.HasPrefix(mismatch.Value, "number ") {
		reflect.ValueOf(pointer).Elem().SetZero()
		if err = unmarshal(plainIntegers(input), pointer, exactNumbers); err == nil {
			return nil
		}
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		where := "the input"
		if mismatch.Field != "" {
			where = mismatch.Field
		}
		return InvalidInput("%s: %.60s does not fit the type %s", where, mismatch.Value, mismatch.Type)
	}
	return inputError{err}
}

func unmarshal(input []byte, pointer any, exactNumbers bool) error {
	if !exactNumbers {
		return json.Unmarshal(input, pointer)
	}
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	return decoder.Decode(pointer)
}

// plainIntegers respells each whole number in well-formed JSON with digits alone.
func plainIntegers(input []byte) []byte {
	out := make([]byte, 0, len(input))
	for i := 0; i < len(input); {
		start := i
		switch c := input[i]; {
		case c == '"':
			for i++; i < len(input) && input[i] != '"'; i++ {
				if input[i] == '\\' {
					i++
				}
			}
			i = min(i+1, len(input))
		case c == '-' || '0' <= c && c <= '9':
			for i < len(input) && strings.IndexByte("+-.0123456789Ee", input[i]) >= 0 {
				i++
			}
			out = append(out, plainInteger(string(input[start:i]))...)
			continue
		default:
			i++
		}
		out = append(out, input[start:i]...)
	}
	return out
}

// plainInteger returns number as it is unless it is whole and short enough for a Go integer.
func plainInteger(number string) string {
	const maxDigits = len("18446744073709551615")
	mantissa, exponent, hasExponent := strings.Cut(strings.ToLower(number), "e")
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return "0"
	}
	zeros := len(padded) - len(digits) - len(fraction)
	if hasExponent {
		shift, err := strconv.ParseInt(exponent, 10, 16)
		if err != nil {
			return number
		}
		zeros += int(shift)
	}
	if zeros < 0 || len(digits)+zeros > maxDigits {
		return number
	}
	if negative {
		digits = "-" + digits
	}
	return digits + strings.Repeat("0", zeros)
}
