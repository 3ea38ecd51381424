package server

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/process"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

// The ports of every host.
const (
	NativePort = 9000
	HTTPPort   = 8123
	KeeperPort = 2181
)

const probeTimeout = 3 * time.Second

// directClient uses no proxy. It keeps no idle connections, because they delay the shutdown of a server.
var directClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// realServer is a ClickHouse or ZooKeeper process.
type realServer struct {
	*process.Process
	logPath string
	probe   func() State
}

func startRealServer(cmd *exec.Cmd, directory string, probe func() State) (*realServer, error) {
	cmd.Dir = directory
	logPath := filepath.Join(directory, fmt.Sprintf("%d.log", time.Now().UnixNano()))
	proc, err := process.StartLogged(cmd, logPath)
	if err != nil {
		return nil, err
	}
	return &realServer{Process: proc, logPath: logPath, probe: probe}, nil
}

func (*realServer) setBehavior(HostBehavior)            {}
func (c *realServer) state() State                      { return c.probe() }
func (c *realServer) terminate()                        { c.Signal(syscall.SIGTERM) }
func (c *realServer) kill()                             { c.Kill() }
func (c *realServer) exitCode() (code int, exited bool) { return c.ExitCode() }

func (c *realServer) logs() string {
	log, _ := os.ReadFile(c.logPath) // missing after WipeAtNextStart
	return string(log)
}

// clickHouseConfig is a format string. Its arguments are the IP, the directory, the password and additional XML.
const clickHouseConfig = `<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>%[1]s</listen_host>
  <tcp_port>9000</tcp_port><http_port>8123</http_port>
  <interserver_http_host>%[1]s</interserver_http_host><interserver_http_port>9009</interserver_http_port>
  <listen_backlog>4096</listen_backlog><max_connections>8192</max_connections>
  <keep_alive_timeout>1</keep_alive_timeout><timezone>UTC</timezone>
  <path>%[2]s/data/</path><mark_cache_size>67108864</mark_cache_size>
  <users_config>config.xml</users_config>
  <profiles><default><background_pool_size>4</background_pool_size><poll_interval>1</poll_interval></default></profiles>
  <quotas><default/></quotas>
  <users><default>
    <password>%[3]s</password><networks><ip>127.0.0.0/8</ip></networks><profile>default</profile><quota>default</quota>
  </default></users>
  <merge_tree>
    <number_of_free_entries_in_pool_to_lower_max_size_of_merge>1</number_of_free_entries_in_pool_to_lower_max_size_of_merge>
    <parts_to_delay_insert>5000</parts_to_delay_insert><parts_to_throw_insert>10000</parts_to_throw_insert>
  </merge_tree>
  %[4]s
</yandex>
`

func startClickHouse(toolSet tools.Set, directory, ip, password, extra string) (*realServer, error) {
	config := filepath.Join(directory, "config.xml")
	text := fmt.Appendf(nil, clickHouseConfig, ip, html.EscapeString(directory), html.EscapeString(password), extra)
	if err := errors.Join(os.MkdirAll(directory, 0o700), os.WriteFile(config, text, 0o600)); err != nil {
		return nil, err
	}
	return startRealServer(toolSet.NewClickHouseCommand(config), directory, func() State { return pingServer(ip) })
}

func pingServer(ip string) State {
	return probeState(loopback.FormatAddress(ip, HTTPPort), "GET /ping HTTP/1.0\r\n\r\n", "Ok.", Unhealthy)
}

// zooKeeperConfig is a format string. Its arguments are the data directory and the IP.
const zooKeeperConfig = `tickTime=500
initLimit=40
syncLimit=20
maxSessionTimeout=30000
maxClientCnxns=0
forceSync=no
preAllocSize=1024
admin.enableServer=false
4lw.commands.whitelist=*
dataDir=%s
clientPort=2181
clientPortAddress=%s
`

func startZooKeeper(toolSet tools.Set, directory, ip string, members []string) (*realServer, error) {
	config := filepath.Join(directory, "zoo.cfg")
	text := fmt.Appendf(nil, zooKeeperConfig, directory, ip)
	for id, member := range members {
		text = fmt.Appendf(text, "server.%d=%s:2888:3888\n", id, member)
	}
	if err := errors.Join(os.MkdirAll(directory, 0o700), os.WriteFile(config, text, 0o600),
		os.WriteFile(filepath.Join(directory, "myid"), fmt.Append(nil, slices.Index(members, ip)), 0o600)); err != nil {
		return nil, err
	}
	return startRealServer(toolSet.NewZooKeeperCommand(config), directory, func() State {
		return probeState(loopback.FormatAddress(ip, KeeperPort), "srvr", "Mode: ", Leaderless)
	})
}

// probeState sends request to address. It returns Loading if the connection fails, Serving if the response contains
// expected, and fallbackState otherwise.
func probeState(address, request, expected string, fallbackState State) State {
	conn, err := net.DialTimeout("tcp", address, probeTimeout)
	if err != nil {
		return Loading
	}
	defer func() { _ = conn.Close() }()
	// Any I/O error results in a response that does not contain expected.
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	_, _ = io.WriteString(conn, request)
	response, _ := io.ReadAll(conn)
	if strings.Contains(string(response), expected) {
		return Serving
	}
	return fallbackState
}

// Query runs one statement on the real ClickHouse at ip. It returns tab-separated rows, with no final newline.
func Query(ctx context.Context, ip, password, sql string) (string, error) {
	url := "http://" + loopback.FormatAddress(ip, HTTPPort)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	req.SetBasicAuth("default", password)
	response, err := directClient.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	text := strings.TrimSuffix(string(body), "\n")
	if response.StatusCode != http.StatusOK {
		return "", errors.New(text)
	}
	return text, nil
}
