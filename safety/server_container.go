package safety

// ServerCandidate holds the values that a Pod has if one of its containers is the server.
type ServerCandidate struct {
	Status      ContainerStatus
	Ports       Ports
	HTTPPorts   Ports
	StuckReason string
}

// SelectServer returns the pod with the server container that the first of templates to match names. A webhook can
// inject a container at any index of a pod, so only a template identifies the server. It does not modify p.
func (p *Pod) SelectServer(templates ...[]Container) *Pod {
	for _, containers := range templates {
		for _, container := range containers {
			for _, candidate := range p.ServerCandidates {
				if container.IsServer && container.Name == candidate.Status.Name {
					return p.withServer(candidate)
				}
			}
		}
	}
	return p
}

func (p *Pod) withServer(server ServerCandidate) *Pod {
	if server.Status.Name == p.ServerContainer.Name {
		return p
	}
	pod := *p
	pod.ServerContainer, pod.Ports, pod.StuckReason = server.Status, server.Ports, server.StuckReason
	pod.HTTPPorts = server.HTTPPorts
	return &pod
}
