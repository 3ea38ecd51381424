package probe

import (
	"regexp"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

var (
	// logHeaderPattern matches the first line of a ClickHouse or Keeper log entry, such as
	// "2027.01.08 14:52:00.019296 [ 8 ] {QUERY_ID} <Debug> MESSAGE".
	logHeaderPattern = regexp.MustCompile(`^[\d.]{10} [\d:.]+ \[ (\d+) \] \{([^}]*)\} <(\w+)> `)
	// connectionLoggerPattern matches the messages that a server logs for a connection, between its queries.
	connectionLoggerPattern = regexp.MustCompile(`^(TCPHandler|TCP-Session|MemoryTracker|Access\b|ContextAccess)`)
)

// logFilter recognizes the lines of one log that the plugin's probes cause. It must see the lines in order.
type logFilter struct {
	probeThreads   map[string]bool // the threads whose latest connection is the plugin's
	isInProbeEntry bool            // a probe's multi-line entry has begun, and ends with an empty line
}

func (f *logFilter) isProbeLine(line string) bool {
	header := logHeaderPattern.FindStringSubmatch(line)
	if header == nil {
		wasInProbeEntry := f.isInProbeEntry
		f.isInProbeEntry = wasInProbeEntry && line != ""
		return wasInProbeEntry || strings.Contains(line, `"query_id":"`+queryIDPrefix) // the JSON log format
	}
	thread, queryID, level, message := header[1], header[2], header[3], line[len(header[0]):]
	isProbeQuery := strings.HasPrefix(queryID, queryIDPrefix) && level != "Fatal"
	// Other lines without a header, such as a crash message on standard error, are never part of a probe's entry.
	f.isInProbeEntry = isProbeQuery && (strings.HasSuffix(message, "Query pipeline:") ||
		strings.Contains(message, "Stack trace"))

	client, isConnected := strings.CutPrefix(message, "TCPHandler: Connected ")
	switch {
	case isProbeQuery, isConnected && strings.HasPrefix(client, kube.ComponentName):
		if f.probeThreads == nil {
			f.probeThreads = make(map[string]bool)
		}
		f.probeThreads[thread] = true
		return true
	case isConnected, queryID != "":
		delete(f.probeThreads, thread)
		return false
	}
	isRoutine := level == "Trace" || level == "Debug" || level == "Information"
	return isRoutine && f.probeThreads[thread] && connectionLoggerPattern.MatchString(message)
}
