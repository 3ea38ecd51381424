// Package tools finds the programs that `make tools` installed.
package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Set is the directory that contains the programs.
type Set string

// Find returns the directory in TESTENV_TOOLS, or by default the one in the user's cache directory.
// It fails if the installation is missing or was interrupted.
func Find() (Set, error) {
	directory := os.Getenv("TESTENV_TOOLS")
	if directory == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("find the test tools: %w: set TESTENV_TOOLS and run make tools", err)
		}
		directory = filepath.Join(cache, "kubectl-clickhouse")
	}
	for _, part := range []string{"conda", "debian", "chdb", "launcher"} {
		if _, err := os.Stat(filepath.Join(directory, part, "installed")); err != nil {
			return "", fmt.Errorf("the test tools are not in %s: run make tools", directory)
		}
	}
	return Set(directory), nil
}

// Path returns the path of etcd, kubectl or a Kubernetes server.
func (s Set) Path(name string) string {
	return filepath.Join(string(s), "conda", "bin", name)
}

// PromtoolPath returns the path of Prometheus's promtool.
func (s Set) PromtoolPath() string {
	return filepath.Join(string(s), "prometheus", "usr", "bin", "promtool")
}

// NewClickHouseCommand returns the command that runs a ClickHouse server from a configuration file.
func (s Set) NewClickHouseCommand(config string) *exec.Cmd {
	cmd := exec.Command(s.getDebianPath("usr/sbin/clickhouse-server"), "--config-file="+config)
	cmd.Env = []string{s.formatLibraryPath(), "TZ=UTC"}
	return cmd
}

// NewChdbCommand returns the command that runs clickhouse-local from the chdb library, with a configuration file and
// args.
func (s Set) NewChdbCommand(config string, args ...string) *exec.Cmd {
	launcher := filepath.Join(string(s), "launcher", "chdb-launcher")
	library := filepath.Join(string(s), "chdb", "libchdb.so")
	cmd := exec.Command(launcher, append([]string{library, "--config-file=" + config}, args...)...)
	cmd.Env = []string{"TZ=UTC"}
	return cmd
}

// NewZooKeeperCommand returns the command that runs a ZooKeeper member from a configuration file.
func (s Set) NewZooKeeperCommand(config string) *exec.Cmd {
	java, env := "java", []string{"TZ=UTC"}
	unpacked := s.globDebian("usr/lib/jvm/java-*/bin/java")
	if len(unpacked) > 0 {
		java, env = unpacked[0], append(env, s.formatLibraryPath())
	}
	var jars []string
	for _, name := range []string{
		"zookeeper", "zookeeper-jute", "slf4j-api", "slf4j-simple", "metrics-core", "snappy-java",
		"commons-io", "netty-handler", "netty-transport", "netty-common", "netty-buffer",
	} {
		jars = append(jars, s.getDebianPath("usr/share/java/"+name+".jar"))
	}
	// The flags trade peak throughput for a short startup time on few cores.
	cmd := exec.Command(java, "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", strings.Join(jars, ":"), "org.apache.zookeeper.server.quorum.QuorumPeerMain", config)
	cmd.Env = env
	return cmd
}

func (s Set) getDebianPath(path string) string {
	return filepath.Join(string(s), "debian", path)
}

func (s Set) globDebian(pattern string) []string {
	matches, _ := filepath.Glob(s.getDebianPath(pattern)) // fails only on a malformed pattern
	return matches
}

func (s Set) formatLibraryPath() string {
	directories := append(s.globDebian("usr/lib/*-linux-gnu"), s.globDebian("lib/*-linux-gnu")...)
	return "LD_LIBRARY_PATH=" + strings.Join(append(directories, s.getDebianPath("usr/lib")), ":")
}
