package sim

import (
	"slices"
	"time"
)

// fault is a failure that a random trial can inject. A fault of the whole installation ignores its host.
type fault struct {
	name   string
	inject func(*simulation, *host)
}

// newServerFault returns a fault that sets a flag which only a probe can detect. In 60% of injections the flag
// clears within 12 minutes.
func newServerFault(name string, getFlag func(*host) *bool) fault {
	return fault{name, func(s *simulation, h *host) {
		*getFlag(h) = true
		s.publishServerChange(h)
		if s.drawChance(60) {
			s.scheduleAfter(s.drawDuration(time.Second, 12*time.Minute), func() {
				*getFlag(h) = false
				s.publishServerChange(h)
			})
		}
	}}
}

// newDeferredFault returns a fault that sets a flag which takes effect at the host's next stop or start.
func newDeferredFault(name string, getFlag func(*host) *bool) fault {
	return fault{name, func(_ *simulation, h *host) { *getFlag(h) = true }}
}

var commonFaults = []fault{
	{"API outage", func(s *simulation, _ *host) { s.startAPIOutage(s.drawDuration(time.Second, 3*time.Minute)) }},
	{"claim deleted while the watch of claims is broken", func(s *simulation, h *host) {
		h.claimDeleted, h.claimDeletionUnobserved = true, true
		s.brokenWatchCount++
		s.scheduleAfter(s.drawDuration(time.Second, 3*time.Minute), func() {
			h.claimDeletionUnobserved = false
			s.publishHostChange(h)
			s.scheduleAfter(s.maxWatchDelay, func() { s.brokenWatchCount-- })
		})
	}},
	{"pod deleted by another client", func(s *simulation, h *host) {
		if h.pod != nil {
			s.terminatePod(h, defaultGracePeriod)
		}
	}},
	{"server crash", func(s *simulation, h *host) {
		h.crashesOnStart = s.drawChance(50)
		s.crashIfRunning(h)
	}},
	{"readiness probe failure", func(s *simulation, h *host) {
		p := h.pod
		if p == nil || !p.loaded {
			return
		}
		p.failsReadinessProbe, h.neverReady = true, s.drawChance(30)
		s.runReadinessProbe(h)
		if s.drawChance(50) {
			s.scheduleForContainer(h, s.drawDuration(time.Second, 8*time.Minute), func(h *host) {
				p.failsReadinessProbe = false
				s.runReadinessProbe(h)
			})
		}
	}},
	{"operator restart", func(s *simulation, _ *host) {
		if !s.suspended && s.operatorStatus == "Completed" {
			s.startOperatorReconcile()
		}
	}},
	{"short series of 403 responses", func(s *simulation, _ *host) {
		s.authorizationRecoveryTime = s.now.Add(s.drawDuration(time.Second, 8*time.Second))
	}},
	{"metadata rewritten by another client", func(s *simulation, h *host) { s.rewriteMetadata(h, 1+s.random.IntN(60)) }},
	{"ready labels reset by another client", func(s *simulation, _ *host) { s.resetReadyLabels() }},
	newDeferredFault("staged template reverted", func(h *host) *bool { return &h.revertsNextTemplate }),
	newServerFault("admission rewrites the image", func(h *host) *bool { return &h.rewritesImage }),
	newServerFault("admission rejects the next pod", func(h *host) *bool { return &h.rejectsNextPod }),
	newServerFault("StatefulSet controller stalls", func(h *host) *bool { return &h.controllerStalled }),
	newDeferredFault("loads slowly", func(h *host) *bool { return &h.loadsSlowly }),
	newDeferredFault("hangs on stop", func(h *host) *bool { return &h.hangsOnStop }),
	newDeferredFault("pod remains after exit", func(h *host) *bool { return &h.remainsAfterExit }),
	newServerFault("unreachable by probes", func(h *host) *bool { return &h.unreachable }),
}

var clickHouseFaults = slices.Concat(commonFaults, []fault{
	{"Keeper quorum loss", func(s *simulation, _ *host) {
		s.startLinkedOutage(s.drawDuration(time.Second, 12*time.Minute))
	}},
	{"fetches stall", func(s *simulation, h *host) {
		if !h.fetchesStalledSince.IsZero() {
			return
		}
		h.fetchesStalledSince = s.now
		s.scheduleAfter(s.drawDuration(time.Second, 12*time.Minute), func() {
			h.fetchesStalledSince = time.Time{}
			s.publishServerChange(h)
		})
	}},
	{"configuration reload", func(s *simulation, h *host) { s.reloadConfiguration(h) }},
	{"client writes to a Buffer table", func(s *simulation, h *host) {
		s.startBufferWriter(h)
		s.scheduleAfter(s.drawDuration(time.Second, 12*time.Minute), func() { h.hasBufferWriter = false })
	}},
	newDeferredFault("loses its data on start", func(h *host) *bool { return &h.losesDataOnStart }),
	newDeferredFault("breaks a part on start", func(h *host) *bool { return &h.breaksPartOnStart }),
	newServerFault("read-only table", func(h *host) *bool { return &h.readOnly }),
	newServerFault("rows in a Memory table", func(h *host) *bool { return &h.hasMemoryRows }),
	newServerFault("quorum inserts", func(h *host) *bool { return &h.hasQuorumInserts }),
	newServerFault("backup running", func(h *host) *bool { return &h.backupRunning }),
})

var keeperFaults = slices.Concat(commonFaults, []fault{
	newServerFault("out of the quorum", func(h *host) *bool { return &h.outOfQuorum }),
	{"a majority of members crash", func(s *simulation, _ *host) {
		for _, h := range s.hosts[:len(s.hosts)/2+1] {
			h.crashesOnStart = true
			s.crashIfRunning(h)
		}
	}},
})

// scheduleFaults schedules count random faults, each on a random host and within maxDelay.
func (t *randomTrial) scheduleFaults(count int, maxDelay time.Duration) {
	faults := clickHouseFaults
	if t.isKeeper {
		faults = keeperFaults
	}
	for range count {
		f := faults[t.random.IntN(len(faults))]
		h := t.hosts[t.random.IntN(len(t.hosts))]
		t.scheduleAfter(t.drawDuration(0, maxDelay), func() {
			if !t.faultsDisabled {
				t.logf(h.name, faultLine, "%s", f.name)
				t.oracle.recordFault(h)
				f.inject(t.simulation, h)
			}
		})
	}
}

// skewNodeClocks sets the clocks of about half of the nodes up to 10 minutes, or sometimes 3 hours, ahead or behind.
func (t *randomTrial) skewNodeClocks() {
	for _, h := range t.hosts {
		maxSkew := 10 * time.Minute
		if t.drawChance(20) {
			maxSkew = 3 * time.Hour
		}
		if t.drawChance(50) {
			h.clockSkew = t.drawDuration(-maxSkew, maxSkew).Truncate(time.Second)
			t.logf(h.name, faultLine, "its node's clock is off by %s", h.clockSkew)
		}
	}
}

// clearAllFaults is the user's manual repair after a halt or a refusal. It also halves errorPercent and cancels
// the faults that are still scheduled.
func (t *randomTrial) clearAllFaults() {
	t.logf("", userLine, "clears all faults")
	t.faultsDisabled, t.missingImage, t.crashingImage = true, "", ""
	t.errorPercent /= 2
	for _, h := range t.hosts {
		if h.hostFaults == (hostFaults{}) && (h.pod == nil || !h.pod.failsReadinessProbe) {
			continue
		}
		h.hostFaults = hostFaults{}
		delete(t.oracle.lostParts, h)
		if p := h.pod; p != nil && p.isTerminating() {
			p.running = false
			t.removePod(h)
		} else if p != nil {
			p.failsReadinessProbe = false
			t.runReadinessProbe(h)
		}
		t.publishHostChange(h)
		t.publishServerChange(h)
	}
}
