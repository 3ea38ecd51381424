package altinity

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Resource is the part of a CHI, a CHK or a template that the plugin reads.
type Resource struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec   `json:"spec"`
	Status            status `json:"status"`

	manifest     Manifest
	manifestHash string
	invalid      error // the decoding error; if it is set, only ObjectMeta is valid
}

type spec struct {
	Stop         stringBool       `json:"stop"`
	Troubleshoot stringBool       `json:"troubleshoot"`
	Suspend      stringBool       `json:"suspend"`
	Restart      string           `json:"restart"`
	TaskID       string           `json:"taskID"`
	UseTemplates []templateRef    `json:"useTemplates"`
	Reconcile    reconcileOptions `json:"reconcile"`
	Reconciling  reconcileOptions `json:"reconciling"` // the former name of reconcile
	Templating   struct {
		Policy   string            `json:"policy"`
		Selector map[string]string `json:"chiSelector"`
	} `json:"templating"`
	DomainPattern string `json:"namespaceDomainPattern"`
	Defaults      struct {
		Templates templateNames `json:"templates"`
		UsesFQDN  stringBool    `json:"replicasUseFQDN"`
		Storage   struct {
			Provisioner string `json:"provisioner"`
		} `json:"storageManagement"`
	} `json:"defaults"`
	Configuration struct {
		Zookeeper zookeeper `json:"zookeeper"`
		Users     settings  `json:"users"`
		Profiles  settings  `json:"profiles"`
		Quotas    settings  `json:"quotas"`
		Settings  settings  `json:"settings"`
		Files     settings  `json:"files"`
		Clusters  []cluster `json:"clusters"`
	} `json:"configuration"`
	Templates struct {
		Pods     []podTemplate     `json:"podTemplates"`
		Hosts    []hostTemplate    `json:"hostTemplates"`
		Claims   []claimTemplate   `json:"volumeClaimTemplates"`
		Services []serviceTemplate `json:"serviceTemplates"`
	} `json:"templates"`

	encoded string // the JSON form, which also has the fields that are not declared above
}

// UnmarshalJSON also keeps data.
func (s *spec) UnmarshalJSON(data []byte) error {
	type fields spec
	s.encoded = string(data)
	return kubejson.Unmarshal(data, (*fields)(s))
}

type status struct {
	Status           string        `json:"status"`
	Version          string        `json:"chop-version"`
	Error            string        `json:"error"`
	Errors           []string      `json:"errors"` // newest first
	HostsCompleted   int           `json:"hostsCompleted"`
	TaskIDsStarted   []string      `json:"taskIDsStarted"`
	TaskIDsCompleted []string      `json:"taskIDsCompleted"`
	Pods             []string      `json:"pods"`
	FQDNs            []string      `json:"fqdns"`
	UsedTemplates    []templateRef `json:"usedTemplates"`
	// Completed is set for a CHK, and for a CHI before operator 0.24.3. See DecodeStorage.
	Completed *Resource `json:"normalizedCompleted"`
	// ReadyReplicas is written only by the Keeper controller of 0.23.
	ReadyReplicas json.RawMessage `json:"readyReplicas"`
}

// getAbortReason returns why the last reconcile was aborted. The operator does not write status.error by default, and
// status.errors also contains non-fatal errors.
func (s *status) getAbortReason() string {
	newest := elementOrZero(s.Errors, 0)
	if s.Error == "" && (strings.Contains(newest, "FAILED to reconcile") || abortReasonPattern.MatchString(newest)) {
		return newest
	}
	return s.Error
}

var (
	// abortReasonPattern matches the tag that operator 0.27.1 and later puts before the cause of an abort.
	abortReasonPattern = regexp.MustCompile(`^\[\w+\] `)
	// rejectionPattern matches the tags of the aborts that only an edit of the spec resolves.
	rejectionPattern = regexp.MustCompile(`^\[(FIPS\w+|RootCA\w+|NoKeeperListener|RemovedSecretRefSyntax)\] `)
)

// getRejection returns why the operator rejected the spec, or "". status.errors keeps the errors of earlier
// reconciles, so only the newest cause of an abort counts.
func (s *status) getRejection() string {
	i := slices.IndexFunc(s.Errors, func(message string) bool {
		return abortReasonPattern.MatchString(message) || strings.Contains(message, "FAILED to reconcile")
	})
	if s.Status != safety.Aborted || i < 0 || !rejectionPattern.MatchString(s.Errors[i]) {
		return ""
	}
	return s.Errors[i]
}

type templateRef struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

type templateNames struct {
	Pod       string `json:"podTemplate"`
	Host      string `json:"hostTemplate"`
	DataClaim string `json:"dataVolumeClaimTemplate"`
	LogClaim  string `json:"logVolumeClaimTemplate"`
	Service   string `json:"replicaServiceTemplate"`
}

// UnmarshalJSON also accepts volumeClaimTemplate, the former name of dataVolumeClaimTemplate.
func (n *templateNames) UnmarshalJSON(data []byte) error {
	type current templateNames
	var names struct {
		current
		Claim string `json:"volumeClaimTemplate"`
	}
	err := json.Unmarshal(data, &names)
	*n = templateNames(names.current)
	n.DataClaim = cmp.Or(n.DataClaim, names.Claim)
	return err
}

type zookeeper struct {
	zookeeperOptions
	Nodes  []zookeeperNode `json:"nodes"`
	Keeper templateRef     `json:"keeper"`
}

// inheritedFields holds the fields that a host inherits from its cluster, shard or replica, or sets itself.
type inheritedFields struct {
	Name      string        `json:"name"`
	Templates templateNames `json:"templates"`
	Settings  settings      `json:"settings"`
	Files     settings      `json:"files"`
	Secure    stringBool    `json:"secure"`
	Insecure  stringBool    `json:"insecure"`

	TCPPort         int `json:"tcpPort"`
	TLSPort         int `json:"tlsPort"`
	HTTPPort        int `json:"httpPort"`
	HTTPSPort       int `json:"httpsPort"`
	InterserverPort int `json:"interserverHTTPPort"`
	ZKPort          int `json:"zkPort"`
	ZKSecurePort    int `json:"zkPortSecure"`
	RaftPort        int `json:"raftPort"`
}

// clusterSecret authenticates the queries between a cluster's hosts.
type clusterSecret struct {
	Value string              `json:"value"`
	Auto  stringBool          `json:"auto"`
	From  corev1.EnvVarSource `json:"valueFrom"`
}

type cluster struct {
	inheritedFields
	Secret    clusterSecret    `json:"secret"`
	Zookeeper zookeeper        `json:"zookeeper"`
	Reconcile reconcileOptions `json:"reconcile"`
	Layout    struct {
		ShardsCount   int `json:"shardsCount"`
		ReplicasCount int `json:"replicasCount"`
		Shards        []struct {
			inheritedFields
			Count int               `json:"replicasCount"`
			Hosts []inheritedFields `json:"replicas"`
		} `json:"shards"`
		Replicas []struct {
			inheritedFields
			Count int               `json:"shardsCount"`
			Hosts []inheritedFields `json:"shards"`
		} `json:"replicas"`
	} `json:"layout"`
}

type podTemplate = render.PodTemplate

type serviceTemplate struct {
	Name         string `json:"name"`
	GenerateName string `json:"generateName"`
}

type hostTemplate struct {
	Name             string          `json:"name"`
	Spec             inheritedFields `json:"spec"`
	PortDistribution []struct {
		Type string `json:"type"`
	} `json:"portDistribution"`
}

type claimTemplate struct {
	Name        string                           `json:"name"`
	Provisioner string                           `json:"provisioner"`
	Spec        corev1.PersistentVolumeClaimSpec `json:"spec"`
}

// stringBool is an operator boolean, which accepts forms such as "yes", true and 1.
type stringBool struct{ isSet, value bool }

func (b *stringBool) UnmarshalJSON(data []byte) error {
	text := strings.ToLower(strings.Trim(string(data), `"`))
	b.isSet = text != "" && text != "null"
	b.value = slices.Contains([]string{"1", "true", "yes", "on", "enable", "enabled"}, text)
	return nil
}

// DecodeResource decodes a custom resource. An invalid one keeps its identity and is reported as unsupported, so that
// it does not prevent listing the others.
func DecodeResource(obj *unstructured.Unstructured) *Resource {
	r := new(Resource)
	data, err := obj.MarshalJSON()
	if err == nil {
		err = kubejson.Unmarshal(data, r)
	}
	if err != nil {
		return &Resource{
			Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), Generation: obj.GetGeneration(),
			invalid: err,
		}
	}
	r.manifest, r.manifestHash = readManifest(obj)
	delete(r.Annotations, corev1.LastAppliedConfigAnnotation)
	return r
}

// DecodeStorage returns the last completed spec from a CHI's storage
// ConfigMap, or nil. It holds password hashes, and must never be printed.
func DecodeStorage(storage *corev1.ConfigMap) *Resource {
	r := new(Resource)
	if kubejson.Unmarshal([]byte(storage.Data[completedSpecKey]), r) != nil {
		return nil
	}
	return r
}

// ProgressToken returns a value that changes whenever a reconcile makes progress.
func (r *Resource) ProgressToken() string {
	return fmt.Sprint(r.Status.Status, r.Status.HostsCompleted, r.Status.TaskIDsStarted)
}

// LastStatusWriteTime returns when the operator last wrote the status, or zero.
func (r *Resource) LastStatusWriteTime() (last time.Time) {
	for _, entry := range r.ManagedFields {
		if entry.Subresource == "status" && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
