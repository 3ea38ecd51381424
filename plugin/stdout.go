package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
)

// maxPendingBytes is the backlog of an asyncWriter above which it discards further writes.
const maxPendingBytes = 8 << 20

// asyncWriter queues writes to out. A blocked standard output therefore cannot stall a rollout or a repair while
// a host is excluded from its Services.
type asyncWriter struct {
	out io.Writer

	mu      sync.Mutex
	pending []byte
	idle    chan struct{} // closed when the running writePending returns; nil if none is running
	err     error         // the first error
}

// Write never blocks and never fails. Flush returns the errors.
func (w *asyncWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) > maxPendingBytes {
		w.err = cmp.Or(w.err, errors.New("it blocked with more than 8 MiB pending, and later output was discarded"))
		return len(p), nil
	}
	w.pending = append(w.pending, p...)
	if w.idle == nil {
		w.idle = make(chan struct{})
		go w.writePending()
	}
	return len(p), nil
}

func (w *asyncWriter) writePending() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) > 0 {
		data := w.pending
		w.pending = nil
		w.mu.Unlock()
		_, err := w.out.Write(data)
		w.mu.Lock()
		if !errors.Is(err, syscall.EPIPE) { // a reader such as `head` may exit early
			w.err = cmp.Or(w.err, err)
		}
	}
	close(w.idle)
	w.idle = nil
}

// Flush waits until the queue is empty, and returns the first error of any write.
func (w *asyncWriter) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.idle != nil {
		idle := w.idle
		w.mu.Unlock()
		<-idle
		w.mu.Lock()
	}
	if w.err != nil {
		return fmt.Errorf("writing standard output: %w", w.err)
	}
	return nil
}
