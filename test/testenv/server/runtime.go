package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

// SharedClickHouse is the real server that every fake host forwards to. It has no tables.
type SharedClickHouse struct {
	*realServer
	address string
}

// StartSharedClickHouse starts the shared server on ip, with its data in directory.
func StartSharedClickHouse(ctx context.Context, toolSet tools.Set, directory, ip string) (*SharedClickHouse, error) {
	c, err := startClickHouse(toolSet, directory, ip, "", "")
	if err != nil {
		return nil, fmt.Errorf("%w: run make tools", err)
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		if code, exited := c.ExitCode(); exited {
			return false, fmt.Errorf("exit code %d", code)
		}
		return c.state() == Serving, nil
	})
	if err != nil {
		c.Kill()
		return nil, fmt.Errorf("start the shared ClickHouse server: %w\n%s", err, c.logs())
	}
	return &SharedClickHouse{realServer: c, address: loopback.FormatAddress(ip, NativePort)}, nil
}

// Host identifies a host and its shard within an installation.
type Host struct{ Name, Cluster, Shard string }

// Group describes the hosts of one installation and the server that they run.
type Group struct {
	Hosts []Host
	// IsKeeper is true for Keeper members, and IsReal for real processes.
	IsKeeper, IsReal bool
	// IsModern selects the current ClickHouse for real ClickHouse hosts.
	IsModern bool
	// Ensemble is the Raft model of fake members.
	Ensemble *keeper.Ensemble
	// KeeperIPs lists the ZooKeeper members that real ClickHouse hosts use.
	KeeperIPs []string
}

// Runtime starts the containers of one namespace.
type Runtime struct {
	Tools            tools.Set
	Addresses        *loopback.Range
	SharedClickHouse *SharedClickHouse
	Namespace        string
	// Directory contains one data directory for each real host, which persists across its pods.
	Directory string

	groups       sync.Map // host name to *Group
	pendingWipes sync.Map // host names
}

// RegisterGroup sets the server that the hosts of group run. An unregistered host runs a fake ClickHouse.
func (r *Runtime) RegisterGroup(group *Group) {
	for _, host := range group.Hosts {
		r.groups.Store(host.Name, group)
	}
}

func (r *Runtime) getGroup(host string) *Group {
	stored, _ := r.groups.Load(host)
	if group, ok := stored.(*Group); ok {
		return group
	}
	return &Group{}
}

// IP returns a host's address.
func (r *Runtime) IP(host string) string { return r.Addresses.IP(r.Namespace, host) }

// IsKeeper reports whether a host is a Keeper member.
func (r *Runtime) IsKeeper(host string) bool { return r.getGroup(host).IsKeeper }

// getDataDirectory returns the data directory of a real host.
func (r *Runtime) getDataDirectory(host string) string { return filepath.Join(r.Directory, host) }

// WipeAtNextStart deletes the data directory of a real host before its next start, to simulate a lost volume.
func (r *Runtime) WipeAtNextStart(host string) { r.pendingWipes.Store(host, true) }

// StartContainer runs a container for a host.
func (r *Runtime) StartContainer(host string) *Container {
	c := &Container{
		startTime:    time.Now(),
		startProgram: func(behavior HostBehavior) (program, error) { return r.startServer(host, behavior) },
	}
	c.logf("<Information> Application: Loading metadata.")
	return c
}

func (r *Runtime) startServer(host string, behavior HostBehavior) (program, error) {
	if _, ok := r.pendingWipes.LoadAndDelete(host); ok {
		if err := os.RemoveAll(r.getDataDirectory(host)); err != nil {
			return nil, err
		}
	}
	group, ip := r.getGroup(host), r.IP(host)
	switch {
	case group.IsReal && group.IsKeeper:
		members := make([]string, len(group.Hosts))
		for i, h := range group.Hosts {
			members[i] = r.IP(h.Name)
		}
		return startZooKeeper(r.Tools, r.getDataDirectory(host), ip, members)
	case group.IsModern:
		return startModernClickHouse(r.Tools, r.getDataDirectory(host), ip, r.formatTopology(group, host), behavior)
	case group.IsReal:
		extraXML := r.formatTopology(group, host) + behavior.Config
		return startClickHouse(r.Tools, r.getDataDirectory(host), ip, behavior.Password, extraXML)
	case group.IsKeeper:
		return startFakeKeeper(group.Ensemble, host, loopback.FormatAddress(ip, KeeperPort), behavior)
	}
	return startFakeClickHouse(loopback.FormatAddress(ip, NativePort), r.SharedClickHouse.address, behavior)
}

// formatTopology returns the macros, remote_servers and zookeeper configuration of a real ClickHouse host.
func (r *Runtime) formatTopology(group *Group, host string) string {
	self := group.Hosts[slices.IndexFunc(group.Hosts, func(h Host) bool { return h.Name == host })]
	var shards []string
	replicas := map[string]string{}
	for _, h := range group.Hosts {
		if h.Cluster != self.Cluster {
			continue
		}
		if replicas[h.Shard] == "" {
			shards = append(shards, h.Shard)
		}
		replicas[h.Shard] += fmt.Sprintf("<replica><host>%s</host><port>%d</port></replica>", r.IP(h.Name), NativePort)
	}

	var xml strings.Builder
	fmt.Fprintf(&xml, "<macros><cluster>%s</cluster><shard>%s</shard><replica>%s</replica></macros>",
		self.Cluster, self.Shard, host)
	fmt.Fprintf(&xml, "<remote_servers><%s>", self.Cluster)
	for _, shard := range shards {
		fmt.Fprintf(&xml, "<shard><internal_replication>true</internal_replication>%s</shard>", replicas[shard])
	}
	fmt.Fprintf(&xml, "</%s></remote_servers>", self.Cluster)
	if len(group.KeeperIPs) > 0 {
		xml.WriteString("<zookeeper>")
		for _, ip := range group.KeeperIPs {
			fmt.Fprintf(&xml, "<node><host>%s</host><port>%d</port></node>", ip, KeeperPort)
		}
		xml.WriteString("</zookeeper>")
	}
	return xml.String()
}
