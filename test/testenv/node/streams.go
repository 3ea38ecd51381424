package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cri-streaming/pkg/streaming/portforward"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// The timeouts of a real kubelet and containerd.
const (
	streamIdleTimeout     = 4 * time.Hour
	streamCreationTimeout = 30 * time.Second
	halfCloseTimeout      = time.Second
)

// newHandler serves the kubelet endpoints that the API server calls for port-forwards and logs.
func (k *Kubelet) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", k.withPod((*worker).servePortForward))
	mux.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", k.withPod((*worker).serveLogs))
	return mux
}

func (k *Kubelet) withPod(serve func(*worker, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(response http.ResponseWriter, req *http.Request) {
		k.mu.Lock()
		w := k.workersByPodName[req.PathValue("pod")]
		k.mu.Unlock()
		switch {
		case w == nil:
			http.Error(response, "pod does not exist", http.StatusNotFound)
		case !w.isReachable():
			panic(http.ErrAbortHandler)
		default:
			serve(w, response, req)
		}
	}
}

func (w *worker) isReachable() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.node != nil && w.node.getState() == connected
}

func (w *worker) servePortForward(response http.ResponseWriter, req *http.Request) {
	ports, err := portforward.NewV4Options(req)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	portforward.ServePortForward(response, req, w, w.pod.Name, string(w.pod.UID), ports,
		streamIdleTimeout, streamCreationTimeout, portforward.SupportedProtocols)
}

// PortForward forwards one connection to this pod, and never to a newer pod of the same name.
func (w *worker) PortForward(ctx context.Context, _, uid string, port int32, stream io.ReadWriteCloser) error {
	w.mu.Lock()
	closed, running := w.sandboxClosed, w.container != nil
	w.mu.Unlock()
	if closed {
		return fmt.Errorf("network namespace for sandbox %q is closed", uid)
	}
	if !w.isReachable() {
		return errors.New("connection to the node was lost")
	}
	refused := fmt.Errorf("failed to connect to localhost:%[1]d inside namespace %[2]q, "+
		"IPv4: dial tcp4 127.0.0.1:%[1]d: connect: connection refused "+
		"IPv6 dial tcp6 [::1]:%[1]d: connect: connection refused", port, uid)
	if !running {
		return refused
	}
	address := loopback.FormatAddress(w.kubelet.config.Runtime.IP(w.host), int(port))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return refused
	}
	defer func() { _ = conn.Close() }()

	ended := make(chan error, 2)
	pipe := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pipe(conn, stream)
	go pipe(stream, conn)
	// Like containerd, do not propagate a half-close, and wait halfCloseTimeout for the other direction.
	err = <-ended
	select {
	case second := <-ended:
		return errors.Join(err, second)
	case <-time.After(halfCloseTimeout):
		return err
	}
}

func (w *worker) serveLogs(response http.ResponseWriter, req *http.Request) {
	if isCommandPod(w.pod) {
		_, _ = io.WriteString(response, w.getCommandLog(req.PathValue("container")))
		return
	}
	w.mu.Lock()
	container := w.container
	if container == nil || req.FormValue("previous") == "true" {
		container = w.previousContainer
	}
	w.mu.Unlock()
	name := req.PathValue("container")
	if container == nil {
		message := fmt.Sprintf("container %q in pod %q is waiting to start", name, w.pod.Name)
		http.Error(response, message, http.StatusBadRequest)
		return
	}
	if name != w.serverContainer.Name {
		return
	}
	log := container.Logs()
	lines := strings.SplitAfter(log, "\n") // the last element is empty
	if since, err := time.Parse(time.RFC3339, req.FormValue("sinceTime")); err == nil {
		// Each line begins with its time, in a format that sorts as text.
		cutoff := since.UTC().Format("2006.01.02 15:04:05")
		lines = slices.DeleteFunc(lines, func(line string) bool { return line != "" && line < cutoff })
	}
	if tail, err := strconv.Atoi(req.FormValue("tailLines")); err == nil {
		lines = lines[max(0, len(lines)-1-tail):]
	}
	_, _ = io.WriteString(response, strings.Join(lines, "")) // the client may have disconnected
	if req.FormValue("follow") == "true" {
		w.followLog(response, req, container, len(log))
	}
}

// followLog sends what container prints after the first sentLength bytes, until it exits.
func (w *worker) followLog(response http.ResponseWriter, req *http.Request, container *server.Container, sentLength int) {
	const pollInterval = 50 * time.Millisecond
	_ = wait.PollUntilContextCancel(req.Context(), pollInterval, true, func(context.Context) (bool, error) {
		w.mu.Lock()
		hasExited := w.container != container
		w.mu.Unlock()
		log := container.Logs()
		_, _ = io.WriteString(response, log[min(sentLength, len(log)):])
		sentLength = len(log)
		return hasExited, http.NewResponseController(response).Flush()
	})
}
