package sim

// This file holds the writes to a StatefulSet, including those of admission and of other clients.

import "time"

// storeTemplate writes the StatefulSet of h. previousImage is empty for the strategy RollingUpdate.
func (f *fleet) storeTemplate(h *host, image, previousImage string) {
	h.image, h.previousImage, h.templateObserved = image, previousImage, false
	h.resourceVersion++
	f.publishHostChange(h)
	f.scheduleAfter(f.drawDuration(time.Millisecond, time.Second), func() { f.reconcileStatefulSet(h) })
}

// admitImage returns the image that the API server stores for a write that changes the template of h to image.
func (h *host) admitImage(image string) string {
	if h.rewritesImage && image == upgradedImage && image != h.image {
		return mirroredImage
	}
	return image
}

// revertStagedTemplate is a client that restores the StatefulSet of a pod that is still running.
func (f *fleet) revertStagedTemplate(h *host) {
	if h.previousImage == "" || h.pod == nil || h.pod.isTerminating() || h.pod.image != h.previousImage {
		return
	}
	f.logf(h.name, faultLine, "another client restores its StatefulSet")
	f.oracle.recordFault(h)
	f.storeTemplate(h, h.previousImage, "")
}

// rewriteMetadata is a client that changes an annotation of the StatefulSet and of the pod, every second, count times.
func (f *fleet) rewriteMetadata(h *host, count int) {
	h.resourceVersion++
	f.publishHostChange(h)
	if count > 1 {
		f.scheduleAfter(time.Second, func() { f.rewriteMetadata(h, count-1) })
	}
}

// resetReadyLabels is a client that includes every pod in its Services, as the operator does at the end of a reconcile.
func (f *fleet) resetReadyLabels() {
	for _, h := range f.hosts {
		if h.pod != nil && h.pod.excluded {
			h.pod.excluded = false
			f.publishHostChange(h)
		}
	}
}
