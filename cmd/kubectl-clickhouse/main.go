// Command kubectl-clickhouse is a kubectl plugin that rolls ClickHouse and
// Keeper installations safely, host by host.
package main

import (
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // OIDC

	"github.com/kubectl-clickhouse/kubectl-clickhouse/plugin"
)

func main() {
	os.Exit(plugin.Main(os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
