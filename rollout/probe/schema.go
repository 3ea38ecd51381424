package probe

import (
	"cmp"
	"context"

	"k8s.io/utils/lru"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// SchemaCache caches table sets by digest, and the system columns of each server version.
// A probe queries only the digest, so a set of 5,000 tables is transferred and stored once.
type SchemaCache struct{ entries *lru.Cache }

// NewSchemaCache returns an empty LRU cache, sized for one schema per shard of the largest fleet.
func NewSchemaCache() *SchemaCache { return &SchemaCache{lru.New(8192)} }

// A refreshable view creates and drops a table at each refresh, and so does CREATE OR REPLACE.
const (
	notTemporaryPattern = ` NOT LIKE '.tmp%'`
	notReplacingPattern = ` NOT LIKE '\\_tmp\\_replace\\_%'`
)

// Databases of other engines are temporary or remote. Listing a remote one would query another server.
const localTablesClause = "FROM system.tables WHERE name" + notTemporaryPattern + " AND name" + notReplacingPattern +
	` AND database IN
	(SELECT name FROM system.databases WHERE name != 'system' AND engine IN ('Atomic', 'Ordinary', 'Replicated', 'Lazy'))`

const localReplicasClause = "FROM system.replicas WHERE table" + notTemporaryPattern +
	" AND table" + notReplacingPattern

const (
	tableHash   = "cityHash64(database, name, engine)"
	replicaHash = "cityHash64(database, table, zookeeper_path)"

	tablesQuery = "SELECT database, name, engine, toUInt64(0), " + tableHash + " " + localTablesClause +
		" ORDER BY database, name"
	replicasQuery = "SELECT database, table, '', cityHash64(zookeeper_path), " + replicaHash + " " +
		localReplicasClause + " ORDER BY database, table"

	// proxyEngine is the engine that a table of a database with lazy_load_tables reports until its first use.
	proxyEngine = "TableProxy"
	// engine_full is read from disk, so tablesQuery omits it.
	proxiedEnginesQuery = "SELECT database, name, extract(engine_full, '^[A-Za-z0-9]+') " + localTablesClause +
		" AND engine = '" + proxyEngine + "'"
)

// readTableSets sets result.Tables and result.ReplicatedTables.
func (s *Server) readTableSets(ctx context.Context, summary summary, result *safety.ProbeResult) (err error) {
	result.Tables, err = s.getTableSet(ctx, summary.tablesDigest, tablesQuery)
	if err != nil {
		return err
	}
	result.ReplicatedTables, err = s.getTableSet(ctx, summary.replicasDigest, replicasQuery)
	return err
}

func (s *Server) getTableSet(ctx context.Context, digest uint64, query string) (*safety.TableSet, error) {
	if digest == 0 {
		return &safety.TableSet{}, nil
	}
	if cached, ok := s.cache.entries.Get(digest); ok {
		return cached.(*safety.TableSet), nil
	}
	var (
		c    safety.TableSet
		t    safety.Table
		hash uint64
	)
	// Compute the digest again, because the tables may have changed since the summary.
	err := s.queryRows(ctx, query, func() {
		c.Tables = append(c.Tables, t)
		c.Digest += hash
	}, &t.Database, &t.Name, &t.Engine, &t.KeeperPathHash, &hash)
	if err == nil && len(filterByEngine(&c, proxyEngine)) > 0 {
		err = s.resolveProxyEngines(ctx, c.Tables)
	}
	if err != nil {
		return nil, err
	}
	s.cache.entries.Add(c.Digest, &c)
	return &c, nil
}

// resolveProxyEngines replaces proxyEngine in tables with the engine that each table declares.
func (s *Server) resolveProxyEngines(ctx context.Context, tables []safety.Table) error {
	var (
		engines = make(map[safety.Table]string)
		proxy   = safety.Table{Engine: proxyEngine}
		engine  string
	)
	err := s.queryRows(ctx, proxiedEnginesQuery, func() { engines[proxy] = engine }, &proxy.Database, &proxy.Name, &engine)
	for i, t := range tables {
		tables[i].Engine = cmp.Or(engines[t], t.Engine)
	}
	return err
}

func filterByEngine(c *safety.TableSet, engine string) []safety.Table {
	var tables []safety.Table
	for _, t := range c.All() {
		if t.Engine == engine {
			tables = append(tables, t)
		}
	}
	return tables
}
