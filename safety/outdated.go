package safety

import (
	"path"
	"slices"
)

// isOutdated reports whether h has an old pod, or other images or resources than its spec.
func (installation *Installation) isOutdated(h *Host) bool {
	if h.StatefulSet == nil || h.Pod == nil {
		return false
	}
	stored := slices.Clone(h.StatefulSet.Containers)
	for i, c := range stored {
		// After a reconcile, the same image under another registry is the work of an admission webhook.
		k := slices.IndexFunc(h.DesiredContainers, func(desired Container) bool {
			return desired.Name == c.Name && path.Base(desired.Image) == path.Base(c.Image)
		})
		if k >= 0 && !installation.Operator.HasUnreconciledGeneration {
			stored[i].Image = h.DesiredContainers[k].Image
		}
	}
	return !h.HasCurrentRevision() || !ContainersSatisfy(stored, h.DesiredContainers)
}

// CheckReconciledHosts adds the outdated hosts of an installation that has no pending edit.
func (fs *Findings) CheckReconciledHosts(installation *Installation) {
	for _, h := range installation.Hosts() {
		// The revision is unknown for a moment after each write of a StatefulSet.
		if installation.isOutdated(h) && h.StatefulSet.Revision != "" {
			fs.AddOutdatedHost(installation, h.Name, "pod")
		}
	}
}

// AddOutdatedHost warns that a part of a host, such as its image, is not what the spec asks for.
func (fs *Findings) AddOutdatedHost(installation *Installation, hostName, part string) {
	fix := "run " + installation.FormatCommand("rollout %s", installation.Ref)
	if op := installation.Operator; !op.Suspended && op.IsReconciling(installation.Now) {
		fix = "run " + installation.FormatCommand("wait %s", installation.Ref)
	}
	fs.addWarning(newReasonKey("out-of-date", part), "out of date: "+part, fix, hostName)
}

// CheckPreparedSuspend warns if the spec.suspend of a prepared rollout has disappeared.
func (fs *Findings) CheckPreparedSuspend(installation *Installation) {
	if result := installation.CheckPreparedSuspend(); !result.IsPermitted() {
		fs.addWarning(result.Reason, result.Evidence, result.Fix)
	}
}
