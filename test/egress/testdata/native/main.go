// Native is a Go program that knows nothing of toolhost. It prints what each URL answers.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	for _, url := range os.Args[1:] {
		response, err := http.Get(url)
		if err != nil {
			log.Fatal(err)
		}
		_, _ = io.Copy(os.Stdout, response.Body)
		response.Body.Close()
	}
}
