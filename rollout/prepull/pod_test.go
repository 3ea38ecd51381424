package prepull

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestEveryNewImageIsListedOnceWithTheServerFirst(t *testing.T) {
	server := safety.Container{Name: "clickhouse", IsServer: true, Image: "server:2"}
	backup, setup := safety.Container{Name: "backup", Image: "backup:2"}, safety.Container{IsInit: true, Image: "setup:1"}
	current := []safety.Container{
		{IsServer: true, Image: "server:1"}, {Image: "backup:1"}, {Image: "docker.io/library/log:1"},
	}
	desired := []safety.Container{backup, {Image: "log:1"}, server, setup, {IsInit: true, Image: "server:2"}}
	assert.Equal(t, "new images", ListNewImages(current, desired), []safety.Container{server, backup, setup})
	assert.Empty(t, "new images of an unchanged pod", ListNewImages(desired, desired))
}

func TestPodHasOnlyWhatAPullAndAdmissionNeed(t *testing.T) {
	serverContext := &corev1.SecurityContext{RunAsUser: new(int64(1))}
	initContext := &corev1.SecurityContext{RunAsUser: new(int64(2))}
	template := &corev1.PodSpec{
		ServiceAccountName: "servers", ImagePullSecrets: []corev1.LocalObjectReference{{Name: "registry"}},
		Tolerations: []corev1.Toleration{{Key: "dedicated"}}, NodeSelector: map[string]string{"pool": "data"},
		SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true)},
		Affinity:        &corev1.Affinity{PodAntiAffinity: new(corev1.PodAntiAffinity)},
		Volumes:         []corev1.Volume{{Name: "data"}}, PriorityClassName: "high", HostNetwork: true,
		InitContainers: []corev1.Container{{Name: "setup", SecurityContext: initContext}},
		Containers: []corev1.Container{
			{Name: "keeper", SecurityContext: serverContext, Env: []corev1.EnvVar{{Name: "PASSWORD"}}},
		},
	}
	request := Request{Node: "node-1", Containers: []safety.Container{
		{Name: "keeper", IsServer: true, Image: "keeper:2", PullPolicy: corev1.PullAlways}, {Name: "setup", Image: "setup:2"},
	}}
	const policy = corev1.TerminationMessageFallbackToLogsOnError
	assert.Equal(t, "spec", newPodSpec(safety.CHK, request, template), corev1.PodSpec{
		NodeName: "node-1", RestartPolicy: corev1.RestartPolicyNever,
		ActiveDeadlineSeconds: new(int64(600)), TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		ServiceAccountName: "servers", ImagePullSecrets: template.ImagePullSecrets, Tolerations: template.Tolerations,
		NodeSelector: template.NodeSelector, SecurityContext: template.SecurityContext,
		Containers: []corev1.Container{{
			Name: "server", Image: "keeper:2", ImagePullPolicy: corev1.PullAlways, SecurityContext: serverContext,
			Command: []string{"clickhouse-keeper", "--version"}, Resources: containerResources, TerminationMessagePolicy: policy,
		}, {
			Name: "image-1", Image: "setup:2", SecurityContext: initContext,
			Command: []string{absentCommand}, Resources: containerResources, TerminationMessagePolicy: policy,
		}},
	})
}

func TestVersionCommandFollowsTheTemplate(t *testing.T) {
	name, command := selectVersionCommand("clickhouse-server", []string{"/opt/clickhouse-server", "--config=a"})
	assert.Equal(t, "name of a container with a path", name, serverName)
	assert.Equal(t, "command", command, []string{"/opt/clickhouse-server", "--version"})
	name, _ = selectVersionCommand("clickhouse-server", []string{"sh", "-c", "start"})
	assert.Equal(t, "name of a container with a script", name, customServerName)
}
