package probe

import (
	"context"
	"fmt"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// features is what one server supports. It is detected, not inferred from the version, because vendors backport.
type features struct {
	version      string
	columns      sets.Set[string]    // "table" and "table.column", of the system database
	settings     clickhouse.Settings // see negotiateSettings
	checkGrant   bool
	grantMissing map[string]bool // the cached CHECK GRANT results, by privilege

	stopListen          bool           // SYSTEM STOP LISTEN exists
	drainSettings       *drainSettings // nil until read
	filesystemAvailable bool           // the SQL function of that name exists
}

func (f *features) hasSystemObject(name string) bool { return f.columns.Has(name) }

func (f *features) applySettings(ctx context.Context) context.Context {
	return clickhouse.Context(ctx, clickhouse.WithSettings(f.settings))
}

// system.columns can be read while tables load, whereas system.tables blocks.
const featuresQuery = `SELECT table, name FROM system.columns WHERE database = 'system' AND (
	table IN ('asynchronous_loader', 'backups', 'grants', 'metrics', 'processes')
		AND name IN ('status', 'access_type', 'metric', 'query_id')
	OR table IN ('replicas', 'replication_queue', 'detached_parts', 'distribution_queue') AND name = 'table'
	OR table IN ('distributed_ddl_queue', 'view_refreshes') AND name = 'status'
	OR table IN ('server_settings', 'settings', 'settings_profile_elements') AND name = 'value'
	OR table IN ('disks', 'storage_policies') AND name IN ('free_space', 'is_read_only', 'disks')
	OR table = 'database_replicas' AND name IN ('is_readonly', 'log_ptr')
	OR table = 'databases' AND name = 'engine_full'
	OR table = 'query_log' AND name = 'Settings'
	OR table = 'tables' AND name = 'total_rows')`

// partialRevokesQuery returns the objects that are excluded from a wider grant to the user or to one of its roles.
const partialRevokesQuery = `SELECT DISTINCT ifNull(database, ''), ifNull(table, 't') FROM system.grants
	WHERE is_partial_revoke AND database != '' AND (ifNull(user_name, '') = currentUser()
		OR ifNull(role_name, '') IN (SELECT role_name FROM system.enabled_roles))`

func (s *Server) detectFeatures(ctx context.Context) (*features, error) {
	server, err := s.conn.ServerVersion()
	if err != nil {
		return nil, err
	}
	f := &features{
		version: server.Version.String(),
		// No system table lists the supported statements.
		checkGrant:   proto.CheckMinVersion(proto.Version{Major: 24, Minor: 11}, server.Version),
		grantMissing: make(map[string]bool),

		stopListen:          proto.CheckMinVersion(proto.Version{Major: 23, Minor: 7}, server.Version),
		filesystemAvailable: proto.CheckMinVersion(proto.Version{Major: 20, Minor: 1}, server.Version),
	}
	f.settings, err = s.negotiateSettings(ctx, server.Version)
	if err != nil {
		return nil, err
	}
	ctx = f.applySettings(ctx)
	f.columns, err = s.getSystemColumns(ctx, f.version)
	if err == nil && f.hasSystemObject("grants") {
		err = s.checkShowTablesGrant(ctx, f.checkGrant)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// checkShowTablesGrant fails unless the user may see every table. The system tables
// would otherwise omit some, which is indistinguishable from a healthy server.
func (s *Server) checkShowTablesGrant(ctx context.Context, hasCheckGrant bool) error {
	// Only a grant on *.* covers a database that does not exist.
	tables := []safety.Table{{Database: "kubectl-clickhouse: no such database", Name: "t"}}
	var t safety.Table
	err := s.queryRows(ctx, partialRevokesQuery, func() { tables = append(tables, t) }, &t.Database, &t.Name)
	isGranted := uint8(1)
	if getErrorCode(err) == codeAccessDenied { // some configurations require SHOW USERS for system.grants
		err = nil
		if hasCheckGrant {
			err = s.queryRow(ctx, "CHECK GRANT SHOW TABLES ON *.*", &isGranted)
		}
	}
	// A revoke hides a table only if no other grant implies SHOW TABLES on it, which EXISTS evaluates.
	for _, t := range tables {
		if err == nil || getErrorCode(err) == codeUnknownDatabase {
			err = s.queryRow(ctx, "EXISTS TABLE "+quoteIdentifier(t.Database, t.Name), new(uint8))
		}
	}
	switch code := getErrorCode(err); {
	case code == codeAccessDenied, isGranted == 0:
		return s.newMissingGrantError("SHOW TABLES ON *.*")
	case code == codeUnknownDatabase:
		return nil
	}
	return err
}

// getSystemColumns queries one server for each version and user, and caches the result.
// Another server that denies access to these tables returns an error when they are read.
func (s *Server) getSystemColumns(ctx context.Context, version string) (sets.Set[string], error) {
	type build struct{ version, user string }
	if cached, ok := s.cache.entries.Get(build{version, s.credentials.User}); ok {
		return cached.(sets.Set[string]), nil
	}
	var table, column string
	columns := sets.New[string]()
	err := s.queryRows(ctx, featuresQuery, func() { columns.Insert(table, table+"."+column) }, &table, &column)
	hasRequiredTables := columns.HasAll("replicas", "replication_queue", "processes", "metrics")
	if getErrorCode(err) == codeAccessDenied || err == nil && !hasRequiredTables {
		return nil, s.newMissingGrantError("SELECT ON system.*")
	}
	if err == nil {
		s.cache.entries.Add(build{version, s.credentials.User}, columns)
	}
	return columns, err
}

func (s *Server) newMissingGrantError(grant string) error {
	user := quoteIdentifier(s.credentials.User)
	return accessDeniedError{fmt.Errorf("the SQL user cannot see its tables; run GRANT %s TO %s", grant, user)}
}

// isGrantMissing reports whether CHECK GRANT denies privilege on *.*. It is false on a server without CHECK GRANT.
func (s *Server) isGrantMissing(ctx context.Context, privilege string) (bool, error) {
	missing, cached := s.features.grantMissing[privilege]
	if cached || !s.features.checkGrant {
		return missing, nil
	}
	var granted uint8
	if err := s.queryRow(ctx, "CHECK GRANT "+privilege+" ON *.*", &granted); err != nil {
		return false, err
	}
	s.features.grantMissing[privilege] = granted == 0
	return granted == 0, nil
}
