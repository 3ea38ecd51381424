package safety

import (
	"fmt"
	"slices"
	"time"
)

// This file covers the query drain: whether a host's native listeners can be stopped, and when its pending writes are
// safe. Excluding a pod from its Services stops neither Distributed queries nor pooled connections.

// ListenerControl says whether the plugin can stop a server's native listeners, or why it cannot.
type ListenerControl uint8

// The values of ListenerControl. Zero means that it was not determined, as for a Keeper member.
const (
	ListenersStoppable ListenerControl = iota + 1
	ServerTooOld
	ListenGrantMissing
	HTTPPortMissing
	LivenessProbeUsesListeners
)

// ListenerControl returns whether the native listeners of h can be stopped, as of its latest probe.
func (h *Host) ListenerControl() ListenerControl {
	switch {
	case !h.IsReplica || h.Pod == nil || !h.ProbeSucceeded():
		return 0
	case h.ProbeResult.ListenerControl == ListenersStoppable && h.Pod.ServerContainer.LivenessUsesNativePort:
		return LivenessProbeUsesListeners
	}
	return h.ProbeResult.ListenerControl
}

// HasStoppedListeners reports whether a run has stopped the native listeners of h. If h could not be probed, the record
// on its pod decides.
func (h *Host) HasStoppedListeners() bool {
	return h.Pod != nil && h.Pod.HasListenerRecord && (!h.ProbeSucceeded() || h.ProbeResult.UsedHTTP)
}

// isReadyWithoutOverrides also accepts a readiness probe that may be failing because of the stopped listeners.
func (h *Host) isReadyWithoutOverrides() bool {
	return h.Pod.IsReadyIfIncluded() || h.HasStoppedListeners() && h.ProbeSucceeded()
}

// evaluateStoppedListeners returns the health of a host that has no other fault.
func evaluateStoppedListeners(h *Host) Health {
	if h.Pod.ExcludedByPlugin {
		return Health{State: Healthy, Reason: "held out of its Services by a rollout, with its native listeners stopped"}
	}
	return Health{State: Degraded, Reason: "a rollout has stopped its native listeners"}
}

// checkListenerControl warns about a host whose Distributed queries and pooled connections cannot be drained.
func (fs *Findings) checkListenerControl(h *Host) {
	var cause, fix string
	switch h.ListenerControl() {
	case ServerTooOld:
		cause, fix = "the server is older than 23.7", "upgrade it"
	case ListenGrantMissing:
		cause, fix = "the SQL user may not run SYSTEM STOP LISTEN", "GRANT SYSTEM LISTEN ON *.* to it"
	case HTTPPortMissing:
		cause, fix = "the pod has no usable port named http or https", "enable one, and https if you pass --sql-ca-file"
	case LivenessProbeUsesListeners:
		cause, fix = "the liveness probe may use them", "point that probe at /ping"
	default:
		return
	}
	if h.ProbeResult.WaitsForQueriesAtShutdown {
		return
	}
	fs.addWarning(newReasonKey("query-drain", cause),
		"Distributed queries and queries on pooled connections can fail: the native listeners stay open, because "+cause,
		fix+", or set shutdown_wait_unfinished_queries to 1 and shutdown_wait_unfinished to 60 or more", h.Name)
}

// Activity is what clients are doing on a server.
type Activity struct {
	QueryIDs []string // of the running queries, except the plugin's own
	Writes   VolatileWrites
	// OtherNativeConnections counts the open native connections, except the one that read this value.
	OtherNativeConnections int
	KeepAliveTimeout       time.Duration // after which the server closes an idle HTTP connection
}

// VolatileWrites changes with every write that is acknowledged from memory and that a shutdown may lose. It is the
// zero value if the server has had none since it started.
type VolatileWrites struct {
	// A write either adds to BufferedRows or has been followed by a flush.
	BufferedRows, BufferFlushes uint64
	// These two are zero on a server that flushes async inserts at shutdown.
	PendingAsyncInserts, AsyncInserts uint64
}

// OmitWaivedWrites returns writes without those that volatile-data is waived for.
func (p Policy) OmitWaivedWrites(h *Host, writes VolatileWrites) VolatileWrites {
	if p.WaivesHost(VolatileData, h.Name) {
		return VolatileWrites{}
	}
	// With no Buffer table in the probe result, one may have been created since.
	isBuffer := func(t Table) bool { return t.Engine == "Buffer" }
	if h.ProbeSucceeded() && slices.ContainsFunc(h.ProbeResult.Tables.All(), isBuffer) && p.WaivesBuffers(h) {
		writes.BufferedRows, writes.BufferFlushes = 0, 0
	}
	return writes
}

// GetQuietPeriod returns how long a host must receive no volatile write. By then, each HTTP connection that was open
// has either sent another request or been closed by the server.
func (a Activity) GetQuietPeriod() time.Duration { return a.KeepAliveTimeout + time.Second }

// CheckQuietPeriod prevents a wait for idle HTTP connections that would last longer than limit.
func (a Activity) CheckQuietPeriod(limit time.Duration) RuleResult {
	if a.GetQuietPeriod() <= limit {
		return allowedResult
	}
	evidence := fmt.Sprintf("an HTTP connection may stay idle for %s, and then write", a.KeepAliveTimeout)
	return newVolatileWriteRisk(evidence, "pass a --drain-timeout above keep_alive_timeout")
}

// CheckNativeConnections prevents the loss of a write from an idle native connection, which stays open for an hour
// unless the listeners are stopped.
func (a Activity) CheckNativeConnections() RuleResult {
	if a.OtherNativeConnections == 0 {
		return allowedResult
	}
	return newVolatileWriteRisk("native connections are open, and its listeners cannot be stopped",
		"apply the fix of the warning query-drain, or disconnect those clients")
}

// NewOngoingVolatileWrites blocks a host that still receives volatile writes after it was excluded from its Services.
func NewOngoingVolatileWrites() RuleResult {
	return newVolatileWriteRisk("clients still write to them", "stop what writes to this host directly")
}

// CheckUnchanged is the last check of a host's pending writes. drained is their value at the end of the quiet period.
func (w VolatileWrites) CheckUnchanged(drained VolatileWrites) RuleResult {
	switch {
	case w != drained:
		return NewOngoingVolatileWrites()
	case w.PendingAsyncInserts > 0:
		return newVolatileWriteRisk("async inserts are pending after a flush",
			"GRANT SYSTEM FLUSH ASYNC INSERT QUEUE, or set async_insert_queue_flush_on_shutdown to 1")
	}
	return allowedResult
}

func newVolatileWriteRisk(evidence, fix string) RuleResult {
	return newDenied("a restart could lose rows of its Buffer tables or async inserts: %s", evidence).
		withRule(VolatileData).withFix(fix + ", or pass --waive volatile-data")
}

// NewListenersLeftStopped ends a run that cannot start a host's listeners again.
func NewListenersLeftStopped(cause string) RuleResult {
	return newDenied("its native listeners cannot be started: %s", cause).withRule(Unfinished).
		asPermanent("run `heal` as an SQL user who has SYSTEM LISTEN")
}
