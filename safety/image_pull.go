package safety

// ImagePullRule names the result of a host's image pre-pull. It cannot be waived; --pre-pull=false disables it.
const ImagePullRule Rule = "image-pull"

// PullState is the state of one pre-pull pod.
type PullState int

// The states.
const (
	// PullQueued means that the pod has not been created.
	PullQueued PullState = iota
	// PullStarting means that the kubelet has not reported the pod.
	PullStarting
	// Pulling means that a container has yet to be created or to exit.
	Pulling
	// Pulled means that the node has every image.
	Pulled
	// PullFailed means that the kubelet reports a pull error. It retries with a backoff.
	PullFailed
	// BinaryFailed means that the node has the server image, and cannot execute its binary.
	BinaryFailed
	// PullSkipped means that the pod is forbidden or cannot run, which is no evidence about its images.
	PullSkipped
)

// IsActive reports whether the node may be downloading.
func (s PullState) IsActive() bool { return s == PullStarting || s == Pulling }

// ImagePull is what is known of a host's new images on its node.
type ImagePull struct {
	State PullState
	Node  string
	Image string // the image that State refers to
	Cause string // the node's reason for a failure or a skip
	// Version is the output of the new server binary's --version. It is empty if that is unknown.
	Version string
	// HasSucceededElsewhere is set if another node has pulled the same images, so that a retry may succeed.
	HasSucceededElsewhere bool
}

// CheckImagePull prevents stopping a host that would then wait for a download, or whose new images cannot be pulled
// or executed. It also evaluates the version rules with the version that the new binary reports.
func (p Plan) CheckImagePull(
	installation *Installation, hostName string, desired []Container, pull ImagePull,
) RuleResult {
	request := p.NewRequest(installation, hostName, desired)
	if request.Host == nil {
		return NewHostRemoved()
	}
	result := pull.evaluateState().withRule(ImagePullRule)
	canSkipWait := result.Persistence == Transient && request.isHostDown() // waiting would not shorten its downtime
	if !result.IsPermitted() && !canSkipWait {
		return result
	}
	request.DesiredVersion = pull.Version
	for _, result := range []RuleResult{
		checkDowngrade(&request).withRule(Downgrade), checkVersionSkew(&request).withRule(VersionSkew),
	} {
		if !result.IsPermitted() && !p.WaivesHost(result.Rule, hostName) {
			return result
		}
	}
	return allowedResult
}

func (pull ImagePull) evaluateState() RuleResult {
	switch pull.State {
	case PullQueued:
		return newUnknown("the pull of %s on node %s is queued", pull.Image, pull.Node).asTransientIf(true)
	case PullStarting, Pulling:
		return newUnknown("pulling %s on node %s", pull.Image, pull.Node).asTransientIf(true)
	case PullFailed:
		result := newDenied("node %s cannot pull %s: %s", pull.Node, pull.Image, pull.Cause)
		if pull.HasSucceededElsewhere {
			return result.withFix("check that node's disk and its access to the registry")
		}
		return result.asPermanent("check the image's name and tag, the pull secrets and the registry")
	case BinaryFailed:
		return newDenied("node %s cannot execute the server binary of %s: %s", pull.Node, pull.Image, pull.Cause).
			asPermanent("use an image that runs on that node, or pass --pre-pull=false if its binary needs the host's pod")
	default:
		return allowedResult
	}
}

// NewPrePullUnavailable warns that the API server rejects pre-pull pods with cause.
func NewPrePullUnavailable(cause string) Finding {
	return Finding{
		Severity: Warning, Name: "pre-pull-unavailable",
		Message: "images cannot be pre-pulled, so a bad image stops the canary and each host is down for its download: " +
			cause,
		Fix: "grant create on pods and leave room in the quota, or pass --pre-pull=false",
	}
}
