package sim

import (
	"cmp"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// buildPlan runs the product's planner. It returns nil if there is nothing to do.
func (o *observer) buildPlan(request rollout.Request) (*rollout.Plan, error) {
	installation := o.takeSnapshot()
	options, err := rollout.ResolveRequest(request, installation, o.getSpec(), &o.record)
	if err != nil {
		return nil, err
	}
	// A pod template has nothing but its image, which therefore serves as its hash.
	containers := options.Spec.DesiredContainers()[templateName]
	desired := safety.DesiredState{Containers: containers, TemplateHash: safety.GetServerImage(containers)}
	options.Rendered.WritesFiles = o.publishedSetting != o.setting
	options.Rendered.Hosts = make(map[string]rollout.RenderedHost)
	for _, h := range installation.Hosts() {
		options.Rendered.Hosts[h.Name] = rollout.RenderedHost{
			DesiredState: desired, PreviousTemplateHash: h.Image(), HasNewFiles: options.Rendered.WritesFiles,
		}
	}
	return rollout.BuildPlan(installation, options)
}

// specFormat takes a pod template name, a container name, an image and a setting. It omits the layout, because the
// planner reads the hosts from the snapshot.
const specFormat = `{
	"configuration": {"settings": {"simulated": %[4]q}},
	"defaults": {"templates": {"podTemplate": %[1]q}},
	"templates": {"podTemplates": [{"name": %[1]q, "spec": {"containers": [{"name": %q, "image": %q}]}}]}
}`

// specs caches the results of getSpec, which every snapshot needs.
var specs sync.Map

// getSpec returns the fleet's spec. To the planner, that of a CHK differs only in the name of its server container.
func (f *fleet) getSpec() *altinity.EffectiveSpec {
	key := [3]string{f.image, f.reconciledImage, f.setting}
	spec, isCached := specs.Load(key)
	if !isCached {
		spec = altinity.NewEffectiveSpec(safety.CHI, newResource(f.image, f.setting), nil, newResource(f.reconciledImage, ""))
		specs.Store(key, spec)
	}
	return spec.(*altinity.EffectiveSpec)
}

// newResource returns a custom resource whose hosts all use one pod template with the given image.
func newResource(image, setting string) *altinity.Resource {
	var object unstructured.Unstructured
	spec := fmt.Sprintf(specFormat, templateName, containerName, image, setting)
	if err := object.UnmarshalJSON([]byte(`{"kind": "Sim", "metadata": {"name": "sim"}, "spec": ` + spec + `}`)); err != nil {
		panic(err)
	}
	return altinity.DecodeResource(&object)
}

// getDesiredImage returns the image that the user expects the hosts to run after request.
func (f *fleet) getDesiredImage(request rollout.Request) string {
	if request.Kind == record.Undo {
		return initialImage
	}
	return cmp.Or(request.Image, f.image)
}
