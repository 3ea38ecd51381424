package prepull

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// startTimeout bounds the time from the first create request to the kubelet's first status.
	startTimeout = time.Minute
	// slowPullDuration is when a pull stops counting toward the limit, so that stalled nodes do not delay the others.
	slowPullDuration = 2 * time.Minute
	retryBackoff     = time.Second
)

// Client manages the pre-pull pods. The Host of its Request identifies a pod. Every write is idempotent.
type Client interface {
	CreatePod(ctx context.Context, request Request) error
	DeletePod(ctx context.Context, host string) error
	// ReadVersion returns the version that the pod's server binary has printed.
	ReadVersion(ctx context.Context, request Request) (string, error)
	// GetPodStatus does not block. It returns the state PullStarting for a pod that it has not observed.
	GetPodStatus(host string) PodStatus
}

// Task is a request. It returns a continuation, which must run on the goroutine that calls Step.
type Task = func(context.Context) (continuation func())

// Notice is a message for the user.
type Notice struct {
	Host, Message string
	IsWarning     bool
}

// Puller decides when each pod is created and deleted. It is not safe for concurrent use.
type Puller struct {
	client         Client
	maxActiveCount int
	pulls          []*pull
	pullByHost     map[string]*pull

	pulledImageSets  map[string]bool   // on any node
	versionByImageID map[string]string // empty if the log could not be read
	versionByImage   map[string]string // as the first node reported it
	isReadingVersion bool
	// isRejected is set once the API server has rejected a pod. No further pod is created then,
	// because it could take the room in a quota that a host's next pod needs.
	isRejected bool

	notices        []Notice
	warnedSubjects map[string]bool
}

// pull is one pod. The hosts of a node that need the same images share it.
type pull struct {
	Request
	PodStatus
	imageSet string // the images, as one string
	hosts    []string
	isCanary bool // the first pull of its imageSet

	mayHavePod, isCreated bool
	hasActiveRequest      bool
	retryTime             time.Time
	duration              time.Duration // since the first create request
}

// NewPuller returns a Puller that starts requests in their order, with at most maxActiveCount at a time.
func NewPuller(client Client, requests []Request, maxActiveCount int) *Puller {
	p := &Puller{
		client: client, maxActiveCount: maxActiveCount, pullByHost: make(map[string]*pull, len(requests)),
		pulledImageSets: make(map[string]bool), warnedSubjects: make(map[string]bool),
		versionByImageID: make(map[string]string), versionByImage: make(map[string]string),
	}
	pullsByImageSet := make(map[string]map[string]*pull) // and by node
	for _, request := range requests {
		imageSet := formatImages(request.Containers)
		if pullsByImageSet[imageSet] == nil {
			pullsByImageSet[imageSet] = make(map[string]*pull)
		}
		pullByNode := pullsByImageSet[imageSet]
		if pullByNode[request.Node] == nil {
			p.pulls = append(p.pulls, &pull{Request: request, imageSet: imageSet, isCanary: len(pullByNode) == 0})
			pullByNode[request.Node] = p.pulls[len(p.pulls)-1]
		}
		shared := pullByNode[request.Node]
		shared.hosts, p.pullByHost[request.Host] = append(shared.hosts, request.Host), shared
	}
	return p
}

func formatImages(containers []safety.Container) string {
	images := make([]string, len(containers))
	for i, c := range containers {
		images[i] = c.Image
	}
	return strings.Join(images, ", ")
}

// Input is the state of the run at one Step.
type Input struct {
	Now      time.Time
	Elapsed  time.Duration // since the previous Step, without API outages
	GetPhase func(host string) record.Phase
	// CanariesOnly starts only the first pull of each set of images.
	CanariesOnly bool
}

// Step returns the requests that are due, and the notices since the previous call.
func (p *Puller) Step(input Input) (tasks []Task, notices []Notice) {
	busyNodes, activeCount := make(map[string]bool), 0
	for _, pull := range p.pulls {
		p.refreshStatus(pull, input.Elapsed)
		if pull.State.IsActive() {
			busyNodes[pull.Node] = true
		}
		if pull.State.IsActive() && pull.duration < slowPullDuration {
			activeCount++
		}
	}
	for _, pull := range p.pulls {
		hasFreeSlot := activeCount < p.maxActiveCount && !busyNodes[pull.Node] && (pull.isCanary || !input.CanariesOnly)
		if pull.State == safety.PullQueued && hasFreeSlot && pull.hasHostIn(input, record.Pending) {
			pull.State, pull.mayHavePod, busyNodes[pull.Node] = safety.PullStarting, true, true
			activeCount++
		}
		if task := p.selectTask(pull, input); task != nil {
			tasks = append(tasks, task)
		}
	}
	notices, p.notices = p.notices, nil
	return tasks, notices
}

func (pull *pull) hasHostIn(input Input, phases ...record.Phase) bool {
	return slices.ContainsFunc(pull.hosts, func(host string) bool { return slices.Contains(phases, input.GetPhase(host)) })
}

// refreshStatus applies the kubelet's status and the timeouts.
func (p *Puller) refreshStatus(pull *pull, elapsed time.Duration) {
	if pull.State == safety.PullQueued && p.isRejected {
		pull.State = safety.PullSkipped
	}
	if !pull.State.IsActive() && pull.State != safety.PullFailed {
		return
	}
	pull.duration += elapsed
	status := p.client.GetPodStatus(pull.Host)
	switch {
	case pull.State == safety.PullFailed && status.State != safety.Pulled && status.State != safety.BinaryFailed:
		return // the first error has the registry's reason, and the pod's deadline does not clear it
	case status.State == safety.PullStarting && pull.duration >= startTimeout:
		status = PodStatus{State: safety.PullSkipped, Cause: "the pod did not start in " + startTimeout.String()}
	case status.State == safety.Pulling && pull.duration >= pullTimeout:
		status = PodStatus{State: safety.PullSkipped, Cause: "the pull took over " + pullTimeout.String()}
	}
	pull.PodStatus = status
	if status.State == safety.PullSkipped {
		p.addWarning(pull, pull.Node, "the pre-pull on node %s is skipped: %s", pull.Node, status.Cause)
	}
	if status.State == safety.Pulled {
		p.pulledImageSets[pull.imageSet] = true
	}
	if status.State == safety.Pulled && pull.isCanary {
		message := fmt.Sprintf("pulled %s on node %s in %s", pull.imageSet, pull.Node, pull.duration.Round(time.Second))
		p.notices = append(p.notices, Notice{Host: pull.Host, Message: message})
	}
}

// addWarning drops a warning whose subject has had one.
func (p *Puller) addWarning(pull *pull, subject, format string, args ...any) {
	if !p.warnedSubjects[subject] {
		p.notices = append(p.notices, Notice{Host: pull.Host, Message: fmt.Sprintf(format, args...), IsWarning: true})
	}
	p.warnedSubjects[subject] = true
}

// selectTask returns nil if pull needs no request now.
func (p *Puller) selectTask(pull *pull, input Input) Task {
	switch {
	case !pull.mayHavePod || pull.hasActiveRequest || input.Now.Before(pull.retryTime):
		return nil
	// Until its hosts have restarted, the pod's containers protect the images from garbage collection.
	case pull.State == safety.PullSkipped || !pull.hasHostIn(input, record.Pending, record.Stopping):
		return p.newDeleteTask(pull, input.Now)
	case pull.State == safety.PullStarting && !pull.isCreated:
		return p.newCreateTask(pull, input.Now)
	case p.needsVersion(pull) && !p.isReadingVersion:
		return p.newVersionTask(pull)
	}
	return nil
}

func (pull *pull) newTask(call func(context.Context) error, onResult func(error)) Task {
	pull.hasActiveRequest = true
	return func(ctx context.Context) func() {
		err := call(ctx)
		return func() {
			pull.hasActiveRequest = false
			onResult(err)
		}
	}
}

func (p *Puller) newCreateTask(pull *pull, now time.Time) Task {
	create := func(ctx context.Context) error { return p.client.CreatePod(ctx, pull.Request) }
	return pull.newTask(create, func(err error) {
		switch {
		case err == nil:
			pull.isCreated = true
		case kube.IsFatal(err):
			pull.State, pull.mayHavePod, p.isRejected = safety.PullSkipped, false, true
			p.addWarning(pull, "rejection", "no more images are pre-pulled: %s", kube.FormatCause(err))
		default:
			pull.retryTime = now.Add(retryBackoff)
		}
	})
}

func (p *Puller) newDeleteTask(pull *pull, now time.Time) Task {
	if pull.State != safety.Pulled {
		pull.State = safety.PullSkipped
	}
	deletePod := func(ctx context.Context) error { return p.client.DeletePod(ctx, pull.Host) }
	return pull.newTask(deletePod, func(err error) {
		// The cleanup at the end of the run reports a pod that may not be deleted.
		pull.mayHavePod, pull.retryTime = err != nil && !kube.IsFatal(err), now.Add(retryBackoff)
	})
}

// needsVersion is true once for each build, since a floating tag can resolve to another on each node.
func (p *Puller) needsVersion(pull *pull) bool {
	_, isRead := p.versionByImageID[pull.ServerImageID]
	return pull.ServerImageID != "" && !isRead
}

func (p *Puller) newVersionTask(pull *pull) Task {
	p.isReadingVersion = true
	var version string
	readVersion := func(ctx context.Context) (err error) {
		version, err = p.client.ReadVersion(ctx, pull.Request)
		return err
	}
	return pull.newTask(readVersion, func(err error) {
		image := safety.GetServerImage(pull.Containers)
		p.isReadingVersion, p.versionByImageID[pull.ServerImageID] = false, version
		p.versionByImage[image] = cmp.Or(p.versionByImage[image], version)
		if err != nil {
			p.addWarning(pull, image, "the version of %s is unknown, so only its tag is checked: %s",
				image, kube.FormatCause(err))
			return
		}
		p.notices = append(p.notices, Notice{Host: pull.Host, Message: image + " is version " + version})
	})
}

// Status returns the state of a host's pull, which is PullSkipped if the host has none.
func (p *Puller) Status(host string) safety.ImagePull {
	pull := p.pullByHost[host]
	if pull == nil {
		return safety.ImagePull{State: safety.PullSkipped}
	}
	status := safety.ImagePull{
		State: pull.State, Node: pull.Node, Image: cmp.Or(pull.Image, pull.imageSet), Cause: pull.Cause,
		Version: cmp.Or(p.versionByImageID[pull.ServerImageID], p.versionByImage[safety.GetServerImage(pull.Containers)]),

		HasSucceededElsewhere: p.pulledImageSets[pull.imageSet],
	}
	if p.needsVersion(pull) {
		status.State = safety.Pulling
	}
	return status
}

// ListCanaries returns the host of the first pull of each set of images.
func (p *Puller) ListCanaries() []string {
	var hosts []string
	for _, pull := range p.pulls {
		if pull.isCanary {
			hosts = append(hosts, pull.Host)
		}
	}
	return hosts
}

// IsIdle reports whether no request is in progress and no notice is pending.
func (p *Puller) IsIdle() bool {
	return len(p.notices) == 0 && !slices.ContainsFunc(p.pulls, func(pull *pull) bool { return pull.hasActiveRequest })
}

// CountPulls returns how many pulls have succeeded or been skipped, and how many there are.
func (p *Puller) CountPulls() (doneCount, totalCount int) {
	for _, pull := range p.pulls {
		if pull.State == safety.Pulled || pull.State == safety.PullSkipped {
			doneCount++
		}
	}
	return doneCount, len(p.pulls)
}
