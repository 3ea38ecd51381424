package testenv

import (
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
)

// Command is a command that has not started. Its environment contains only HOME, KUBECONFIG and PATH.
type Command struct {
	*exec.Cmd
	// Echo, if not nil, receives a copy of stdout and stderr.
	Echo io.Writer
	env  *Env
}

// NewPluginCommand returns a command that runs the plugin binary directly.
func (env *Env) NewPluginCommand(args ...string) *Command {
	env.t.Helper()
	path, err := env.cluster.installPlugin()
	env.RequireNoError(err)
	return env.newCommand(path, args)
}

// NewKubectlCommand returns a command that runs kubectl, with the plugin on PATH as "clickhouse".
func (env *Env) NewKubectlCommand(args ...string) *Command {
	env.t.Helper()
	if len(args) > 0 && args[0] == "clickhouse" {
		env.BinDirectory()
	}
	return env.newCommand(env.cluster.kubectlPath(), args)
}

// BinDirectory returns the directory that contains kubectl and the plugin, building the plugin if necessary.
func (env *Env) BinDirectory() string {
	env.t.Helper()
	_, err := env.cluster.installPlugin()
	env.RequireNoError(err)
	return env.cluster.binDirectory()
}

func (env *Env) newCommand(path string, args []string) *Command {
	cmd := exec.Command(path, args...)
	cmd.Dir = env.directory
	cmd.Env = []string{"HOME=" + env.directory, "KUBECONFIG=" + env.Kubeconfig, "PATH=" + env.cluster.binDirectory()}
	return &Command{Cmd: cmd, env: env}
}

// WithEnv adds NAME=VALUE pairs to the environment.
func (c *Command) WithEnv(env ...string) *Command {
	c.Env = append(c.Env, env...)
	return c
}

// WithKubeconfig sets KUBECONFIG to the path kubeconfig.
func (c *Command) WithKubeconfig(kubeconfig string) *Command {
	return c.WithEnv("KUBECONFIG=" + kubeconfig)
}

// Start starts the command. It is killed when the test ends.
func (c *Command) Start() *RunningCommand {
	c.env.t.Helper()
	run, err := cli.Start(c.Cmd, cli.Options{Echo: c.Echo, SampleMemory: c.env.sampleMemory})
	c.env.RequireNoError(err)
	c.env.t.Cleanup(run.Kill)
	return &RunningCommand{Run: run, command: c}
}

// Run starts the command and waits for it to exit.
func (c *Command) Run() cli.Result {
	c.env.t.Helper()
	return c.Start().Wait()
}

// ExpectExitCode runs the command, and fails the test unless it exits with code.
func (c *Command) ExpectExitCode(code int) cli.Result {
	c.env.t.Helper()
	return c.Start().ExpectExitCode(code)
}

// RunningCommand is a command that has started.
type RunningCommand struct {
	*cli.Run
	command *Command
}

// WaitOutput waits until the output so far matches a regular expression.
func (r *RunningCommand) WaitOutput(pattern string) {
	env := r.command.env
	env.t.Helper()
	ctx, cancel := context.WithTimeout(env.t.Context(), env.Timeout)
	defer cancel()
	if err := r.WaitForOutput(ctx, regexp.MustCompile(pattern)); err != nil {
		r.failTest("%v", err)
	}
}

// Wait waits for the command to exit. It fails the test after Env.Timeout.
func (r *RunningCommand) Wait() cli.Result {
	env := r.command.env
	env.t.Helper()
	ctx, cancel := context.WithTimeout(env.t.Context(), env.Timeout)
	defer cancel()
	result, err := r.WaitForResult(ctx)
	if err != nil {
		r.failTest("%v", err)
	}
	return result
}

// ExpectExitCode waits for the command to exit, and fails the test unless it exits with code.
func (r *RunningCommand) ExpectExitCode(code int) cli.Result {
	r.command.env.t.Helper()
	result := r.Wait()
	if result.ExitCode != code {
		r.failTest("exit code %d, expected %d", result.ExitCode, code)
	}
	return result
}

func (r *RunningCommand) failTest(format string, args ...any) {
	t := r.command.env.t
	t.Helper()
	t.Fatalf("%s: "+format+"\n%s", append(append([]any{strings.Join(r.command.Args[1:], " ")}, args...), r.Output())...)
}

// CreateUser creates a user who has only rules, in Namespace, and returns the path of its kubeconfig.
func (env *Env) CreateUser(rules ...rbacv1.PolicyRule) string {
	env.t.Helper()
	return env.writeKubeconfig(env.cluster.controlPlane.CreateUserToken(env.t.Context(), env.Namespace, rules...))
}

// CreateClusterUser creates a user who has only rules, cluster-wide, and returns the path of its kubeconfig.
func (env *Env) CreateClusterUser(rules ...rbacv1.PolicyRule) string {
	env.t.Helper()
	return env.writeKubeconfig(env.cluster.controlPlane.CreateUserToken(env.t.Context(), "", rules...))
}

// CreateServiceAccount creates a ServiceAccount if it is missing, and returns the path of its kubeconfig. It creates
// no role binding.
func (env *Env) CreateServiceAccount(namespace, name string) string {
	env.t.Helper()
	return env.writeKubeconfig(env.cluster.controlPlane.CreateServiceAccountToken(env.t.Context(), namespace, name))
}

// RESTConfig returns the client configuration in Kubeconfig, for code that is tested in-process.
func (env *Env) RESTConfig() *rest.Config {
	env.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", env.Kubeconfig)
	env.RequireNoError(err)
	return config
}

// writeKubeconfig writes a kubeconfig for token and returns its path. It fails the test if err is not nil.
func (env *Env) writeKubeconfig(token string, err error) string {
	env.t.Helper()
	env.RequireNoError(err)
	file, err := os.CreateTemp(env.directory, "kubeconfig-")
	env.RequireNoError(err)
	env.RequireNoError(file.Close())
	env.RequireNoError(env.cluster.controlPlane.WriteKubeconfig(file.Name(), env.Proxy.URL(), env.Namespace, token))
	return file.Name()
}
