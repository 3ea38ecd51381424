package host

import (
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// minQuietPeriodLimit exceeds every default of keep_alive_timeout, however short --drain-timeout is.
const minQuietPeriodLimit = time.Minute

// queryDrainState is the state of the phases that wait for a host's clients.
type queryDrainState struct {
	stopsListeners bool
	hasStarted     bool          // the host's activity has been read
	duration       time.Duration // spent waiting for queries, in all phases
	queryIDs       []string      // running since the first read
	hasTimedOut    bool

	writes        safety.VolatileWrites // at the latest read before WaitingForIdle
	quietDuration time.Duration         // since writes last changed
	isQuiet       bool                  // the quiet period has passed
}

// advanceClocks adds elapsed to the clock of phase, if it has one.
func (d *queryDrainState) advanceClocks(phase Phase, elapsed time.Duration) {
	switch phase {
	case DrainingQueries, WaitingForIdle:
		d.duration += elapsed
	case WaitingForWriters:
		d.quietDuration += elapsed
	}
}

func (m *machine) excludeFromServices() event {
	m.setWaitReason("excluding it from its Services")
	e := m.completeOnceReconciled(m.host)
	if e == completed && m.predelete.drain.stopsListeners {
		return listenersStoppable // they stay open until a peer has shown that it can take over
	}
	return e
}

// stopListeners makes Distributed queries and pooled connections fail over. Neither depends on the Services.
func (m *machine) stopListeners() event {
	m.setWaitReason("stopping its native listeners")
	return m.completeOnceReconciled(m.host)
}

// readActivity is query for ReadActivity. It omits the waived writes.
func (m *machine) readActivity() (*safety.Activity, event) {
	result, e := m.query(ReadActivity{})
	if result == nil {
		return nil, e
	}
	// A reload of the server's configuration starts its listeners, so a stop is not relied on beyond one read.
	if status := &m.written.listeners.status; *status == stopped {
		*status = maybeStopped
	}
	activity := result.Activity
	activity.Writes = m.Options.OmitWaivedWrites(m.host, activity.Writes)
	return &activity, noEvent
}

// waitForQueries waits only for the queries that were running at its first read, so that the flush covers their writes.
func (m *machine) waitForQueries() event {
	if !m.host.IsReplica || !m.canProbe() || m.predelete.WasUnresponsive {
		return skipped
	}
	if m.skipFailedQuery("the query drain") {
		return completed
	}
	activity, e := m.readActivity()
	if activity == nil {
		return e
	}
	d, running := &m.predelete.drain, activity.QueryIDs
	if d.hasStarted {
		running = slices.DeleteFunc(slices.Clone(running), func(id string) bool { return !slices.Contains(d.queryIDs, id) })
	}
	d.hasStarted, d.queryIDs, d.writes = true, running, activity.Writes
	return m.completeOnceFinished(running)
}

// completeOnceFinished polls until running is empty, or until the host has used up --drain-timeout.
func (m *machine) completeOnceFinished(running []string) event {
	d := &m.predelete.drain
	switch {
	case len(running) == 0, d.hasTimedOut:
		return completed
	case d.duration >= m.Options.DrainTimeout:
		d.hasTimedOut = true
		m.notify(ReasonCaution, "%d queries still run after --drain-timeout, and will be canceled", len(running))
		return completed
	}
	m.setWaitReason("waiting for its running queries")
	m.delayNextStep(pollInterval)
	return noEvent
}

// flushPendingWrites continues after an error. Writes that are still volatile fail the
// check before the delete, and the other pending writes survive a restart.
func (m *machine) flushPendingWrites() event {
	m.setWaitReason("flushing")
	if m.result == nil {
		return m.send(Flush{Timeout: m.Options.DrainTimeout})
	}
	m.predelete.FlushError = m.result.Error
	if m.result.Failure != NoFailure {
		m.notify(ReasonCaution, "a flush failed: %s", m.result.Error)
	}
	return completed
}

// waitForWriters waits for a quiet period without a volatile write. The HTTP listeners stay open for the kubelet, so
// only time can show that no client on an open connection still writes.
func (m *machine) waitForWriters() event {
	d := &m.predelete.drain
	if d.writes == (safety.VolatileWrites{}) {
		return completed
	}
	activity, e := m.readActivity()
	if activity == nil {
		return e
	}
	hasChanged, quietPeriod := activity.Writes != d.writes, activity.GetQuietPeriod()
	d.writes = activity.Writes
	if d.isQuiet { // the second flush has changed the counters
		return completed
	}
	if rules := activity.CheckQuietPeriod(m.Options.getQuietPeriodLimit()); !rules.IsPermitted() {
		return m.cancelFor(rules)
	}
	switch {
	case hasChanged && m.phaseDuration >= max(m.Options.DrainTimeout, quietPeriod):
		return m.cancelFor(safety.NewOngoingVolatileWrites())
	case hasChanged:
		d.quietDuration = 0
	case d.quietDuration >= quietPeriod:
		return m.finishQuietPeriod(activity)
	}
	m.setWaitReason("checking for " + quietPeriod.String() + " that no client writes to its in-memory buffers")
	m.delayNextStep(pollInterval)
	return noEvent
}

func (m *machine) finishQuietPeriod(activity *safety.Activity) event {
	d := &m.predelete.drain
	if rules := activity.CheckNativeConnections(); !d.stopsListeners && !rules.IsPermitted() {
		return m.cancelFor(rules)
	}
	d.isQuiet = true
	if d.writes.BufferedRows > 0 || d.writes.PendingAsyncInserts > 0 {
		return writesPending
	}
	return completed
}

// waitForIdle is the last step before the delete. It stops the listeners again, and waits for a moment with no running
// query, since queries can still arrive over HTTP or through listeners that could not be stopped.
func (m *machine) waitForIdle() event {
	d := &m.predelete.drain
	if !d.hasStarted || m.skipFailedQuery("the last check for running queries") {
		return completed
	}
	if m.result == nil && !m.reconcileOverrides(m.host) {
		return noEvent
	}
	activity, e := m.readActivity()
	if activity == nil {
		return e
	}
	if rules := activity.Writes.CheckUnchanged(d.writes); !rules.IsPermitted() {
		return m.cancelFor(rules)
	}
	return m.completeOnceFinished(activity.QueryIDs)
}

func (o Options) getQuietPeriodLimit() time.Duration { return max(o.DrainTimeout, minQuietPeriodLimit) }
