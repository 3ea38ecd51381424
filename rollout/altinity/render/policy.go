package render

import (
	"regexp"
	"strings"
)

// The stock configurationRestartPolicy of the operator. A change needs a restart if its path matches restartPattern
// and not reloadPattern.
var (
	restartPattern = compileGlobs(
		"settings/*", "files/*.xml", "profiles/default/background_*_pool_size", "profiles/default/max_*_for_server")
	reloadPattern = compileGlobs(
		"settings/access_control_path", "settings/dictionaries_config", "settings/display_secrets_in_show_and_select",
		"settings/logger/*", "settings/macros/*", "settings/max_*_to_drop", "settings/max_concurrent_queries",
		"settings/max_server_memory_*", "settings/models_config", "settings/remote_servers/*",
		"settings/user_defined_executable_functions_config", "settings/user_directories/*",
		"files/config.d/*dict*.xml", "files/config.d/*no_restart*")
)

// compileGlobs returns a pattern that matches any of globs, in which * also matches a slash.
func compileGlobs(globs ...string) *regexp.Regexp {
	for i, glob := range globs {
		globs[i] = strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*")
	}
	return regexp.MustCompile("^(" + strings.Join(globs, "|") + ")$")
}

// RequiresRestart reports whether the operator's stock policy restarts a host for a change of key in section, which is
// "settings", "files" or "profiles".
func RequiresRestart(section, key string) bool {
	path := section + "/" + key
	return restartPattern.MatchString(path) && !reloadPattern.MatchString(path)
}
