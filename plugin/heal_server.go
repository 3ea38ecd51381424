package plugin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
)

// serveMetrics serves /healthz, /readyz and /metrics. Only a deadlock fails /healthz, because restarting the healer
// would neither end an API outage nor grant a permission, and would discard its health history.
func serveMetrics(address string, healer *heal.Healer) (*http.Server, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		healer.Metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		healer.Observer.Snapshot() // blocks if the observer is deadlocked
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := healer.CheckReadiness(); err != nil {
			http.Error(w, escapeControlChars(err.Error()), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	healer.Log.Info("listening", "address", listener.Addr().String())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			healer.Log.Error("no longer serving", "error", err)
		}
	}()
	return server, nil
}
