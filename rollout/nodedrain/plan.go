package nodedrain

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Targets are the installations that a drain rolls.
type Targets struct {
	Refs []safety.Ref
	// AllNamespaces is set if Refs span several namespaces, and the user may read all namespaces.
	AllNamespaces bool
	// Warnings name the installations that have a host on the nodes, and are not among Refs.
	Warnings []string
}

// FindTargets returns the installations that have a host in inventory, or an unfinished drain of one of nodes.
func FindTargets(ctx context.Context, client *kube.Client, nodes Nodes, inventory *Inventory) (Targets, error) {
	var targets Targets
	refs, err := listUnfinishedDrains(ctx, client, nodes, inventory, inventory.namespaces)
	if err != nil {
		return targets, err
	}
	for _, h := range inventory.Hosts {
		refs = append(refs, h.Installation)
	}
	slices.SortFunc(refs, compareRefs)
	refs = slices.Compact(refs)
	if len(refs) > 0 && refs[0].Namespace != refs[len(refs)-1].Namespace {
		targets.AllNamespaces, err = canReadInstallations(ctx, client, metav1.NamespaceAll)
		if err != nil {
			return targets, err
		}
	}
	for len(refs) > 0 {
		count := slices.IndexFunc(refs, func(ref safety.Ref) bool { return ref.Namespace != refs[0].Namespace })
		if count < 0 {
			count = len(refs)
		}
		if err := targets.addRefs(ctx, client, refs[:count]); err != nil {
			return targets, err
		}
		refs = refs[count:]
	}
	return targets, nil
}

// addRefs adds each of refs, which share a namespace, to Refs or to Warnings.
func (t *Targets) addRefs(ctx context.Context, client *kube.Client, refs []safety.Ref) (err error) {
	namespace, isReadable := refs[0].Namespace, t.AllNamespaces
	if !isReadable {
		isReadable, err = canReadInstallations(ctx, client, namespace)
	}
	var existing []safety.Ref
	cause := "you may not read it"
	if isReadable {
		existing, err = observe.ListInstallations(ctx, client, namespace)
		cause = "its custom resource does not exist"
	}
	if err != nil {
		return err
	}
	for _, ref := range refs {
		if slices.Contains(existing, ref) {
			t.Refs = append(t.Refs, ref)
		} else {
			t.Warnings = append(t.Warnings, ref.String()+" in namespace "+namespace+" is not moved: "+cause)
		}
	}
	return nil
}

func canReadInstallations(ctx context.Context, client *kube.Client, namespace string) (bool, error) {
	chi := altinity.APIs[safety.CHI].Resource
	missing, err := client.FindMissingPermissions(ctx, namespace, []kube.Permission{
		{Verb: "list", Group: chi.Group, Resource: chi.Resource},
		{Verb: "list", Group: "apps", Resource: "statefulsets"},
		{Verb: "list", Resource: "pods"},
		{Verb: "list", Resource: "configmaps"},
	})
	return err == nil && len(missing) == 0, err
}

// listUnfinishedDrains finds the installations whose last host has left the nodes, and is yet to be verified.
func listUnfinishedDrains(
	ctx context.Context, client *kube.Client, nodes Nodes, inventory *Inventory, namespaces []string,
) ([]safety.Ref, error) {
	var refs []safety.Ref
	nodeNames := nodes.ListNames()
	isDrained := func(name string) bool { return slices.Contains(nodeNames, name) }
	for _, namespace := range namespaces {
		records, err := record.List(ctx, client, namespace)
		if apierrors.IsForbidden(err) && namespace == metav1.NamespaceAll {
			return listUnfinishedDrains(ctx, client, nodes, inventory, inventory.hostNamespaces.UnsortedList())
		}
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		for ref, stored := range records {
			if stored.Err == nil && stored.Current.IsResumable() && slices.ContainsFunc(stored.Current.DrainedNodes, isDrained) {
				refs = append(refs, ref)
			}
		}
	}
	return refs, nil
}

// CheckPlan returns the findings for moving each pending host of plan.
func CheckPlan(ctx context.Context, session *rollout.Session, plan *rollout.Plan) []safety.Finding {
	installation, r := session.Observer.Installation(session.Ref), plan.Rollout
	if installation == nil {
		return nil // ValidatePlan reports it
	}
	var findings safety.Findings
	for _, entry := range r.Hosts {
		_, h := installation.FindHost(entry.Name)
		if entry.Phase == record.Pending && h != nil && h.Pod != nil && h.StatefulSet != nil {
			mobility := session.Observer.ReadMobility(ctx, session.Ref.Namespace, h, r.DrainedNodes)
			findings.CheckMobility(r.Settings.Policy, h, mobility)
		}
	}
	return findings.Sorted()
}
