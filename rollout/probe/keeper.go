package probe

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Keeper is one member of a ClickHouse Keeper or ZooKeeper ensemble.
type Keeper struct {
	Dial    Dialer
	Address Address
}

const notServing = "not currently serving requests"

// ProbeHealth returns the role that the member reports.
func (k Keeper) ProbeHealth(ctx context.Context) *safety.ProbeResult {
	text, err := k.readStatus(ctx)
	switch {
	case err != nil:
		return newFailedResult(err)
	case strings.Contains(text, notServing):
		return &safety.ProbeResult{UnappliedEntries: k.getUnappliedEntryCount(ctx)}
	}
	fields := parseFields(text, ":")
	result := &safety.ProbeResult{Role: safety.Role(fields["Mode"])}
	if !slices.Contains([]safety.Role{safety.Leader, safety.Follower, safety.Observer, safety.Standalone}, result.Role) {
		return newFailedResult(errors.New("srvr names no known role: " + getFirstLine(text)))
	}
	version, isKeeper := fields["ClickHouse Keeper version"]
	if isKeeper {
		// Only Keeper's Zxid is read: those of ZooKeeper members can differ while they are in sync.
		// Keeper formats zero as "0x".
		result.Zxid, err = strconv.ParseUint(strings.Replace(fields["Zxid"], "0x", "0x0", 1), 0, 64)
		if err != nil {
			return newFailedResult(errors.New("srvr gives no readable Zxid")) // zero would mean a lost log
		}
	} else {
		version = fields["Zookeeper version"]
	}
	result.Version, _, _ = strings.Cut(strings.TrimPrefix(version, "v"), "-")
	return result
}

// readStatus returns the response to srvr, which is on every default whitelist, or else to stat, which has the same
// fields. mntr has no Zxid, and ruok returns imok even without a quorum.
func (k Keeper) readStatus(ctx context.Context) (string, error) {
	const fix = "add srvr to keeper_server/four_letter_word_white_list, or to ZooKeeper's 4lw.commands.whitelist"
	for _, command := range []string{"srvr", "stat"} {
		text, err := k.sendCommand(ctx, command, "Node count:", notServing)
		if err != nil || !isRejected(text) {
			return text, err
		}
	}
	// A broken tunnel is indistinguishable from a command that is not allowed, unless another command gets a response.
	text, err := k.sendCommand(ctx, "mntr", "zk_server_state", notServing)
	if err != nil || isRejected(text) {
		return "", errors.New("it closed the connection without responding to srvr or stat; " + fix)
	}
	// The member may have finished starting since the first command.
	text, err = k.sendCommand(ctx, "srvr", "Node count:", notServing)
	if err != nil || !isRejected(text) {
		return text, err
	}
	return "", accessDeniedError{errors.New("its whitelist has neither srvr nor stat; " + fix)}
}

// isRejected reports whether response is that to a command outside the whitelist. Keeper sends none.
func isRejected(response string) bool {
	return response == "" || strings.Contains(response, "not in the whitelist")
}

// getUnappliedEntryCount returns the number of committed log entries that the member has not applied,
// or zero if lgif fails.
func (k Keeper) getUnappliedEntryCount(ctx context.Context) uint64 {
	text, _ := k.sendCommand(ctx, "lgif", "last_snapshot_idx")
	fields := parseFields(text, "\t")
	appliedIndex, _ := strconv.ParseUint(fields["last_committed_log_idx"], 10, 64)
	leaderIndex, _ := strconv.ParseUint(fields["leader_committed_log_idx"], 10, 64)
	return max(leaderIndex, appliedIndex) - appliedIndex
}

// TransferLeadership sends ydld to the leader k and, if that fails, rqld to transferee.
// It reports whether either accepted the command, not whether the leader changed.
func (k Keeper) TransferLeadership(ctx context.Context, transferee Keeper) bool {
	const acceptedPrefix = "Sent "
	if text, _ := k.sendCommand(ctx, "ydld", "leader."); strings.HasPrefix(text, acceptedPrefix) {
		return true
	}
	text, _ := transferee.sendCommand(ctx, "rqld", "leader.")
	return strings.HasPrefix(text, acceptedPrefix)
}

// sendCommand sends a four-letter command, and reads until EOF or until the response contains
// one of terminators. The terminators save time, because a tunnel delays EOF by one second.
func (k Keeper) sendCommand(ctx context.Context, command string, terminators ...string) (string, error) {
	conn, err := k.Dial.openConnection(ctx, k.Address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return "", err
	}
	// If the port is closed the write may fail too, but only the read error has the cause.
	_, writeErr := io.WriteString(conn, command)
	var text strings.Builder
	result, chunk := io.LimitReader(conn, 256<<10), make([]byte, 1<<10) // stat has a line for each client
	for {
		n, err := result.Read(chunk)
		text.Write(chunk[:n])
		switch {
		case slices.ContainsFunc(terminators, func(end string) bool { return strings.Contains(text.String(), end) }):
			return text.String(), nil
		case errors.Is(err, io.EOF):
			return text.String(), writeErr
		case err != nil:
			return text.String(), errors.Join(err, writeErr)
		}
	}
}

func parseFields(text, separator string) map[string]string {
	fields := make(map[string]string)
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, separator); ok {
			fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return fields
}
