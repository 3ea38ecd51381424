package altinity

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// addOnSetting is the setting that the operator's stock configuration adds for recent servers. It overrides the spec.
const addOnSetting = "display_secrets_in_show_and_select"

var addOnSettingPattern = regexp.MustCompile(`(?m)^ {4}<` + addOnSetting + `>([^<]*)<`)

// configuration is what one spec puts into one ConfigMap.
type configuration struct {
	settings render.Settings
	files    map[string]configFile // by key of the ConfigMap
}

// configFile is an entry of files. Its zero value is an absent file.
type configFile struct{ specKey, content string }

// describe hides the content, which can hold credentials in any form.
func (f configFile) describe() string {
	if f.specKey == "" {
		return ""
	}
	return fmt.Sprintf("(%d bytes)", len(f.content))
}

func indexFiles(files render.Settings) map[string]configFile {
	indexed := make(map[string]configFile, len(files))
	for _, key := range slices.Sorted(maps.Keys(files)) {
		if values := files[key].Values; len(values) == 1 {
			indexed[path.Base(key)] = configFile{specKey: key, content: values[0]}
		}
	}
	return indexed
}

func (s *resolvedSpec) getCommonConfiguration() configuration {
	config := &s.Spec.Configuration
	values := s.resolveSharedSection("settings", config.Settings)
	delete(values, addOnSetting)
	return configuration{
		settings: values,
		files:    indexFiles(s.resolveSharedSection("files", config.Files.selectFiles(commonDirectory, noDirectory))),
	}
}

func (s *resolvedSpec) getHostConfiguration(position Position) configuration {
	host := s.byPosition[position]
	if host == nil {
		return configuration{}
	}
	expandMacros, files := host.pod.Address.ExpandMacros, host.ownFiles.selectFiles(hostDirectory, noDirectory)
	return configuration{
		settings: s.resolveSection("settings", host.ownSettings, expandMacros),
		files:    indexFiles(s.resolveSection("files", files, expandMacros)),
	}
}

// configMapComparison compares one live ConfigMap with what each spec puts into it.
type configMapComparison struct {
	name string
	// host is "" for the common ConfigMap. hosts are those that mount it.
	host    string
	hosts   []string
	live    map[string]string
	desired configuration
	history []configuration // parallel to changeBuilder.history
}

// addedFile is a new file that needs no restart.
type addedFile struct {
	configMap       *configMapComparison
	name            string
	differenceIndex int
}

func (b *changeBuilder) renderConfiguration() {
	b.compareConfigMap(b.desired.getAddress().CommonConfigMapName(), "", (*resolvedSpec).getCommonConfiguration)
	for _, host := range b.hosts {
		getConfiguration := func(s *resolvedSpec) configuration { return s.getHostConfiguration(host.Position) }
		b.compareConfigMap(host.pod.Address.HostConfigMapName(), host.statefulSet.Name, getConfiguration)
		b.compareZooKeeper(host)
	}
	if b.desired.ref.Kind == safety.CHI {
		b.compareUsersConfiguration()
	}
	// A restarted server may need a new file, such as a certificate that a new setting names.
	if slices.ContainsFunc(b.differences, func(d Difference) bool { return d.Effect.RestartsHost() }) {
		for _, file := range b.addedFiles {
			b.editKey(file.configMap, file.name, new(file.configMap.desired.files[file.name].content), false)
			b.differences[file.differenceIndex].Effect = EffectImmediateReload
		}
	}
}

func (b *changeBuilder) newComparison(name, host string) *configMapComparison {
	c := &configMapComparison{name: name, host: host, hosts: b.hostNames}
	if host != "" {
		c.hosts = []string{host}
	}
	if live := b.configMaps[name]; live != nil {
		c.live = live.Data
	}
	return c
}

func (b *changeBuilder) compareConfigMap(name, host string, getConfiguration func(*resolvedSpec) configuration) {
	c := b.newComparison(name, host)
	c.desired = getConfiguration(b.desired)
	fileNames := sets.KeySet(c.desired.files)
	for _, s := range b.history {
		previous := getConfiguration(s)
		c.history = append(c.history, previous)
		fileNames.Insert(slices.Collect(maps.Keys(previous.files))...)
	}
	b.compareSettingsFile(c)
	for _, fileName := range sets.List(fileNames) {
		b.compareFile(c, fileName)
	}
}

// editKey sets one key of the ConfigMap of c, or removes it if content is nil.
func (b *changeBuilder) editKey(c *configMapComparison, key string, content *string, requiresRestart bool) {
	if b.configMaps[c.name] == nil {
		b.refuse("a ConfigMap of the operator is missing or unreadable",
			"get permission to list ConfigMaps, or let the operator reconcile the previous spec", c.hosts...)
		return
	}
	if b.edits[c.name] == nil {
		b.edits[c.name] = &ConfigMapEdit{Name: c.name, Host: c.host, Data: make(map[string]*string)}
	}
	edit := b.edits[c.name]
	edit.Data[key], edit.RequiresRestart = content, edit.RequiresRestart || requiresRestart
}

// replaceKey is editKey for a change that needs a restart. It refuses to overwrite content that is unexplained.
func (b *changeBuilder) replaceKey(c *configMapComparison, key string, content *string, isExplained bool) {
	if !isExplained && b.configMaps[c.name] != nil {
		scope := "ConfigMap " + c.name
		if c.host != "" {
			scope = "the host's ConfigMap"
		}
		b.refuse("no known spec explains "+key+" in "+scope, fixUnexplainedFile, c.hosts...)
		return
	}
	b.editKey(c, key, content, true)
}

// compareFile compares the file with that key in the ConfigMap. If only the desired spec explains it, the operator has
// published it, and it is unknown which hosts have restarted since. It then differs from the newest spec of history.
func (b *changeBuilder) compareFile(c *configMapComparison, name string) {
	content, exists := c.live[name]
	isLive := func(f configFile) bool { return exists == (f.specKey != "") && content == f.content }
	source := slices.IndexFunc(c.history, func(previous configuration) bool { return isLive(previous.files[name]) })
	from, to := c.history[max(0, source)].files[name], c.desired.files[name]
	if from.content == to.content && (from.specKey == "") == (to.specKey == "") {
		return
	}
	difference := Difference{
		Subject: SubjectFile, Path: to.specKey, From: from.describe(), To: to.describe(),
		Effect: EffectDeferredReload, Hosts: c.hosts,
	}
	newContent := &to.content
	if to.specKey == "" {
		difference.Path, newContent = from.specKey, nil
	}
	switch {
	case render.RequiresRestart("files", difference.Path):
		difference.Effect = EffectConfigurationRestart
		if !isLive(to) {
			b.replaceKey(c, name, newContent, source >= 0)
		}
	case !exists && newContent != nil:
		b.addedFiles = append(b.addedFiles, addedFile{c, name, len(b.differences)})
	}
	b.differences = append(b.differences, difference)
}

// getFileFormat returns how the running operator writes settings. It escapes values from version 0.27.2 on.
func (b *changeBuilder) getFileFormat(section string) render.FileFormat {
	escapes, isKnown := b.desired.isOperatorAtLeast("0.27.2")
	return render.FileFormat{Section: section, IsRaw: isKnown && !escapes}
}

// generateSettingsFile returns the file for values, with the live value of addOnSetting.
func (c *configMapComparison) generateSettingsFile(values render.Settings, format render.FileFormat) string {
	match := addOnSettingPattern.FindStringSubmatch(c.live[render.SettingsFileName])
	if match != nil && c.host == "" {
		values = mergeMaps(render.Settings{addOnSetting: {Values: match[1:]}}, values)
	}
	return values.GenerateFile(format)
}

// restoreSecrets marks the settings that come from a Secret, which the last completed spec records as empty.
func (c *configMapComparison) restoreSecrets(recorded render.Settings) {
	for key, setting := range recorded {
		if !slices.Equal(setting.Values, []string{""}) {
			continue
		}
		if render.ReadsFromSecret(c.live[render.SettingsFileName], key) {
			recorded[key] = render.Setting{IsSecret: true}
		} else if c.host != "" && c.desired.settings[key].IsSecret {
			c.desired.settings[key] = setting // the operator loses the reference when a host inherits the setting
		}
	}
}

// findSettingsSource returns the index in history of the settings that generate the live file, or -1. It also returns
// the format in which they do, since status.chop-version may be outdated.
func (c *configMapComparison) findSettingsSource(expected render.FileFormat) (int, render.FileFormat) {
	for i, previous := range c.history {
		for _, format := range []render.FileFormat{expected, {IsRaw: !expected.IsRaw}} {
			if render.IsSameGeneratedFile(c.generateSettingsFile(previous.settings, format), c.live[render.SettingsFileName]) {
				return i, format
			}
		}
	}
	return -1, expected
}

// compareSettingsFile is compareFile for the file that the operator generates from settings.
func (b *changeBuilder) compareSettingsFile(c *configMapComparison) {
	c.restoreSecrets(c.history[len(c.history)-1].settings)
	isChanged := func(previous configuration) bool {
		return len(previous.settings.ListChangedKeys(c.desired.settings)) > 0
	}
	if !slices.ContainsFunc(c.history, isChanged) {
		return
	}
	source, format := c.findSettingsSource(b.getFileFormat(""))
	from, to := c.history[max(0, source)].settings, c.desired.settings
	keys := from.ListChangedKeys(to)
	requiresRestart := func(key string) bool { return render.RequiresRestart("settings", key) }
	reloadEffect := EffectDeferredReload
	content := c.generateSettingsFile(to, format)
	isPublished := render.IsSameGeneratedFile(content, c.live[render.SettingsFileName])
	if slices.ContainsFunc(keys, requiresRestart) && !isPublished {
		reloadEffect = EffectImmediateReload
		b.replaceKey(c, render.SettingsFileName, toOptionalContent(content), source >= 0)
	}
	for _, key := range keys {
		effect := reloadEffect
		if requiresRestart(key) {
			effect = EffectConfigurationRestart
		}
		b.differences = append(b.differences, Difference{
			Subject: SubjectSetting, Path: key, From: from[key].Describe(key), To: to[key].Describe(key),
			Effect: effect, Hosts: c.hosts,
		})
	}
}

// toOptionalContent returns nil for an empty generated file, which the operator omits.
func toOptionalContent(content string) *string {
	if content == "" {
		return nil
	}
	return &content
}

func (b *changeBuilder) compareZooKeeper(host liveHost) {
	from, to := b.completed.byPosition[host.Position].zookeeper, host.zookeeper
	if !from.hasAddress() || !to.hasAddress() {
		return // checkHost refuses the change, if there is one
	}
	difference := Difference{
		Subject: SubjectSpec, Path: "configuration.zookeeper", From: from.describeAddress(), To: to.describeAddress(),
		Effect: EffectDeferredReload, Hosts: []string{host.statefulSet.Name},
	}
	if difference.From == difference.To {
		if to.hasSameOptions(from) {
			return
		}
		difference.From, difference.To = render.Masked, render.Masked // identity is a credential
	}
	b.differences = append(b.differences, difference)
}

// describeAddress prefers the reference to a CHK, which the operator records together with its nodes.
func (z zookeeper) describeAddress() string {
	if z.Keeper.Name != "" {
		return "chk/" + z.Keeper.Name
	}
	hosts := make([]string, len(z.Nodes))
	for i, node := range z.Nodes {
		hosts[i] = node.Host
	}
	return strings.Join(hosts, ", ")
}
