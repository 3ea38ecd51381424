package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ErrMembershipUnavailable means that the server is too old to publish its membership.
var ErrMembershipUnavailable = errors.New("the server does not publish its membership")

// ListMembers reads the live Raft configuration, which differs from the spec during a rescale.
// Each Member.Host is an address. The read needs a quorum.
func (k Keeper) ListMembers(ctx context.Context) ([]safety.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, _, err := zk.Connect([]string{k.Address.Pod}, 2*probeTimeout,
		zk.WithHostProvider(&singleHostProvider{}),
		zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(string, string, time.Duration) (net.Conn, error) { return k.Dial.openConnection(ctx, k.Address) }),
	)
	if err != nil {
		return nil, err
	}
	// The library takes no context. Close cancels a pending call, and may block for a second.
	context.AfterFunc(ctx, conn.Close)

	for _, node := range []string{"/keeper/config", "/zookeeper/config"} {
		config, _, err := conn.Get(node)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return nil, fmt.Errorf("reading %s: %w", node, err)
		}
		if err == nil && len(config) > 0 {
			return parseMembers(string(config))
		}
	}
	return nil, ErrMembershipUnavailable
}

// memberLinePattern matches Keeper's "server.1=host:9234;learner;1" and ZooKeeper's
// "server.1=host:2888:3888:observer".
var memberLinePattern = regexp.MustCompile(`^server\.\d+=(?:\[(.+?)\]|([^:]+)):\d+(.*)$`)

func parseMembers(config string) ([]safety.Member, error) {
	var members []safety.Member
	for line := range strings.FieldsSeq(config) {
		if !strings.HasPrefix(line, "server.") {
			continue
		}
		m := memberLinePattern.FindStringSubmatch(line)
		if m == nil {
			return nil, fmt.Errorf("cannot read member %q", line)
		}
		learner := strings.Contains(m[3], ";learner") || strings.Contains(m[3], ":observer")
		members = append(members, safety.Member{Host: m[1] + m[2], Learner: learner})
	}
	if len(members) == 0 {
		return nil, ErrMembershipUnavailable
	}
	return members, nil
}

// singleHostProvider replaces the library's provider, which would resolve the pod's name in DNS.
type singleHostProvider struct{ tried bool }

func (*singleHostProvider) Init([]string) error { return nil }
func (*singleHostProvider) Connected()          {}
func (*singleHostProvider) Len() int            { return 1 }

func (h *singleHostProvider) Next() (server string, retryStart bool) {
	retryStart, h.tried = h.tried, true
	return "keeper", retryStart
}
