package bench

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

const replicatedTableCount = 2000

// BenchmarkKeeperRequests counts the requests that ZooKeeper receives during one host's restart. The server sends
// requests of its own as it stops and starts, so a plain pod deletion is the control.
// If PREVIOUS_PLUGIN is the path of another plugin binary, that one is measured too, on the same tables.
func BenchmarkKeeperRequests(b *testing.B) {
	env := testenv.New(b, testenv.WithDedicatedCluster())
	env.Timeout = 10 * time.Minute
	chi := env.InstallWithKeeper(operator.NewCHI("events", 1, 2).WithRealServers(), 1)
	createReplicatedTables(b, env, chi.Hosts())
	host, keeperIP := chi.Host(0, 0), env.IP(chi.Keeper.Host(0, 0))

	countRequests := func(restart func()) float64 {
		before := waitForIdleKeeper(b, env, keeperIP)
		restart()
		return float64(waitForIdleKeeper(b, env, keeperIP) - before)
	}
	serverCount := countRequests(func() {
		env.ReplacePod(host)
		env.WaitReady(host)
		env.WaitUntil("every table to be writable", func() bool {
			rows, _ := env.Query(b.Context(), host, "SELECT count() FROM system.replicas WHERE NOT is_readonly")
			return rows == strconv.Itoa(replicatedTableCount)
		})
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(serverCount, "server-requests")

	measurePlugin := func(name, path string) {
		command := env.NewPluginCommand("rollout", "restart", "events", "--host", host, "--settle=0s", "--yes")
		if path != "" {
			command.Path = path
		}
		env.Oracle.ResetRestarts()
		totalCount := countRequests(func() { b.ReportMetric(command.ExpectExitCode(0).Duration.Seconds(), name+"-s") })
		b.ReportMetric(totalCount, name+"-total-requests")
		b.ReportMetric(totalCount-serverCount, name+"-added-requests")
	}
	measurePlugin("plugin", "")
	if path := os.Getenv("PREVIOUS_PLUGIN"); path != "" {
		measurePlugin("previous", path)
	}
}

// createReplicatedTables inserts a row into every tenth table. Its settings turn off the periodic merge selection and
// cleanup, whose requests would make the counts depend on the duration.
func createReplicatedTables(b *testing.B, env *testenv.Env, hosts []string) {
	const createFormat = "CREATE TABLE t%d (n UInt64) ENGINE = ReplicatedMergeTree('/t%[1]d', '{replica}') ORDER BY n " +
		"SETTINGS replicated_can_become_leader = 0, cleanup_delay_period = 86400"
	var group errgroup.Group
	group.SetLimit(4)
	for index := range replicatedTableCount {
		group.Go(func() error {
			for _, host := range hosts {
				if _, err := env.Query(b.Context(), host, fmt.Sprintf(createFormat, index)); err != nil {
					return err
				}
			}
			if index%10 != 0 {
				return nil
			}
			_, err := env.Query(b.Context(), hosts[0], fmt.Sprintf("INSERT INTO t%d VALUES (1)", index))
			return err
		})
	}
	assert.NoError(b, group.Wait())
}

// waitForIdleKeeper waits until ZooKeeper receives little but heartbeats, and returns its total request count.
func waitForIdleKeeper(b *testing.B, env *testenv.Env, ip string) int {
	const interval, maxIdleRequests = 3 * time.Second, 50
	count, readTime := readRequestCount(b, ip), time.Now()
	env.WaitUntil("ZooKeeper to be idle", func() bool {
		if time.Since(readTime) < interval {
			return false
		}
		previous := count
		count, readTime = readRequestCount(b, ip), time.Now()
		return count-previous <= maxIdleRequests
	})
	return count
}

func readRequestCount(b *testing.B, ip string) int {
	conn, err := net.Dial("tcp", loopback.FormatAddress(ip, server.KeeperPort))
	assert.NoError(b, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "srvr")
	assert.NoError(b, err)
	response, err := io.ReadAll(conn)
	assert.NoError(b, err)
	match := regexp.MustCompile(`Received: (\d+)`).FindSubmatch(response)
	if match == nil {
		b.Fatalf("the response to srvr has no request count: %s", response)
	}
	count, err := strconv.Atoi(string(match[1]))
	assert.NoError(b, err)
	return count
}
