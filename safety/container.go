package safety

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Container holds the fields of a container that a rollout may change.
type Container struct {
	Name       string              `json:"name"`
	IsServer   bool                `json:"main,omitempty"`
	IsInit     bool                `json:"init,omitempty"`
	Image      string              `json:"image"`
	PullPolicy corev1.PullPolicy   `json:"pullPolicy,omitempty"`
	Requests   corev1.ResourceList `json:"requests,omitempty"`
	Limits     corev1.ResourceList `json:"limits,omitempty"`
}

// GetServerImage returns the image of the server container, or "" if there is none.
func GetServerImage(containers []Container) string {
	for _, c := range containers {
		if c.IsServer {
			return c.Image
		}
	}
	return ""
}

// ContainersSatisfy reports whether current has a semantically equal container for each of desired. It may have more,
// because the operator adds its own log sidecar.
func ContainersSatisfy(current, desired []Container) bool {
	for _, to := range desired {
		matches := func(from Container) bool {
			return from.Name == to.Name && from.PullPolicy == to.PullPolicy && IsSameImage(from.Image, to.Image) &&
				areQuantitiesEqual(from.Requests, to.Requests) && areQuantitiesEqual(from.Limits, to.Limits)
		}
		if !slices.ContainsFunc(current, matches) {
			return false
		}
	}
	return true
}

func areQuantitiesEqual(a, b corev1.ResourceList) bool {
	return len(a)+len(b) == 0 || maps.EqualFunc(a, b, isSameStoredQuantity)
}

// DifferenceKind classifies a Difference. Its value is the word that a plan prints.
type DifferenceKind string

const (
	// ImageDifference is a change of image or of imagePullPolicy.
	ImageDifference DifferenceKind = "image"
	// ResourcesDifference is a change of a request or a limit, or an added container.
	ResourcesDifference DifferenceKind = "resources"
)

// Difference is a change to one field of a container. It is comparable.
type Difference struct {
	Kind      DifferenceKind
	Container string
	Field     string // such as "image" or "limits.memory"; empty for an added container
	From, To  string
}

func (d Difference) String() string {
	if d.Field == "" {
		return d.Container + ": new container"
	}
	return fmt.Sprintf("%s: %s %s -> %s", d.Container, d.Field, d.From, d.To)
}

// DiffContainers returns the changes that current needs to satisfy desired.
func DiffContainers(current, desired []Container) []Difference {
	var differences []Difference
	for _, to := range desired {
		i := slices.IndexFunc(current, func(c Container) bool { return c.Name == to.Name })
		if i < 0 {
			differences = append(differences, Difference{Kind: ResourcesDifference, Container: to.Name})
			continue
		}
		from := current[i]
		if !IsSameImage(from.Image, to.Image) {
			differences = append(differences, Difference{ImageDifference, to.Name, "image", from.Image, to.Image})
		}
		if from.PullPolicy != to.PullPolicy {
			differences = append(differences,
				Difference{ImageDifference, to.Name, "imagePullPolicy", string(from.PullPolicy), string(to.PullPolicy)})
		}
		differences = append(differences, diffQuantities(to.Name, "requests", from.Requests, to.Requests)...)
		differences = append(differences, diffQuantities(to.Name, "limits", from.Limits, to.Limits)...)
	}
	return differences
}

func diffQuantities(container, field string, current, desired corev1.ResourceList) []Difference {
	formatQuantity := func(quantity resource.Quantity, isSet bool) string {
		if !isSet {
			return "none"
		}
		return quantity.String()
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(current)), maps.Keys(desired))
	slices.Sort(names)
	var differences []Difference
	for _, name := range slices.Compact(names) {
		from, hasFrom := current[name]
		to, hasTo := desired[name]
		if hasFrom != hasTo || !from.Equal(to) {
			differences = append(differences, Difference{
				Kind: ResourcesDifference, Container: container, Field: field + "." + string(name),
				From: formatQuantity(from, hasFrom), To: formatQuantity(to, hasTo),
			})
		}
	}
	return differences
}

// IsSameImage reports whether two references are equal after the default registry and tag are applied.
func IsSameImage(a, b string) bool {
	if a == b {
		return true
	}
	// Fast path: parsing is slow, and this is called for every host at every step.
	if GetImageTag(a) != GetImageTag(b) && !strings.Contains(a, "@") {
		return false
	}
	refA, errA := reference.ParseDockerRef(a)
	refB, errB := reference.ParseDockerRef(b)
	return errA == nil && errB == nil && refA.String() == refB.String()
}

// GetImageTag returns an image's tag: "latest" if it is omitted, or "" if the reference has only a digest.
func GetImageTag(image string) string {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], ":")
	if !hasTag && !hasDigest && image != "" {
		return "latest"
	}
	return tag
}
