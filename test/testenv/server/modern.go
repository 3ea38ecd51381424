package server

import (
	"errors"
	"fmt"
	"html"
	"os"
	"path/filepath"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

// modernConfig is a format string. Its arguments are the IP, the directory, the password, the default profile's
// settings, additional users and additional XML.
const modernConfig = `<clickhouse>
  <listen_host>%[1]s</listen_host><tcp_port>9000</tcp_port><http_port>8123</http_port>
  <path>%[2]s/data/</path>
  <users_config>%[2]s/config.xml</users_config>
  <profiles><default><fsync_metadata>0</fsync_metadata>%[4]s</default></profiles>
  <users>
    <default>
      <password>%[3]s</password><networks><ip>127.0.0.0/8</ip></networks><profile>default</profile>
    </default>
    %[5]s
  </users>
  %[6]s
</clickhouse>
`

// HTTP starts last, because the pod turns Ready as soon as /ping responds.
const listenStatements = "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;"

// startModernClickHouse runs clickhouse-local as a server. Its second query file is its standard input, a pipe that
// is never written. That keeps the process alive with no query in system.processes.
func startModernClickHouse(
	toolSet tools.Set, directory, ip, topology string, behavior HostBehavior,
) (*realServer, error) {
	config, queries := filepath.Join(directory, "config.xml"), filepath.Join(directory, "listen.sql")
	text := fmt.Appendf(nil, modernConfig, ip, html.EscapeString(directory), html.EscapeString(behavior.Password),
		behavior.Profile, behavior.Users, topology+behavior.Config)
	err := errors.Join(os.MkdirAll(directory, 0o700), os.WriteFile(config, text, 0o600),
		os.WriteFile(queries, []byte(listenStatements), 0o600))
	if err != nil {
		return nil, err
	}
	cmd := toolSet.NewChdbCommand(config, "--queries-file", queries, "/dev/stdin")
	if _, err := cmd.StdinPipe(); err != nil { // cmd.Wait closes it
		return nil, err
	}
	return startRealServer(cmd, directory, func() State { return pingServer(ip) })
}
