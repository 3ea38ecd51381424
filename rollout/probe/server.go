package probe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// queryIDPrefix begins the ID of each of the plugin's queries, so that the query drain can exclude them.
const queryIDPrefix = kube.ComponentName + "-"

// clientInfo names the plugin in the line that a server logs for each connection, so that Log can omit it.
var clientInfo = clickhouse.ClientInfo{Products: []struct{ Name, Version string }{{kube.ComponentName, "1"}}}

// ClickHouse's error codes.
const (
	codeUnknownTable      = 60
	codeSyntaxError       = 62
	codeUnknownDatabase   = 81
	codeReadOnly          = 164
	codeUnknownUser       = 192
	codeWrongPassword     = 193
	codeRequiredPassword  = 194
	codeAddressDenied     = 195
	codeAlreadyRunning    = 216
	codeSettingConstraint = 452
	codeAccessDenied      = 497
	codeAuthFailed        = 516
)

// Credentials identifies a ClickHouse user.
type Credentials struct {
	User, Password string
	// Hint is appended to an authentication error. It must contain no secret.
	Hint string
}

func (c Credentials) formatHint() string {
	if c.Hint == "" {
		return ""
	}
	return "; " + c.Hint
}

// Server is a connection to one ClickHouse process, opened on first use. It
// is safe for concurrent use, and runs one statement at a time.
type Server struct {
	dial        Dialer
	address     Address
	credentials Credentials
	cache       *SchemaCache
	database    string // empty for the user's default database
	// queryID is the same for every statement. A server rejects an ID that is
	// still running, so canceled probes cannot accumulate on a stalled server.
	queryID   string
	listeners *listeners

	semaphore     chan struct{} // holds a token while the fields below are in use
	conn          driver.Conn   // nil while the session is idle
	attachment    *attachment   // of the latest driver; nil if there is no native session
	idleTimer     *time.Timer
	features      *features
	configuration configuration
}

// NewServer returns a Server without dialing. All servers may share one cache.
func NewServer(dial Dialer, address Address, credentials Credentials, cache *SchemaCache) *Server {
	return &Server{
		dial: dial, address: address, credentials: credentials, cache: cache,
		database: "system", // every user may select this database, unlike "default"
		queryID:  queryIDPrefix + rand.String(12), semaphore: make(chan struct{}, 1), listeners: new(listeners),
	}
}

// Close waits for the running statement, and closes the connection. The next statement dials again.
func (s *Server) Close() {
	s.semaphore <- struct{}{}
	s.closeConnection()
	<-s.semaphore
}

func (s *Server) closeConnection() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
	if s.attachment != nil {
		_ = s.attachment.session.close() // the driver may have closed it already
		s.attachment = nil
	}
}

// newDedicatedConnection returns a second connection, for a slow statement. It has a new
// queryID, because an earlier connection's query may briefly outlive that connection.
func (s *Server) newDedicatedConnection() *Server {
	dedicated := NewServer(s.dial, s.address, s.credentials, s.cache)
	dedicated.listeners = s.listeners
	return dedicated
}

// withConnection runs f with exclusive use of the connection, for at most timeout.
func (s *Server) withConnection(ctx context.Context, timeout time.Duration, f func(context.Context) error) error {
	select {
	case s.semaphore <- struct{}{}:
		defer func() { <-s.semaphore }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer s.scheduleDetach()
	s.closeIfListenersStarted()
	reused := s.attachment != nil || s.conn != nil
	err := s.attemptOnce(ctx, timeout, f)
	// A proxy may have dropped the connection while it was idle.
	if err != nil && reused && getErrorCode(err) == 0 && !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = s.attemptOnce(ctx, timeout, f)
	}
	return s.translateError(err)
}

func (s *Server) attemptOnce(ctx context.Context, timeout time.Duration, f func(context.Context) error) (err error) {
	defer func() {
		if err != nil {
			s.closeConnection()
		}
	}()
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			return err
		}
	}
	// The driver converts a deadline to max_execution_time, which a readonly=1 user
	// may not set. So driverCtx has no deadline, and is canceled when ctx ends.
	driverCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	defer context.AfterFunc(ctx, cancel)()
	driverCtx = clickhouse.Context(driverCtx, clickhouse.WithQueryID(s.queryID))
	if s.features == nil {
		s.features, err = s.detectFeatures(driverCtx)
	}
	if err == nil {
		err = f(s.features.applySettings(driverCtx))
	}
	if err != nil && ctx.Err() != nil && !errors.As(err, new(transportError)) {
		return ctx.Err()
	}
	return err
}

func (s *Server) connectNatively(ctx context.Context) error {
	current, err := s.getSession(ctx)
	if err != nil {
		return err
	}
	s.attachment = current.attach()
	s.conn, err = clickhouse.Open(s.newDriverOptions(s.attachment, s.address))
	if err == nil {
		_, err = s.conn.ServerVersion() // performs the handshake
	}
	s.attachment.isHandshaking = false
	return err
}

// getSession dials outside the driver, which distinguishes a slow API server from an unresponsive ClickHouse.
func (s *Server) getSession(ctx context.Context) (*session, error) {
	if s.attachment != nil {
		return s.attachment.session, nil
	}
	conn, err := s.dial.openConnection(ctx, s.address)
	return &session{conn: conn}, err
}

// translateError classifies a server exception, and adds the fix to an authentication error.
func (s *Server) translateError(err error) error {
	switch getErrorCode(err) {
	case 0:
		return err
	case codeUnknownUser, codeWrongPassword, codeRequiredPassword, codeAddressDenied, codeAuthFailed:
		return accessDeniedError{fmt.Errorf(
			"ClickHouse refuses user %q (code %d); see --sql-user, --sql-secret and CLICKHOUSE_PASSWORD%s",
			s.credentials.User, getErrorCode(err), s.credentials.formatHint())}
	case codeAccessDenied:
		return accessDeniedError{fmt.Errorf("%s", getFirstLine(err.Error()))}
	case codeAlreadyRunning:
		return errors.New("it is still running the previous probe query")
	}
	return serverError{err}
}

// serverError reports only an exception's first line, without its stack trace.
type serverError struct{ error }

func (e serverError) Error() string { return getFirstLine(e.error.Error()) }
func (e serverError) Unwrap() error { return e.error }

func getErrorCode(err error) int32 {
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return exception.Code
	}
	return 0
}

func getFirstLine(text string) string {
	const maxLength = 300
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if len(line) > maxLength {
		line = strings.ToValidUTF8(line[:maxLength], "") + "..."
	}
	return line
}

// queryRows runs query, scans each row into columns, and calls onRow after each.
func (s *Server) queryRows(ctx context.Context, query string, onRow func(), columns ...any) error {
	rows, err := s.conn.Query(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		onRow()
	}
	return rows.Err()
}

// queryRow runs a query that returns a single row. It reads to the end of the
// result, or the driver would drop the connection.
func (s *Server) queryRow(ctx context.Context, query string, columns ...any) error {
	return s.queryRows(ctx, query, func() {}, columns...)
}

// queryStrings runs a query that returns one String column.
func (s *Server) queryStrings(ctx context.Context, query string) ([]string, error) {
	var (
		values []string
		value  string
	)
	err := s.queryRows(ctx, query, func() { values = append(values, value) }, &value)
	return values, err
}

var stringEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func quoteString(value string) string { return "'" + stringEscapes.Replace(value) + "'" }

// quoteStringList returns the right operand of IN. values must not be empty.
func quoteStringList(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quoteString(value)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

var identifierEscapes = strings.NewReplacer(`\`, `\\`, "`", "\\`")

// quoteIdentifier escapes and quotes each of names, and joins them with dots.
func quoteIdentifier(names ...string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = "`" + identifierEscapes.Replace(name) + "`"
	}
	return strings.Join(quoted, ".")
}
