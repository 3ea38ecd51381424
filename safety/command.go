package safety

import "fmt"

// A fix quotes each command in backticks, with its namespace. The printer adds the user's connection flags there.

// FormatCommand returns a command of the plugin for the installation's namespace, as a fix quotes it.
func (r Ref) FormatCommand(format string, args ...any) string {
	return r.formatKubectlCommand("clickhouse "+format, args...)
}

func (r Ref) formatKubectlCommand(format string, args ...any) string {
	return "`kubectl " + fmt.Sprintf(format, args...) + " -n " + r.Namespace + "`"
}

func (r Ref) formatEditCommand() string { return r.formatKubectlCommand("edit %s", r) }

// FormatDescribeFix returns the fix for an unhealthy host: the command that shows the cause and what to do about it.
func (r Ref) FormatDescribeFix(hostName string) string {
	return "run " + r.FormatCommand("describe %s", hostName)
}
