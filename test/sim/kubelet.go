package sim

import (
	"strconv"
	"time"
)

// defaultGracePeriod applies to a delete by anything other than the product.
const defaultGracePeriod = 30 * time.Second

// reconcileStatefulSet is the StatefulSet controller.
func (f *fleet) reconcileStatefulSet(h *host) {
	if h.controllerStalled || h.pod == nil && h.rejectsNextPod {
		f.scheduleAfter(10*time.Second, func() { f.reconcileStatefulSet(h) })
		return
	}
	if !h.templateObserved {
		h.templateObserved = true
		h.resourceVersion++
		f.publishHostChange(h)
	}
	switch p := h.pod; {
	case p == nil:
		f.podCount++
		h.pod = &pod{
			creationTime: f.now,
			uid:          "pod" + strconv.Itoa(f.podCount), image: h.image, readyTransitionTime: f.now, podFaults: h.newPodFaults,
		}
		f.logf(h.name, fleetLine, "pod created with %s", h.image)
		f.publishHostChange(h)
		f.scheduleForContainer(h, f.drawDuration(200*time.Millisecond, 2*time.Second), f.startContainer)
	case h.previousImage == "" && p.image != h.image && !p.isTerminating() && p.ready:
		f.oracle.reportViolation(6, "the controller restarted %s, left on RollingUpdate with another template", h.name)
		f.terminatePod(h, defaultGracePeriod)
	}
}

// scheduleForContainer runs action after delay, unless h's container has started, exited or been deleted by then.
func (f *fleet) scheduleForContainer(h *host, delay time.Duration, action func(*host)) {
	p, restartCount, running := h.pod, h.pod.restartCount, h.pod.running
	f.scheduleAfter(delay, func() {
		if h.pod == p && p.restartCount == restartCount && p.running == running && !p.isTerminating() {
			action(h)
		}
	})
}

func (f *fleet) startContainer(h *host) {
	p := h.pod
	p.imagePullFailed = p.image == f.missingImage || p.failsImagePull
	if p.imagePullFailed {
		f.publishHostChange(h)
		f.scheduleForContainer(h, 20*time.Second, f.startContainer)
		return
	}
	if remaining := f.pullImage(h.node, p.image); remaining > 0 {
		f.scheduleForContainer(h, remaining, f.startContainer)
		return
	}
	if p.hasExited {
		p.restartCount++
	}
	p.running, p.inBackoff, p.startTime, p.failsReadinessProbe = true, false, f.now, false
	p.setting, p.clients = f.publishedSetting, clients{}
	f.oracle.checkStartedImage(h)
	h.fetchesStalledSince, h.hasMemoryRows, h.backupRunning = time.Time{}, false, false
	if h.losesDataOnStart {
		h.losesDataOnStart, h.empty = false, true
	}
	if h.breaksPartOnStart {
		h.breaksPartOnStart = false
		h.brokenPartCount++
	}
	f.publishHostChange(h)

	loadTime := f.drawDuration(time.Second, 8*time.Second) + h.extraLoadTime
	if h.loadsSlowly {
		loadTime = f.drawDuration(10*time.Minute, 30*time.Minute)
	}
	if h.crashesOnStart || p.crashLoops || p.setting == invalidSetting {
		f.scheduleForContainer(h, time.Second, f.crashContainer)
		return
	}
	if p.image == f.crashingImage {
		f.scheduleForContainer(h, f.drawDuration(time.Second, f.maxImageRunTime), f.crashContainer)
	}
	if h.loadsAsync {
		f.scheduleForContainer(h, time.Second/2, f.runReadinessProbe)
	}
	f.scheduleForContainer(h, loadTime, f.finishLoading)
}

func (f *fleet) finishLoading(h *host) {
	p := h.pod
	if p.startupBlocked || p.loaded {
		return
	}
	p.loaded, p.failsReadinessProbe = true, h.neverReady
	f.publishServerChange(h)
	f.runReadinessProbe(h)
}

func (f *fleet) runReadinessProbe(h *host) {
	p := h.pod
	containersReady := p.running && !p.failsReadinessProbe && (p.loaded || h.loadsAsync)
	waitsForGate := containersReady && f.hasReadinessGate && p.excluded
	if waitsForGate != p.waitsForGate {
		p.waitsForGate = waitsForGate
		f.publishHostChange(h)
	}
	ready := containersReady && !waitsForGate
	if ready == p.ready {
		return
	}
	p.ready, p.readyTransitionTime = ready, f.now
	if !ready && p.firstNotReadyTime.IsZero() {
		p.firstNotReadyTime = f.now
	}
	f.logf(h.name, fleetLine, "Ready=%t", ready)
	f.publishHostChange(h)
	if ready {
		f.oracle.checkReadyTransition(h)
	}
}

func (f *fleet) crashContainer(h *host) {
	p := h.pod
	f.logf(h.name, fleetLine, "container exited")
	p.running, p.loaded, p.hasExited = false, false, true
	p.inBackoff, p.lastRunDuration = p.restartCount > 0, f.now.Sub(p.startTime)
	f.oracle.recordFault(h)
	f.runReadinessProbe(h)
	f.publishHostChange(h)
	backoff := min(time.Second+10*time.Second*time.Duration(p.restartCount*p.restartCount), 5*time.Minute)
	if p.crashLoops && p.inBackoff {
		backoff = time.Hour
	}
	f.scheduleForContainer(h, backoff, f.startContainer)
}

// crashIfRunning crashes h's container, unless it is not running or its pod is terminating.
func (f *fleet) crashIfRunning(h *host) {
	if h.pod != nil && h.pod.running && !h.pod.isTerminating() {
		f.crashContainer(h)
	}
}

// terminatePod is a graceful delete.
func (f *fleet) terminatePod(h *host, gracePeriod time.Duration) {
	p := h.pod
	if p.isTerminating() {
		return
	}
	p.deletionTimestamp = f.now.Add(gracePeriod)
	f.publishHostChange(h)
	f.expireClientSessions()
	if h.hangsOnStop {
		return
	}
	f.scheduleAfter(f.drawDuration(0, 4*time.Second), func() {
		if h.pod != p {
			return
		}
		p.running, p.finished = false, true
		f.runReadinessProbe(h)
		if h.remainsAfterExit {
			f.publishHostChange(h)
		} else {
			f.removePod(h)
		}
	})
}

func (f *fleet) removePod(h *host) {
	f.oracle.recordPodRemoval(h)
	h.pod, h.remainsAfterExit, h.hangsOnStop = nil, false, false
	f.publishHostChange(h)
	f.scheduleAfter(f.drawDuration(0, 300*time.Millisecond), func() { f.reconcileStatefulSet(h) })
}
