package probe

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newFakeKeeper responds to the commands in responses, and closes the connection on any other.
func newFakeKeeper(responses map[string]string) Keeper {
	return Keeper{Address: Address{Port: 2181}, Dial: func(context.Context, Address) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			command := make([]byte, 4)
			if _, err := io.ReadFull(server, command); err == nil {
				_, _ = io.WriteString(server, responses[string(command)])
			}
		}()
		return client, nil
	}}
}

func TestSrvrResponseOfEveryServerVersionIsParsed(t *testing.T) {
	const (
		keeper    = "ClickHouse Keeper version: v24.6.3.95-stable-abc\nLatency min/avg/max: 0/0/0\n"
		zookeeper = "Zookeeper version: 3.8.0-abc, built on 2024-12-29 17:54 UTC\n"
		noQuorum  = "This instance is not currently serving requests"
	)
	for name, c := range map[string]struct {
		srvr, lgif string
		expected   safety.ProbeResult
	}{
		"new Keeper": {
			srvr:     keeper + "Zxid: 0x1f\nMode: leader\nNode count: 4\n",
			expected: safety.ProbeResult{Role: safety.Leader, Zxid: 31, Version: "24.6.3.95"},
		},
		"old Keeper": {
			srvr:     keeper + "Sent : 1\nZxid: 31\nMode: follower\nNode count: 4\n",
			expected: safety.ProbeResult{Role: safety.Follower, Zxid: 31, Version: "24.6.3.95"},
		},
		"unused Keeper": {
			srvr:     keeper + "Zxid: 0x\nMode: leader\nNode count: 4\n",
			expected: safety.ProbeResult{Role: safety.Leader, Version: "24.6.3.95"},
		},
		"ZooKeeper": {
			srvr:     zookeeper + "Zxid: 0x100000000\nMode: observer\nNode count: 5\n",
			expected: safety.ProbeResult{Role: safety.Observer, Version: "3.8.0"},
		},
		"ZooKeeper, no quorum": {srvr: "This ZooKeeper instance is not currently serving requests\n"},
		"Keeper, no quorum":    {srvr: noQuorum, lgif: "last_committed_log_idx\t70\nleader_committed_log_idx\t0\n"},
		"Keeper, replaying log": {
			srvr: noQuorum, lgif: "last_committed_log_idx\t70\nleader_committed_log_idx\t100\n",
			expected: safety.ProbeResult{UnappliedEntries: 30},
		},
	} {
		actual := newFakeKeeper(map[string]string{"srvr": c.srvr, "lgif": c.lgif}).ProbeHealth(t.Context())
		assert.Equal(t, name, *actual, c.expected)
	}
	for srvr, expected := range map[string]string{
		"": "whitelist",
		"srvr is not executed because it is not in the whitelist.\n": "whitelist",
		"HTTP/1.1 400 Bad Request\r\n":                               "no known role",
		keeper + "Zxid: 0x1f\nMode: foll":                            "no known role",
		keeper + "Zxid: many\nMode: leader\n":                        "Zxid",
	} {
		actual := newFakeKeeper(map[string]string{"srvr": srvr}).ProbeHealth(t.Context())
		assert.Equal(t, "Failure for "+srvr, actual.Failure, safety.TransportError)
		assert.Equal(t, "Role for "+srvr, actual.Role, "")
		assert.Contains(t, actual.Error, expected)
	}
}

func TestTransferLeadershipFallsBackToTheTransferee(t *testing.T) {
	unresponsive := newFakeKeeper(nil)
	accepting := newFakeKeeper(map[string]string{
		"ydld": "Sent yield leadership request to leader.", "rqld": "Sent leadership request to leader.",
	})
	failing := newFakeKeeper(map[string]string{"rqld": "Failed to send leadership request to leader."})
	assert.Equal(t, "the leader accepts", accepting.TransferLeadership(t.Context(), unresponsive), true)
	assert.Equal(t, "the transferee accepts", unresponsive.TransferLeadership(t.Context(), accepting), true)
	assert.Equal(t, "the transferee fails", unresponsive.TransferLeadership(t.Context(), failing), false)
	assert.Equal(t, "neither responds", unresponsive.TransferLeadership(t.Context(), unresponsive), false)
}

func TestMembershipIsParsedCompletelyOrRejected(t *testing.T) {
	for config, expected := range map[string][]safety.Member{
		"server.1=a.ns.svc:9234;participant;1\nserver.2=b:9234;learner;1": {{Host: "a.ns.svc"}, {Host: "b", Learner: true}},
		"server.1=[::1]:2888:3888:participant;0.0.0.0:2181\nserver.2=b:2888:3888:observer\nversion=10": {
			{Host: "::1"}, {Host: "b", Learner: true},
		},
		"server.1=a:9234;participant;1\nserver.2=b": nil,
		"version=0": nil,
	} {
		actual, err := parseMembers(config)
		assert.Equal(t, "members of "+config, actual, expected)
		assert.Equal(t, "parseMembers fails for "+config, err != nil, expected == nil)
	}
}

func TestStatIsUsedIfSrvrIsNotAllowed(t *testing.T) {
	const stat = "ClickHouse Keeper version: v25.3.6.56-lts-abc\nClients:\n 127.0.0.1:5120(recved=0,sent=0)\n\n" +
		"Zxid: 0x1f\nMode: follower\nNode count: 4\n"
	for _, rejection := range []string{"", "srvr is not executed because it is not in the whitelist.\n"} {
		actual := newFakeKeeper(map[string]string{"srvr": rejection, "stat": stat}).ProbeHealth(t.Context())
		assert.Equal(t, "result", *actual, safety.ProbeResult{Role: safety.Follower, Zxid: 31, Version: "25.3.6.56"})
	}
}

func TestWhitelistWithoutSrvrAndStatIsNamed(t *testing.T) {
	actual := newFakeKeeper(map[string]string{"mntr": "zk_server_state\tleader\n"}).ProbeHealth(t.Context())
	assert.Equal(t, "Failure", actual.Failure, safety.AccessDenied)
	assert.Contains(t, actual.Error, "four_letter_word_white_list")
}
