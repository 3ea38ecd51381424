package plugin

import (
	"os"
	"os/signal"
	"syscall"
)

// notifyStopSignals relays SIGINT, SIGTERM and SIGHUP to signals. SIGHUP stays ignored if the process inherited that
// disposition, as it does under nohup.
func notifyStopSignals(signals chan<- os.Signal) {
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A pager or `head` that exits must not kill a run between two API writes.
	signal.Ignore(syscall.SIGPIPE)
}

// handleStopSignals calls interrupt on the first signal, and exit on a later one. SIGHUP never causes the exit, which
// skips the cleanup: when a terminal closes, both the kernel and the shell send one.
func handleStopSignals(signals <-chan os.Signal, interrupt, exit func()) {
	interrupted := false
	for received := range signals {
		if interrupted && received != syscall.SIGHUP {
			exit()
		}
		interrupted = true
		interrupt()
	}
}
