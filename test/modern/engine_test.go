// Package modern runs the probes against a current ClickHouse: the engine of its chdb package.
// That engine can listen, but it cannot replicate and has no queue of async inserts.
package modern

import (
	"context"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/process"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

// configTemplate is a format string. Its arguments are the IP, the directory and the users. The cluster's only host
// is the engine under a non-local address, so that Distributed tables queue their inserts.
const configTemplate = `<clickhouse>
  <listen_host>%[1]s</listen_host><tcp_port>9000</tcp_port><http_port>8123</http_port>
  <path>%[2]s/data/</path>
  <backups><allowed_path>%[2]s/backups</allowed_path></backups>
  <zookeeper><node><host>%[1]s</host><port>2181</port></node></zookeeper>
  <remote_servers><self><shard><replica><host>%[1]s</host><port>9000</port></replica></shard></self></remote_servers>
  <users_config>%[2]s/config.xml</users_config>
  <profiles><default><fsync_metadata>0</fsync_metadata></default><readonly><readonly>1</readonly></readonly>
    <readonly2><readonly>2</readonly></readonly2></profiles>
  <users>%[3]s</users>
</clickhouse>`

const listenStatements = `SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
	SELECT sleep(3600) SETTINGS function_sleep_max_microseconds_per_block = 0`

// documentedUser is the user who has exactly the grants that docs/access.md lists.
const documentedUser = "documented"

// engine is one chdb process. A failed authentication can terminate it, so each test starts its own.
type engine struct {
	testing.TB
	tools         tools.Set
	ip, directory string
}

// startEngine starts an engine. settings are XML elements to add to its configuration.
func startEngine(tb testing.TB, settings ...string) *engine {
	tb.Helper()
	e := &engine{TB: tb, directory: tb.TempDir()}
	var err error
	e.tools, err = tools.Find()
	assert.NoError(e, err)
	addresses, err := loopback.ClaimRange()
	assert.NoError(e, err)
	tb.Cleanup(addresses.Release)
	e.ip = addresses.Gateway()

	users := formatUser("default", "default") + formatUser("readonly", "readonly") +
		formatUser("readonly2", "readonly2") +
		formatUser(documentedUser, "default", e.readDocumentedGrants()...) +
		formatUser("no_flush", "default", "GRANT SELECT ON system.*", "GRANT SHOW TABLES ON *.*") +
		formatUser("no_show_tables", "default", "GRANT SELECT ON system.*") +
		formatUser("one_database", "default", "GRANT SELECT ON system.*", "GRANT SHOW TABLES ON default.*") +
		formatUser("no_system", "default", "GRANT SELECT ON default.*")
	config := fmt.Sprintf(configTemplate, e.ip, html.EscapeString(e.directory), users)
	config = strings.Replace(config, "</clickhouse>", strings.Join(settings, "")+"</clickhouse>", 1)
	path := e.writeFile("config.xml", mergeSections(config, "profiles", "users"))
	e.startProcess(e.tools.NewChdbCommand(path, "--query", listenStatements), "engine.log")
	e.waitUntil("the engine", func() bool {
		_, err := e.query("SELECT 1")
		return err == nil
	})
	return e
}

// mergeSections joins the repeated elements of each name into one, because the server reads only the first.
func mergeSections(config string, names ...string) string {
	for _, name := range names {
		section, content := regexp.MustCompile(fmt.Sprintf("(?s)<%s>(.*?)</%[1]s>", name)), ""
		for _, match := range section.FindAllStringSubmatch(config, -1) {
			content += match[1]
		}
		merged := fmt.Sprintf("<%s>%s</%[1]s></clickhouse>", name, content)
		config = strings.Replace(section.ReplaceAllString(config, ""), "</clickhouse>", merged, 1)
	}
	return config
}

func formatUser(name, profile string, grants ...string) string {
	granted := ""
	if len(grants) > 0 {
		granted = "<grants><query>" + strings.Join(grants, "</query><query>") + "</query></grants>"
	}
	return fmt.Sprintf("<%s><password/><networks><ip>127.0.0.0/8</ip></networks><profile>%s</profile>%s</%[1]s>",
		name, profile, granted)
}

func (e *engine) readDocumentedGrants() (grants []string) {
	page, err := os.ReadFile("../../docs/access.md")
	assert.NoError(e, err)
	for _, match := range regexp.MustCompile(`(?m)^(GRANT .+) TO \w+;`).FindAllSubmatch(page, -1) {
		grants = append(grants, string(match[1]))
	}
	if len(grants) == 0 {
		e.Fatal("docs/access.md lists no grants")
	}
	return grants
}

// startZooKeeper lets the engine create replicated tables, which stay read-only.
func (e *engine) startZooKeeper() {
	const settings = "dataDir=%s/zookeeper\nclientPortAddress=%s\nclientPort=2181\n" +
		"admin.enableServer=false\nforceSync=no\npreAllocSize=1024\n"
	configPath := e.writeFile("zoo.cfg", fmt.Sprintf(settings, e.directory, e.ip))
	e.startProcess(e.tools.NewZooKeeperCommand(configPath), "zookeeper.log")
}

func (e *engine) startProcess(cmd *exec.Cmd, logName string) {
	cmd.Dir = e.directory
	child, err := process.StartLogged(cmd, filepath.Join(e.directory, logName))
	assert.NoError(e, err)
	e.Cleanup(func() {
		child.Kill()
		if e.Failed() {
			log, _ := os.ReadFile(filepath.Join(e.directory, logName))
			e.Logf("%s: %s", logName, log)
		}
	})
}

func (e *engine) writeFile(name, text string) string {
	path := filepath.Join(e.directory, name)
	assert.NoError(e, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (e *engine) waitUntil(description string, condition func() bool) {
	e.Helper()
	err := wait.PollUntilContextTimeout(e.Context(), 50*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		e.Fatalf("wait for %s: %v", description, err)
	}
}

func (e *engine) query(statement string) (string, error) {
	return server.Query(e.Context(), e.ip, "", statement)
}

// mustQuery runs statements as the administrator, and returns the rows of the last.
func (e *engine) mustQuery(statements ...string) (rows string) {
	e.Helper()
	for _, statement := range statements {
		var err error
		rows, err = e.query(statement)
		if err != nil {
			e.Fatalf("%s: %v", statement, err)
		}
	}
	return rows
}

// connectAs returns the plugin's SQL client, authenticated as user.
func (e *engine) connectAs(user string) *probe.Server {
	address := probe.Address{Pod: "engine", IP: e.ip, Port: server.NativePort}
	s := probe.NewServer(probe.DialDirect, address, probe.Credentials{User: user}, probe.NewSchemaCache())
	e.Cleanup(s.Close)
	return s
}

// probeServerOnce retries only timeouts, for a test of errors that probeServer would retry.
func (e *engine) probeServerOnce(s *probe.Server) (result *safety.ProbeResult) {
	e.Helper()
	e.waitUntil("a response", func() bool {
		result = s.ProbeHealth(e.Context())
		return result.Failure != safety.NoResponse && !strings.Contains(result.Error, "still running")
	})
	return result
}

// probeServer returns the first result that is a success or AccessDenied. It retries other errors, because a loaded
// machine can cause timeouts.
func (e *engine) probeServer(s *probe.Server) (result *safety.ProbeResult) {
	e.Helper()
	e.waitUntil("a probe result", func() bool {
		result = s.ProbeHealth(e.Context())
		if result.Failure != safety.ProbeSucceeded {
			e.Log(result.Error)
		}
		return result.Failure == safety.ProbeSucceeded || result.Failure == safety.AccessDenied
	})
	return result
}
