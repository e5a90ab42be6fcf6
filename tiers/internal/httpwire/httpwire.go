// Package httpwire is the format of the Wasm import http_request. A message is
// a row of strings, each after its length as four bytes, least significant first.
//
//	request:  method, URL, body, then a name and a value for each header
//	response: status, failure, body, then a name and a value for each header
//
// Nothing is quoted or delimited, so no text in one string can become another.
package httpwire

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/toolhost/toolhost/tiers"
)

// A Message is a request or a response, which have one shape.
type Message struct {
	First, Second string
	Body          []byte
	Header        []tiers.HTTPField
}

// Encode returns the message's bytes.
func (m Message) Encode() []byte {
	size := 12 + len(m.First) + len(m.Second) + len(m.Body)
	for _, field := range m.Header {
		size += 8 + len(field.Name) + len(field.Value)
	}
	data := put(put(put(make([]byte, 0, size), m.First), m.Second), m.Body)
	for _, field := range m.Header {
		data = put(put(data, field.Name), field.Value)
	}
	return data
}

func put[T string | []byte](data []byte, text T) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(text))), text...)
}

func next(data []byte) (text, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], true
}

const misshapen = "it is not a method, a URL, a body and pairs of header names and values, each after its 4-byte length"

// Decode reads a message, or says what is wrong with it. All but the body may
// take maxHead bytes. The body is part of data, and nothing else is.
func Decode(data []byte, maxHead int) (m Message, fault string) {
	first, rest, _ := next(data)
	second, rest, _ := next(rest)
	body, rest, ok := next(rest)
	if !ok {
		return Message{}, misshapen
	}
	if len(data)-len(body) > maxHead {
		return Message{}, tiers.HTTPHeadTooLarge
	}
	m = Message{First: string(first), Second: string(second), Body: body}
	for len(rest) > 0 {
		var name, value []byte
		name, rest, _ = next(rest)
		if value, rest, ok = next(rest); !ok {
			return Message{}, misshapen
		}
		m.Header = append(m.Header, tiers.HTTPField{Name: string(name), Value: string(value)})
	}
	return m, ""
}

// Request reads a guest's request, whose body stays where it is.
func Request(data []byte) tiers.HTTPRequest {
	m, fault := Decode(data, tiers.MaxHTTPHead)
	request := tiers.HTTPRequest{Method: m.First, URL: m.Second, Header: m.Header, Fault: fault}
	if len(m.Body) > 0 {
		request.Body = bytes.NewReader(m.Body)
	}
	return request
}

// Response writes a response for a guest.
func Response(r tiers.HTTPResponse) []byte {
	return Message{First: strconv.Itoa(r.Status), Second: string(r.Failure), Body: r.Body, Header: r.Header}.Encode()
}
