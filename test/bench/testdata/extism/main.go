//go:build wasip1

// This is examples/wordcount as an Extism plugin. It moves its input and output
// eight bytes at a time, which is the widest that Extism's kernel offers.
package main

import (
	"encoding/binary"
	"encoding/json"
	"unicode"
)

//go:wasmimport extism:host/env input_length
func inputLength() uint64

//go:wasmimport extism:host/env input_load_u8
func inputByte(offset uint64) uint32

//go:wasmimport extism:host/env input_load_u64
func inputWord(offset uint64) uint64

//go:wasmimport extism:host/env alloc
func alloc(length uint64) uint64

//go:wasmimport extism:host/env store_u8
func storeByte(address uint64, value uint32)

//go:wasmimport extism:host/env store_u64
func storeWord(address, value uint64)

//go:wasmimport extism:host/env output_set
func setOutput(address, length uint64)

type counts struct {
	Words      int `json:"words"`
	Lines      int `json:"lines"`
	Characters int `json:"characters"`
	Bytes      int `json:"bytes"`
}

//go:wasmexport wordcount
func wordcount() int32 {
	var in struct {
		Text string `json:"text"`
	}
	if json.Unmarshal(readInput(), &in) != nil {
		return 1
	}
	out := counts{Bytes: len(in.Text)}
	inLine, inWord := false, false
	for _, r := range in.Text {
		space := unicode.IsSpace(r)
		if !inLine {
			out.Lines++
		}
		if !inWord && !space {
			out.Words++
		}
		out.Characters++
		inLine, inWord = r != '\n', !space
	}
	encoded, err := json.Marshal(&out)
	if err != nil {
		return 1
	}
	writeOutput(encoded)
	return 0
}

func readInput() []byte {
	data := make([]byte, inputLength())
	at := 0
	for ; at+8 <= len(data); at += 8 {
		binary.LittleEndian.PutUint64(data[at:], inputWord(uint64(at)))
	}
	for ; at < len(data); at++ {
		data[at] = byte(inputByte(uint64(at)))
	}
	return data
}

func writeOutput(data []byte) {
	address := alloc(uint64(len(data)))
	at := 0
	for ; at+8 <= len(data); at += 8 {
		storeWord(address+uint64(at), binary.LittleEndian.Uint64(data[at:]))
	}
	for ; at < len(data); at++ {
		storeByte(address+uint64(at), uint32(data[at]))
	}
	setOutput(address, uint64(len(data)))
}

func main() {}
