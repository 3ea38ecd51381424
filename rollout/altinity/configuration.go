package altinity

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// HashConfiguration returns a hash of the published settings, files and profiles that a server may read only at start.
// It does not depend on the number of hosts. It returns "" if no completed reconcile is recorded.
func (es *EffectiveSpec) HashConfiguration() string {
	if es.completed == nil {
		return ""
	}
	entries := sets.New[[3]string]()
	addEntries := func(section string, values settings, isReloaded func(key string) bool) {
		for key, value := range values {
			if isReloaded == nil || !isReloaded(key) {
				entries.Insert([3]string{section, key, value.text})
			}
		}
	}
	addEntries("profiles", es.completed.Spec.Configuration.Profiles, isReloadedProfileKey)
	for _, host := range es.recordedHosts {
		addEntries("settings", host.Settings, nil)
		addEntries("files", host.Files, isReloadedFile)
	}
	sorted := slices.SortedFunc(maps.Keys(entries), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) })
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", sorted))
	return hex.EncodeToString(hash[:8])
}

func isReloadedProfileKey(key string) bool {
	return !strings.HasSuffix(key, "_pool_size") && !strings.HasSuffix(key, "_for_server")
}

func isReloadedFile(key string) bool { return strings.HasPrefix(key, "users.d/") }

// zookeeperOptions holds the fields of zookeeper other than its addresses.
type zookeeperOptions struct {
	Root             string     `json:"root"`
	Identity         string     `json:"identity"`
	SessionTimeout   int        `json:"session_timeout_ms"`
	OperationTimeout int        `json:"operation_timeout_ms"`
	UseCompression   stringBool `json:"use_compression"`
}

func (o zookeeperOptions) withDefaults(other zookeeperOptions) zookeeperOptions {
	return zookeeperOptions{
		Root: cmp.Or(o.Root, other.Root), Identity: cmp.Or(o.Identity, other.Identity),
		SessionTimeout:   cmp.Or(o.SessionTimeout, other.SessionTimeout),
		OperationTimeout: cmp.Or(o.OperationTimeout, other.OperationTimeout),
		UseCompression:   cmp.Or(o.UseCompression, other.UseCompression),
	}
}

type zookeeperNode struct {
	Host   string     `json:"host"`
	Port   int        `json:"port"`
	Secure stringBool `json:"secure"`
}

func (n zookeeperNode) hasSameHost(other zookeeperNode) bool { return n.Host == other.Host }

// hasSameOptions compares everything but the host names with the normalized version that the operator recorded.
func (z zookeeper) hasSameOptions(recorded zookeeper) bool {
	const defaultPort = 2181
	hasSamePort := func(a, b zookeeperNode) bool {
		return cmp.Or(a.Port, defaultPort) == cmp.Or(b.Port, defaultPort) && a.Secure.value == b.Secure.value
	}
	return z.zookeeperOptions == recorded.zookeeperOptions &&
		(z.Keeper.Name != "" || slices.EqualFunc(z.Nodes, recorded.Nodes, hasSamePort))
}
