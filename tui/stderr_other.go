//go:build !unix

package tui

import (
	"io"
	"log"
)

// captureStderr discards the output of the standard logger until restore is called.
func captureStderr() (restore func(), err error) {
	previous := log.Writer()
	log.SetOutput(io.Discard)
	return func() { log.SetOutput(previous) }, nil
}
