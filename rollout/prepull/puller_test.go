package prepull

import (
	"context"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// fakeClient has a pod for each key of statusByHost.
type fakeClient struct{ statusByHost map[string]PodStatus }

func (c fakeClient) CreatePod(_ context.Context, request Request) error {
	c.statusByHost[request.Host] = PodStatus{State: safety.Pulling}
	return nil
}

func (c fakeClient) DeletePod(_ context.Context, host string) error {
	delete(c.statusByHost, host)
	return nil
}

// ReadVersion returns the pod's image ID.
func (c fakeClient) ReadVersion(_ context.Context, request Request) (string, error) {
	return c.statusByHost[request.Host].ServerImageID, nil
}

func (c fakeClient) GetPodStatus(host string) PodStatus { return c.statusByHost[host] }

func newRequest(host, node, image string) Request {
	return Request{Host: host, Node: node, Containers: []safety.Container{{IsServer: true, Image: image}}}
}

func runStep(t *testing.T, p *Puller) {
	tasks, _ := p.Step(Input{GetPhase: func(string) record.Phase { return record.Pending }})
	for _, task := range tasks {
		task(t.Context())()
	}
}

func TestNodeHasOneActivePull(t *testing.T) {
	client := fakeClient{make(map[string]PodStatus)}
	p := NewPuller(client, []Request{newRequest("a", "node", "server:1"), newRequest("b", "node", "server:2")}, 4)
	runStep(t, p)
	assert.Equal(t, "state of b during the pull of a", p.Status("b").State, safety.PullQueued)
	client.statusByHost["a"] = PodStatus{State: safety.Pulled}
	runStep(t, p)
	assert.Equal(t, "state of b after the pull of a", p.Status("b").State, safety.PullStarting)
}

func TestPullErrorOutlastsThePodDeadline(t *testing.T) {
	client := fakeClient{make(map[string]PodStatus)}
	p := NewPuller(client, []Request{newRequest("a", "node", "server:1")}, 4)
	for _, state := range []safety.PullState{safety.Pulling, safety.PullFailed, safety.PullSkipped} {
		runStep(t, p)
		client.statusByHost["a"] = PodStatus{State: state}
	}
	runStep(t, p)
	assert.Equal(t, "state", p.Status("a").State, safety.PullFailed)
}

func TestEachBuildOfAFloatingTagHasItsOwnVersion(t *testing.T) {
	client := fakeClient{make(map[string]PodStatus)}
	p := NewPuller(client, []Request{newRequest("a", "node-a", "server"), newRequest("b", "node-b", "server")}, 4)
	runStep(t, p)
	client.statusByHost["a"] = PodStatus{State: safety.Pulled, ServerImageID: "25.8"}
	client.statusByHost["b"] = PodStatus{State: safety.Pulled, ServerImageID: "24.8"}
	runStep(t, p)
	assert.Equal(t, "state of b before its version is read", p.Status("b").State, safety.Pulling)
	runStep(t, p)
	assert.Equal(t, "versions", []string{p.Status("a").Version, p.Status("b").Version}, []string{"25.8", "24.8"})
}
