package plugin

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// version is set by the linker for a release.
var version string

type versionReport struct {
	metav1.TypeMeta `json:",inline"`
	Version         string `json:"version"`
	Go              string `json:"go"`
	Platform        string `json:"platform"`
}

func newVersionReport() *versionReport {
	report := &versionReport{newTypeMeta("Version"), version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok && version == "" {
		report.Version = build.Main.Version // recorded by `go install`
	}
	return report
}

func (r *versionReport) String() string {
	return fmt.Sprintf("kubectl-clickhouse %s (%s, %s)", r.Version, r.Go, r.Platform)
}

func newVersionCommand(env *environment) *cobra.Command {
	var o outputFlags
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: "  kubectl clickhouse version",
		Args:    rejectUnknownCommand,
		RunE: func(*cobra.Command, []string) error {
			report := newVersionReport()
			if err := o.complete(); err != nil {
				return err
			}
			if o.printer != nil {
				return o.printReport(env.Out, report)
			}
			printLine(env.Out, "%s", report)
			return nil
		},
	}
	o.addFlags(cmd)
	return cmd
}
