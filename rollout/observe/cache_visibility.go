package observe

import "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"

// This file distinguishes an object that does not exist from one that may not be read.

// isServiceMissing reports whether the named Service is known not to exist.
func (c *watchCache) isServiceMissing(namespace, name string) bool {
	_, exists := c.services.get(newNamespaceOwner(namespace), name)
	return name != "" && !exists && !c.services.isForbidden(namespace)
}

// describeForbiddenHostObjects returns the missing permission that hides the hosts of ref, or "".
func (c *watchCache) describeForbiddenHostObjects(ref safety.Ref) string {
	stores := c.getKindStores(ref.Kind)
	switch {
	case stores.pods.isForbidden(ref.Namespace):
		return "you may not list and watch pods in namespace " + ref.Namespace
	case stores.statefulSets.isForbidden(ref.Namespace):
		return "you may not list and watch statefulsets in namespace " + ref.Namespace
	}
	return ""
}

func (s *store[T]) isForbidden(namespace string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.forbidden[namespace]
}

func (s *store[T]) setForbidden(namespace string, isForbidden bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forbidden == nil {
		s.forbidden = make(map[string]bool)
	}
	s.forbidden[namespace] = isForbidden
}
