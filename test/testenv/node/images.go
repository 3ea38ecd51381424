package node

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// imageStore is the images of one node. Like a kubelet on its defaults, it pulls one image at a time.
type imageStore struct {
	mu             sync.Mutex
	pullEndByImage map[string]time.Time
	lastPullEnd    time.Time
}

// pullImage starts a pull of duration, unless image has had one. It reports whether the node has image.
func (s *imageStore) pullImage(image string, duration time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.pullEndByImage == nil {
		s.pullEndByImage = make(map[string]time.Time)
	}
	if _, isStarted := s.pullEndByImage[image]; !isStarted && duration > 0 {
		if s.lastPullEnd.Before(now) {
			s.lastPullEnd = now
		}
		s.lastPullEnd = s.lastPullEnd.Add(duration)
		s.pullEndByImage[image] = s.lastPullEnd
	}
	return !now.Before(s.pullEndByImage[image])
}

// pullImages reports whether the pod's node has the images of containers, and starts the next pull if it does not.
func (w *worker) pullImages(containers ...corev1.Container) bool {
	for _, c := range containers {
		behavior := w.kubelet.config.Behaviors.Resolve(w.host, c.Image, w.pod.UID)
		if !w.backdated && !behavior.FailImagePull && !w.node.images.pullImage(c.Image, behavior.PullDuration) {
			return false
		}
	}
	return true
}
