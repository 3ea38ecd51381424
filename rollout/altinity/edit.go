package altinity

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Template is the images and resources of one pod template.
type Template struct {
	Name       string             `json:"name"`
	Containers []safety.Container `json:"containers"`
}

var bareTagPattern = regexp.MustCompile(`^(v?\d+\.\d[\w.-]*|latest|head|lts)$`)

// CheckImage returns an error if image is a bare tag, an invalid reference, or a Keeper image for a CHI.
func CheckImage(kind safety.Kind, image string) error {
	repository := "clickhouse-server"
	if kind == safety.CHK {
		repository = "clickhouse-keeper"
	}
	if bareTagPattern.MatchString(image) {
		return fmt.Errorf("%q is only a tag; give a whole image, such as clickhouse/%s:%s", image, repository, image)
	}
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return fmt.Errorf("%q is not an image: %w", image, err)
	}
	// The reverse is valid, because the server image can run Keeper.
	if kind == safety.CHI && path.Base(named.Name()) == "clickhouse-keeper" {
		return fmt.Errorf("%s is Keeper's image, and this is a ClickHouse installation", image)
	}
	return nil
}

// getTemplatesInUse returns the pod templates of r that declared hosts use.
func (es *EffectiveSpec) getTemplatesInUse(r *Resource) []Template {
	var templates []Template
	containers := es.getContainersByTemplate(r)
	for _, template := range r.Spec.Templates.Pods {
		if slices.ContainsFunc(es.hosts, func(host hostSpec) bool { return host.Templates.Pod == template.Name }) {
			templates = append(templates, Template{template.Name, containers[template.Name]})
		}
	}
	return templates
}

// UndoTemplates returns the pod templates at the operator's last completed reconcile, which an undo restores.
func (es *EffectiveSpec) UndoTemplates() []Template {
	if es.completed == nil {
		return nil
	}
	return es.getTemplatesInUse(es.completed)
}

// BuildImagePatch returns the JSON patch that gives every host's server container an image, and the resulting spec.
// It adds the pod template or the container where a host has none.
func (es *EffectiveSpec) BuildImagePatch(image string) ([]kube.PatchOperation, *EffectiveSpec, error) {
	additions := es.declareServerContainers(image)
	declared, err := es.WithPatch(additions)
	if err != nil {
		return nil, nil, err
	}
	if len(additions) > 0 {
		if err := es.CheckEditable(); err != nil {
			return nil, nil, err
		}
	}
	templates := declared.getTemplatesInUse(declared.merged)
	for _, template := range templates {
		i := slices.IndexFunc(template.Containers, func(c safety.Container) bool { return c.IsServer })
		if i < 0 {
			return nil, nil, declared.newTemplateOverrideError(template.Name, APIs[es.Ref.Kind].serverContainerName)
		}
		template.Containers[i].Image = image
	}
	ops, next, err := declared.BuildPatch(templates)
	return append(additions, ops...), next, err
}

// declareServerContainers returns the operations after which each host's pod template has a server with an image.
func (es *EffectiveSpec) declareServerContainers(image string) []kube.PatchOperation {
	var manifest map[string]any
	_ = json.Unmarshal(es.Resource.manifest, &manifest) // it was encoded from a map
	patch, names := additivePatch{document: manifest}, sets.New[string]()
	for _, host := range es.hosts {
		names.Insert(host.Templates.Pod)
	}
	if names.Has("") {
		name := "server"
		for es.merged.Spec.findPodTemplate(name) >= 0 || names.Has(name) {
			name = "default-" + name
		}
		patch.add(name, "spec", "defaults", "templates", "podTemplate")
		names.Delete("").Insert(name)
	}
	api, own := APIs[es.Ref.Kind], &es.Resource.Spec
	server := map[string]any{"name": api.serverContainerName, "image": image}
	for _, name := range sets.List(names) {
		mergedIndex, ownIndex := es.merged.Spec.findPodTemplate(name), own.findPodTemplate(name)
		if mergedIndex < 0 {
			template := map[string]any{"name": name, "spec": map[string]any{"containers": []any{server}}}
			patch.add(template, "spec", "templates", "podTemplates", "-")
			continue
		}
		if ownIndex < 0 {
			continue // it comes from a ClickHouseInstallationTemplate
		}
		containers := es.merged.Spec.Templates.Pods[mergedIndex].Spec.Containers
		path := []string{"spec", "templates", "podTemplates", strconv.Itoa(ownIndex), "spec", "containers"}
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == api.serverContainerName })
		if i < 0 && es.Ref.Kind == safety.CHI && len(containers) > 0 {
			i = 0
		}
		if i < 0 {
			patch.add(server, append(path, "-")...)
		} else if containers[i].Image == "" && i < len(own.Templates.Pods[ownIndex].Spec.Containers) {
			patch.add(image, append(path, strconv.Itoa(i), "image")...)
		}
	}
	return patch.ops
}

// BuildPatch returns the JSON patch that sets the images and resources of desired, and the resulting EffectiveSpec.
func (es *EffectiveSpec) BuildPatch(desired []Template) ([]kube.PatchOperation, *EffectiveSpec, error) {
	var ops []kube.PatchOperation
	for i, own := range es.Resource.Spec.Templates.Pods { // a name can be listed twice
		k := slices.IndexFunc(desired, func(t Template) bool { return t.Name == own.Name })
		if k < 0 {
			continue
		}
		merged := &es.merged.Spec.Templates.Pods[es.merged.Spec.findPodTemplate(own.Name)].Spec
		prefix, containers := fmt.Sprintf("/spec/templates/podTemplates/%d/spec/", i), desired[k].Containers
		ops = slices.Concat(ops,
			editContainers(prefix+"containers", merged.Containers[:len(own.Spec.Containers)], containers),
			editContainers(prefix+"initContainers", merged.InitContainers[:len(own.Spec.InitContainers)], containers))
	}
	next, err := es.WithPatch(ops)
	if err != nil {
		return nil, nil, err
	}
	result := next.DesiredContainers()
	for _, template := range desired {
		for _, c := range template.Containers {
			i := slices.IndexFunc(result[template.Name], func(current safety.Container) bool { return current.Name == c.Name })
			if i >= 0 {
				c.PullPolicy = result[template.Name][i].PullPolicy // the default depends on the tag
			}
			if !safety.ContainersSatisfy(result[template.Name], []safety.Container{c}) {
				return nil, nil, es.newTemplateOverrideError(template.Name, c.Name)
			}
		}
	}
	if len(ops) > 0 {
		err = es.CheckEditable()
	}
	return ops, next, err
}

// editContainers returns the operations, under the JSON pointer prefix, that give merged the images and resources of
// desired. The operator merges containers by index, so an index in merged is also one in the resource.
func editContainers(prefix string, merged []corev1.Container, desired []safety.Container) []kube.PatchOperation {
	var ops []kube.PatchOperation
	for i := range merged {
		k := slices.IndexFunc(desired, func(c safety.Container) bool { return c.Name == merged[i].Name })
		if k < 0 {
			continue
		}
		if !safety.IsSameImage(merged[i].Image, desired[k].Image) {
			pointer := fmt.Sprintf("%s/%d/image", prefix, i)
			ops = append(ops, kube.PatchOperation{Op: "add", Path: pointer, Value: desired[k].Image})
		}
		resources := corev1.ResourceRequirements{
			Requests: desired[k].Requests, Limits: desired[k].Limits, Claims: merged[i].Resources.Claims,
		}
		if !equality.Semantic.DeepEqual(merged[i].Resources, resources) {
			ops = append(ops, kube.PatchOperation{Op: "add", Path: fmt.Sprintf("%s/%d/resources", prefix, i), Value: resources})
		}
	}
	return ops
}

func (es *EffectiveSpec) newTemplateOverrideError(template, container string) error {
	var sources []string
	for _, t := range es.templates {
		if t.Spec.findPodTemplate(template) >= 0 {
			sources = append(sources, t.Namespace+"/"+t.Name)
		}
	}
	if len(sources) == 0 {
		return fmt.Errorf("pod template %s no longer has container %s", template, container)
	}
	return fmt.Errorf("container %s of pod template %s comes from ClickHouseInstallationTemplate %s, "+
		"which wins over the installation; run `rollout prepare %s`, make the change there, and run `rollout %[4]s`",
		container, template, strings.Join(sources, ", "), es.Ref)
}
