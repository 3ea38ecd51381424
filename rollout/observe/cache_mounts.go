package observe

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// lookupTTL is how long one read of a Secret or a PersistentVolume is reused for all hosts.
const lookupTTL = 15 * time.Second

// ttlCache caches the results of fetch for ttl, and merges concurrent calls for one key.
// Secrets are read this way because a watch would need the permission to list every Secret.
type ttlCache[K comparable, V any] struct {
	fetch   func(context.Context, K) (V, error)
	ttl     time.Duration // zero for lookupTTL
	calls   singleflight.Group
	results sync.Map // K to fetchResult[V]
}

type fetchResult[V any] struct {
	value     V
	err       error
	fetchTime time.Time
}

// getLastResult returns the latest result for key, even if it has expired.
func (c *ttlCache[K, V]) getLastResult(key K) (fetchResult[V], bool) {
	stored, _ := c.results.Load(key)
	result, ok := stored.(fetchResult[V])
	return result, ok
}

func (c *ttlCache[K, V]) getOrFetch(ctx context.Context, key K) (V, error) {
	result, ok := c.getLastResult(key)
	if !ok || time.Since(result.fetchTime) > cmp.Or(c.ttl, lookupTTL) || kube.IsTransient(result.err) {
		shared, _, _ := c.calls.Do(fmt.Sprint(key), func() (any, error) {
			value, err := c.fetch(ctx, key)
			fetched := fetchResult[V]{value, err, time.Now()}
			c.results.Store(key, fetched)
			return fetched, nil
		})
		result = shared.(fetchResult[V])
	}
	return result.value, result.err
}

// fetchSecret returns the value of key. If key.Key is empty, it reads only the Secret's metadata.
func (c *watchCache) fetchSecret(ctx context.Context, key altinity.SecretKey) (string, error) {
	if key.Key == "" {
		_, err := c.client.GetMetadata(ctx, corev1.SchemeGroupVersion.WithResource("secrets"), key.Namespace, key.Name)
		return "", err
	}
	secret, err := kube.GetObject(ctx, c.client.Core.Secrets(key.Namespace).Get, key.Name)
	if err != nil {
		return "", err
	}
	value, ok := secret.Data[key.Key]
	if !ok {
		return "", apierrors.NewNotFound(corev1.Resource("key"), key.Name+"/"+key.Key)
	}
	return string(value), nil
}

func (c *watchCache) fetchVolumeLocality(ctx context.Context, name string) (isLocal bool, err error) {
	volume, err := kube.GetObject(ctx, c.client.Core.PersistentVolumes().Get, name)
	return err == nil && isBoundToNode(volume), err
}

// nodeTopologyKey matches the topology keys that CSI drivers use for a single node. Each driver has its own prefix.
var nodeTopologyKey = regexp.MustCompile(`/(hostname|node|nodename)$`)

func isBoundToNode(volume *corev1.PersistentVolume) bool {
	if volume.Spec.Local != nil || volume.Spec.HostPath != nil {
		return true
	}
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return false
	}
	selectsNode := func(r corev1.NodeSelectorRequirement) bool { return nodeTopologyKey.MatchString(r.Key) }
	return slices.ContainsFunc(affinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 || slices.ContainsFunc(term.MatchExpressions, selectsNode)
	})
}

// refreshMounts fetches the Secrets, keys and PersistentVolumes of hosts. getMounts reports the results and errors.
func (c *watchCache) refreshMounts(ctx context.Context, namespace string, hosts []*safety.Host) {
	for _, h := range hosts {
		if h.StatefulSet == nil {
			continue
		}
		for _, name := range h.StatefulSet.Secrets {
			_, _ = c.secrets.getOrFetch(ctx, altinity.SecretKey{Namespace: namespace, Name: name})
		}
		for _, key := range h.StatefulSet.Keys {
			_, _ = c.keyNames.getOrFetch(ctx, dataObject{key.Kind, namespace, key.Name})
		}
		for _, name := range c.listVolumesToCheck(namespace, h) {
			_, _ = c.volumes.getOrFetch(ctx, name)
		}
	}
}

// getMounts returns the state of the objects that the next pod of h would mount. It sends no request.
func (c *watchCache) getMounts(namespace string, h *safety.Host) safety.Mounts {
	var mounts safety.Mounts
	recordLookup := func(kind, name string, fetched bool, err error) {
		switch {
		case !fetched:
			mounts.LookupError = kind + " " + name + " has not been looked up yet"
		case apierrors.IsNotFound(err):
			mounts.Missing = kind + " " + name
		case err != nil:
			mounts.LookupError = kind + " " + name + " cannot be read: " + kube.FormatCause(err)
			mounts.LookupForbidden = apierrors.IsForbidden(err)
		}
	}
	for _, name := range h.StatefulSet.Secrets {
		result, fetched := c.secrets.getLastResult(altinity.SecretKey{Namespace: namespace, Name: name})
		recordLookup("Secret", name, fetched, result.err)
	}
	for _, key := range h.StatefulSet.Keys {
		result, fetched := c.keyNames.getLastResult(dataObject{key.Kind, namespace, key.Name})
		recordLookup(key.Kind, key.Name, fetched, result.err)
		if fetched && result.err == nil && !slices.Contains(result.value, key.Key) {
			mounts.Missing = "key " + key.Key + " of " + key.Kind + " " + key.Name
		}
	}
	for _, name := range c.listVolumesToCheck(namespace, h) {
		result, fetched := c.volumes.getLastResult(name)
		if apierrors.IsForbidden(result.err) && !h.Node.Cordoned { // only a cordon requires this permission
			mounts.VolumesForbidden = true
			continue
		}
		recordLookup("PersistentVolume", name, fetched, result.err)
		mounts.HasLocalVolume = mounts.HasLocalVolume || result.value
	}
	for _, name := range h.StatefulSet.ConfigMaps {
		if _, exists := c.configMaps.get(newNamespaceOwner(namespace), name); !exists {
			mounts.Missing = "ConfigMap " + name
			mounts.LacksGeneratedConfigMap = mounts.LacksGeneratedConfigMap || altinity.IsGeneratedConfigMap(name)
		}
	}
	for _, name := range h.StatefulSet.Claims {
		claim, exists := c.claims.get(newNamespaceOwner(namespace), name)
		// While there is no pod, the StatefulSet controller may be about to create the claim.
		if claim.terminating || !exists && h.Pod != nil {
			mounts.Missing = "PersistentVolumeClaim " + name
		} else if claim.isLost {
			mounts.Missing = "PersistentVolume " + claim.volumeName
		}
	}
	return mounts
}

// listVolumesToCheck returns the PersistentVolumes of h if its next pod must be scheduled on another node.
func (c *watchCache) listVolumesToCheck(namespace string, h *safety.Host) []string {
	if !h.Node.Cordoned && h.Node.UntoleratedTaint == "" && !h.Node.FailsSelector {
		return nil
	}
	var volumes []string
	for _, name := range h.StatefulSet.Claims {
		claim, _ := c.claims.get(newNamespaceOwner(namespace), name)
		if claim.volumeName != "" {
			volumes = append(volumes, claim.volumeName)
		}
	}
	return volumes
}
