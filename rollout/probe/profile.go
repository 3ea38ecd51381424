package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"
)

// resultSetting is a setting with which a profile can change the result of a probe, or make it fail.
type resultSetting struct {
	name         string
	neutralValue any
	minVersion   proto.Version // an older server would reject the name
	// isRequired is false if a probe normally works with any value, so that a user who may not change it can probe.
	isRequired bool
}

var (
	version21LTS = proto.Version{Major: 21, Minor: 3}
	version23LTS = proto.Version{Major: 23, Minor: 8}

	resultSettings = []resultSetting{
		{"use_query_cache", 0, version23LTS, true},
		{"dialect", "clickhouse", version23LTS, true},
		{"additional_result_filter", "", version23LTS, true},
		{"limit", 0, version21LTS, true},
		{"offset", 0, version21LTS, true},
		{"aggregate_functions_null_for_empty", 0, version21LTS, false},
		{"result_overflow_mode", "throw", version21LTS, false},
		{"read_overflow_mode", "throw", version21LTS, false},
		{"group_by_overflow_mode", "throw", version21LTS, false},
		{"sort_overflow_mode", "throw", version21LTS, false},
		{"set_overflow_mode", "throw", version21LTS, false},
		{"timeout_overflow_mode", "throw", version21LTS, false},
	}
)

// negotiateSettings returns the settings that every statement carries, so that no result depends on the user's
// profile. A server accepts a setting's current value from any user, even with readonly = 1.
func (s *Server) negotiateSettings(ctx context.Context, version proto.Version) (clickhouse.Settings, error) {
	settings := make(clickhouse.Settings)
	for _, setting := range resultSettings {
		if proto.CheckMinVersion(setting.minVersion, version) {
			settings[setting.name] = setting.neutralValue
		}
	}
	for len(settings) > 0 {
		err := s.queryRow(clickhouse.Context(ctx, clickhouse.WithSettings(settings)), "SELECT 1", new(uint8))
		rejected, isRejected := findRejectedSetting(err)
		if _, wasSent := settings[rejected.name]; !isRejected || !wasSent {
			return settings, err
		}
		if rejected.isRequired {
			return nil, accessDeniedError{fmt.Errorf(
				"the profile of SQL user %q sets %s, which changes the results of probes, and the user may not reset it; "+
					"remove it from that profile, or pass another --sql-user", s.credentials.User, rejected.name)}
		}
		delete(settings, rejected.name)
	}
	return nil, nil
}

// findRejectedSetting returns the setting that err names, if err says that the user may not change it.
func findRejectedSetting(err error) (resultSetting, bool) {
	if code := getErrorCode(err); code != codeReadOnly && code != codeSettingConstraint {
		return resultSetting{}, false
	}
	words := strings.FieldsFunc(getFirstLine(err.Error()), func(r rune) bool { return r == ' ' || r == '\'' })
	index := slices.IndexFunc(resultSettings, func(s resultSetting) bool { return slices.Contains(words, s.name) })
	if index < 0 {
		return resultSetting{}, false
	}
	return resultSettings[index], true
}
