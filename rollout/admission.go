package rollout

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// nextPod is a host to be restarted, and the source of its next pod's template.
type nextPod struct {
	host *safety.Host
	// getTemplate returns that template, given the one that the host's StatefulSet has now.
	getTemplate func(current *corev1.PodTemplateSpec) *corev1.PodTemplateSpec
}

// CheckRestartAdmission returns the findings from a dry run of the pods that a restart of every host would create.
func CheckRestartAdmission(
	ctx context.Context, client *kube.Client, installation *safety.Installation, policy safety.Policy,
) []safety.Finding {
	keepTemplate := func(current *corev1.PodTemplateSpec) *corev1.PodTemplateSpec { return current }
	var pods []nextPod
	for _, h := range installation.Hosts() {
		pods = append(pods, nextPod{h, keepTemplate})
	}
	return checkAdmission(ctx, altinity.Editor{Client: client, Ref: installation.Ref}, policy, pods)
}

// checkRolloutAdmission is CheckRestartAdmission for the pending hosts of plan, with their changes.
// It also covers the pre-pull pod.
func (s *Session) checkRolloutAdmission(
	ctx context.Context, installation *safety.Installation, plan *Plan,
) []safety.Finding {
	r := plan.Rollout
	var pods []nextPod
	for _, entry := range sortPendingHosts(installation, r) {
		_, h := installation.FindHost(entry.Name)
		pods = append(pods, nextPod{h, func(current *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
			return cmp.Or(plan.content.templates[entry.TemplateHash], current)
		}})
	}
	// A dry run needs no lock, so a late renewal must not fail it.
	findings := checkAdmission(ctx, altinity.Editor{Client: s.unguardedClient, Ref: s.Ref}, r.Settings.Policy, pods)
	return append(findings, s.checkPrePull(ctx, installation, plan)...)
}

// checkAdmission sends one dry run for each pod template. The run sends one for each host, just before its delete.
func checkAdmission(
	ctx context.Context, editor altinity.Editor, policy safety.Policy, pods []nextPod,
) []safety.Finding {
	var findings safety.Findings
	admissionByTemplate := make(map[string]safety.Admission)
	for _, pod := range pods {
		h := pod.host
		// A host without a pod has none to lose, and would not show whether a full quota admits the others.
		if h == nil || h.StatefulSet == nil || h.Pod == nil || h.Pod.Finished {
			continue
		}
		if _, isChecked := admissionByTemplate[h.Template]; !isChecked {
			admission, err := dryRunNextPod(ctx, editor, pod)
			if err != nil {
				admission = safety.Admission{Outcome: safety.AdmissionFailed, Message: kube.FormatCause(err)}
			}
			admissionByTemplate[h.Template] = admission
		}
		findings.CheckAdmission(policy, h.Name, admissionByTemplate[h.Template])
	}
	return findings.Sorted()
}

func dryRunNextPod(ctx context.Context, editor altinity.Editor, pod nextPod) (safety.Admission, error) {
	statefulSets := editor.Client.Apps.StatefulSets(editor.Ref.Namespace)
	statefulSet, err := kube.GetObject(ctx, statefulSets.Get, pod.host.Name)
	if err != nil {
		return safety.Admission{}, err
	}
	return editor.DryRunNextPod(ctx, pod.host, statefulSet, pod.getTemplate(&statefulSet.Spec.Template))
}
