package safety

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"
)

// DesiredState is what a change gives one host. A plain restart has none, which a nil pointer represents.
type DesiredState struct {
	// Containers holds the images, which the version rules evaluate.
	Containers []Container
	// TemplateHash identifies the whole pod template. If it is empty, only Containers are compared.
	TemplateHash string
	// ConfigurationTime is when the host's configuration files were written. It is zero if they do not change.
	ConfigurationTime time.Time
}

// GetContainers returns nil for a plain restart.
func (d *DesiredState) GetContainers() []Container {
	if d == nil {
		return nil
	}
	return d.Containers
}

// ServerImage returns the image of the server container.
func (d *DesiredState) ServerImage() string { return GetServerImage(d.GetContainers()) }

// HasTemplate reports whether the StatefulSet's next pod would have the desired template.
func (set *StatefulSet) HasTemplate(desired *DesiredState) bool {
	if desired.TemplateHash != "" {
		return set.TemplateHash == desired.TemplateHash
	}
	return ContainersSatisfy(set.Containers, desired.Containers)
}

// IsInState reports whether the host has a non-terminating pod with the desired template and configuration.
func (h *Host) IsInState(desired *DesiredState) bool {
	return h.HasCurrentRevision() && !h.Pod.IsTerminating() && h.StatefulSet.HasTemplate(desired) &&
		!h.Pod.Predates(desired.ConfigurationTime)
}

// Predates reports whether the pod may have been created before writeTime. The API server records both times in
// whole seconds, so the same second counts. No pod predates the zero time.
func (p *Pod) Predates(writeTime time.Time) bool {
	return !writeTime.IsZero() && !p.CreationTime.After(writeTime)
}

// DigestTemplates combines the template hashes of all declared hosts that have a StatefulSet.
func (installation *Installation) DigestTemplates(getTemplateHash func(*Host) string) string {
	digest := sha256.New()
	for _, h := range installation.Hosts() {
		if h.StatefulSet != nil {
			fmt.Fprintln(digest, h.Name, getTemplateHash(h))
		}
	}
	return hex.EncodeToString(digest.Sum(nil)[:8])
}

// checkSpecUnchanged prevents a second restart for an edit that was made after the plan. Labels, annotations and
// ClickHouseInstallationTemplates change without a new generation.
func (p Plan) checkSpecUnchanged(installation *Installation) RuleResult {
	if p.SpecHash == "" || installation.Operator.SpecHash == p.SpecHash || p.WaivesScope(PendingEdits, "") {
		return allowedResult
	}
	return newDenied("the installation or one of its templates was edited after the plan was made").
		withRule(PendingEdits).asPermanent("run `rollout " + installation.String() + "` to create a new plan")
}

// NewUnrenderableChange blocks a change whose result the plugin cannot predict, so that the operator would restart
// the hosts a second time.
func NewUnrenderableChange(cause string) RuleResult {
	return newDenied("%s", cause).withRule(PendingEdits).
		asPermanent("or pass --waive pending-edits to roll only images and resources, and leave the rest to the operator")
}

// NewSuppressionUnavailable blocks a change of configuration after which the operator would restart every host again.
func NewSuppressionUnavailable(cause, fix string) Finding {
	return Finding{
		Severity: Blocker, Name: string(PendingEdits), Fix: fix,
		Message: "the operator would restart every host again for the changed configuration, because " + cause,
	}
}
