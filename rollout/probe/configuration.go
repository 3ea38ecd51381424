package probe

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// configurationTTL is how long a configuration is reused. It changes rarely, and the query log is read from disk.
const configurationTTL = 5 * time.Minute

const (
	lazyDatabasesQuery = `SELECT name FROM system.databases WHERE match(engine_full, 'lazy_load_tables = \'?(1|true)')`

	ownQuorumQuery     = `SELECT 'the profile of the SQL user', value FROM system.settings WHERE name = 'insert_quorum'`
	profileQuorumQuery = `SELECT
		coalesce(concat('profile ', profile_name), concat('user ', user_name), concat('role ', role_name), ''),
		ifNull(value, '') FROM system.settings_profile_elements WHERE setting_name = 'insert_quorum' ORDER BY 1`
	// The inner limit bounds the cost on a busy server.
	loggedQuorumQuery = `SELECT DISTINCT 'the query log', toString(quorum) FROM (
		SELECT Settings['insert_quorum'] AS quorum FROM system.query_log
		WHERE event_date >= yesterday() AND event_time > now() - 3600 AND query_kind = 'Insert' LIMIT 100000)`
)

// configuration holds the settings that affect a restart of replicated tables.
type configuration struct {
	readTime      time.Time
	lazyDatabases []string
	insertQuorums []safety.InsertQuorum
}

// readConfiguration sets the fields of result that depend on the server's configuration. It needs result's table sets.
func (s *Server) readConfiguration(ctx context.Context, result *safety.ProbeResult) error {
	if !slices.ContainsFunc(result.Tables.All(), hasReplicatedEngine) {
		return nil
	}
	if time.Since(s.configuration.readTime) > configurationTTL {
		lazyDatabases, err := s.listLazyDatabases(ctx)
		if err != nil {
			return err
		}
		insertQuorums, err := s.listInsertQuorums(ctx)
		if err != nil {
			return err
		}
		s.configuration = configuration{time.Now(), lazyDatabases, insertQuorums}
	}
	result.LazyDatabases, result.InsertQuorums = s.configuration.lazyDatabases, s.configuration.insertQuorums
	result.UnloadedTables = listUnloadedTables(result)
	return nil
}

func hasReplicatedEngine(t safety.Table) bool { return strings.HasPrefix(t.Engine, "Replicated") }

func (s *Server) listLazyDatabases(ctx context.Context) ([]string, error) {
	if !s.features.hasSystemObject("databases.engine_full") {
		return nil, nil
	}
	return s.queryStrings(ctx, lazyDatabasesQuery)
}

// listUnloadedTables returns the replicated tables of lazy databases that system.replicas omits.
func listUnloadedTables(result *safety.ProbeResult) []string {
	if len(result.LazyDatabases) == 0 {
		return nil
	}
	loaded := sets.New[string]()
	for _, t := range result.ReplicatedTables.All() {
		loaded.Insert(t.String())
	}
	var unloaded []string
	for _, t := range result.Tables.All() {
		if hasReplicatedEngine(t) && slices.Contains(result.LazyDatabases, t.Database) && !loaded.Has(t.String()) {
			unloaded = append(unloaded, t.String())
		}
	}
	return unloaded
}

// listInsertQuorums returns each distinct value of insert_quorum, with the first source that has it.
// It skips a source that this server lacks, or that the user may not read.
func (s *Server) listInsertQuorums(ctx context.Context) ([]safety.InsertQuorum, error) {
	var (
		quorums       []safety.InsertQuorum
		source, value string
	)
	addQuorum := func() {
		replicaCount, _ := strconv.Atoi(value) // zero for "auto"
		isKnown := slices.ContainsFunc(quorums, func(q safety.InsertQuorum) bool { return q.ReplicaCount == replicaCount })
		if !isKnown && (replicaCount > 1 || strings.EqualFold(value, "auto")) {
			quorums = append(quorums, safety.InsertQuorum{ReplicaCount: replicaCount, Source: source})
		}
	}
	for _, candidate := range []struct{ systemObject, query string }{
		{"settings_profile_elements", profileQuorumQuery},
		{"settings", ownQuorumQuery},
		{"query_log.Settings", loggedQuorumQuery},
	} {
		if !s.features.hasSystemObject(candidate.systemObject) {
			continue
		}
		err := s.queryRows(ctx, candidate.query, addQuorum, &source, &value)
		if code := getErrorCode(err); err != nil && code != codeAccessDenied && code != codeUnknownTable {
			return nil, err
		}
	}
	return quorums, nil
}
