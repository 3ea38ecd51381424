package sim

import (
	"cmp"
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/prepull"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// imagePulls is the images on the nodes, and the pre-pull pods. A host without a node needs no pull.
type imagePulls struct {
	pullDuration       time.Duration
	pullDurationByNode map[string]time.Duration // overrides pullDuration
	pullEnds           map[nodeImage]time.Time
	pullPods           map[string]nodeImage // by the host of the request
	offlineNode        string               // cannot reach the registry
	pullRejection      error                // of each create of a pre-pull pod
	versionByImage     map[string]string    // overrides the image's tag

	pullCreateCount, maxActivePullCount int
}

type nodeImage struct{ node, image string }

// pullImage starts the download of image unless node has had one, and returns the time until its end.
func (f *fleet) pullImage(node, image string) time.Duration {
	if node == "" || image == initialImage {
		return 0
	}
	key := nodeImage{node, image}
	if _, isStarted := f.pullEnds[key]; !isStarted {
		f.pullEnds[key] = f.now.Add(cmp.Or(f.pullDurationByNode[node], f.pullDuration))
	}
	return f.pullEnds[key].Sub(f.now)
}

// startPlan is Session.ExecutePlan: the canary's pull, and then the run.
func (p *process) startPlan(plan *rollout.Plan) {
	var puller *prepull.Puller
	if p.pullDuration > 0 {
		puller = rollout.NewPuller(pullClient{p}, p.takeSnapshot(), plan.Rollout)
	}
	startRun := func() {
		p.startRun(plan.Rollout, nil)
		p.run.UsePuller(puller)
	}
	canaryPull, onExit := rollout.NewCanaryPull(plan, puller, p.logEvent), p.onExit
	if canaryPull == nil {
		startRun()
		return
	}
	p.onExit = func(err error) {
		if err != nil {
			onExit(err)
			return
		}
		p.onExit, p.exited, p.progressLog = onExit, false, progressLog{}
		startRun()
	}
	p.locked, p.lastResultTime, p.lastActiveTime = true, p.now, p.now
	p.scheduleRun(canaryPull)
}

// pullClient is the prepull.Client of a process.
type pullClient struct{ *process }

func (c pullClient) CreatePod(_ context.Context, request prepull.Request) error {
	return c.applyWrite(request.Host, "create the pre-pull pod", func() error {
		c.pullCreateCount++
		if c.pullRejection != nil {
			return c.pullRejection
		}
		c.pullPods[request.Host] = nodeImage{request.Node, safety.GetServerImage(request.Containers)}
		activeCount := 0
		for host := range c.pullPods {
			if c.GetPodStatus(host).State.IsActive() {
				activeCount++
			}
		}
		c.maxActivePullCount = max(c.maxActivePullCount, activeCount)
		return nil
	})
}

func (c pullClient) DeletePod(_ context.Context, host string) error {
	return c.applyWrite(host, "delete the pre-pull pod", func() error {
		delete(c.pullPods, host)
		return nil
	})
}

func (c pullClient) ReadVersion(_ context.Context, request prepull.Request) (string, error) {
	image := safety.GetServerImage(request.Containers)
	version := cmp.Or(c.versionByImage[image], safety.GetImageTag(image))
	return version, c.logCall(request.Host, readLine, "ReadVersion", c.checkAPIRequest())
}

func (c pullClient) GetPodStatus(host string) prepull.PodStatus {
	switch pod, exists := c.pullPods[host]; {
	case !exists:
		return prepull.PodStatus{State: safety.PullStarting}
	case pod.image == c.missingImage || pod.node == c.offlineNode:
		return prepull.PodStatus{State: safety.PullFailed, Cause: "ErrImagePull"}
	case c.pullImage(pod.node, pod.image) > 0:
		return prepull.PodStatus{State: safety.Pulling}
	default:
		return prepull.PodStatus{State: safety.Pulled, ServerImageID: pod.image}
	}
}
