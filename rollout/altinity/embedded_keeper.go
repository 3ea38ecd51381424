package altinity

import (
	"cmp"
	"encoding/xml"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// defaultKeeperPort is probed if the resource does not show a port. If it is wrong, the quorum is unknown.
const defaultKeeperPort = 9181

// embeddedKeeper is the keeper_server section of a ClickHouse server's configuration.
type embeddedKeeper struct {
	ports           safety.Ports
	dataDirectories []string // only those that a setting moves out of the server's own directory
}

var (
	keeperPortSettings      = []string{"tcp_port", "tcp_port_secure"}
	keeperDirectorySettings = []string{"storage_path", "log_storage_path", "snapshot_storage_path"}
	keeperSettingNames      = slices.Concat([]string{"server_id"}, keeperPortSettings, keeperDirectorySettings)
)

// findEmbeddedKeepers returns those of hosts that also run Keeper. A server starts Keeper only if it has a server_id,
// so a shared section does not make every host a member. If no host shows a server_id, it comes from elsewhere, and
// every host with a Keeper port counts. names holds the host name at each position.
func (es *EffectiveSpec) findEmbeddedKeepers(hosts []hostSpec, names map[Position]string) map[Position]embeddedKeeper {
	withServerID, withPort := make(map[Position]embeddedKeeper), make(map[Position]embeddedKeeper)
	for _, host := range hosts {
		found := host.readKeeperSettings()
		maps.Copy(found, es.MountedKeeperSettings[names[host.Position]])
		if found.hasSetting("server_id") {
			withServerID[host.Position] = found.newEmbeddedKeeper()
		} else if slices.ContainsFunc(keeperPortSettings, found.hasSetting) {
			withPort[host.Position] = found.newEmbeddedKeeper()
		}
	}
	if len(withServerID) > 0 {
		return withServerID
	}
	return withPort
}

func (s KeeperSettings) hasSetting(name string) bool {
	_, exists := s[name]
	return exists
}

func (s KeeperSettings) newEmbeddedKeeper() embeddedKeeper {
	readPort := func(name string) int32 {
		port, err := strconv.ParseUint(s[name], 10, 16)
		if err != nil {
			return 0
		}
		return int32(port)
	}
	keeper := embeddedKeeper{ports: safety.Ports{Plain: readPort("tcp_port"), Secure: readPort("tcp_port_secure")}}
	keeper.ports = cmp.Or(keeper.ports, safety.Ports{Plain: defaultKeeperPort})
	for _, name := range keeperDirectorySettings {
		if path.IsAbs(s[name]) {
			keeper.dataDirectories = append(keeper.dataDirectories, path.Clean(s[name]))
		}
	}
	return keeper
}

// readKeeperSettings reads the settings and then the files, where the last one wins.
// A value is empty if it comes from a Secret or from the environment.
func (f inheritedFields) readKeeperSettings() KeeperSettings {
	found := make(KeeperSettings)
	for _, name := range keeperSettingNames {
		if value, exists := f.Settings["keeper_server/"+name]; exists {
			found[name] = value.text
		}
	}
	for _, fileName := range slices.Sorted(maps.Keys(f.Files)) {
		maps.Copy(found, parseKeeperSection(f.Files[fileName].text))
	}
	return found
}

// parseKeeperSection returns the settings in the keeper_server section of an XML or YAML file.
func parseKeeperSection(text string) KeeperSettings {
	if !strings.Contains(text, "keeper_server") {
		return nil
	}
	if strings.HasPrefix(strings.TrimLeft(text, "\ufeff \t\r\n"), "<") {
		return parseXMLKeeperSection(text)
	}
	type section struct {
		Keeper map[string]any `json:"keeper_server"`
	}
	var document struct {
		section
		Root section `json:"clickhouse"` // the root element is optional in YAML
	}
	if yaml.Unmarshal([]byte(text), &document) != nil {
		return nil
	}
	found := make(KeeperSettings)
	for _, values := range []map[string]any{document.Keeper, document.Root.Keeper} {
		for _, name := range keeperSettingNames {
			if value, exists := values[name]; exists {
				found[name] = formatSetting(value)
			}
		}
	}
	return found
}

func parseXMLKeeperSection(text string) KeeperSettings {
	var root xmlElement
	if xml.Unmarshal([]byte(text), &root) != nil {
		return nil
	}
	found := make(KeeperSettings)
	for _, name := range keeperSettingNames {
		if element := root.findElement("keeper_server/" + name); element != nil {
			found[name] = strings.TrimSpace(element.Text)
		}
	}
	if substitutedSectionPattern.MatchString(text) && root.findElement("keeper_server") != nil && len(found) == 0 {
		found["tcp_port"] = "" // the section comes from another file, the environment or ZooKeeper
	}
	return found
}

var substitutedSectionPattern = regexp.MustCompile(`<keeper_server\s[^>]*\b(incl|from_env|from_zk)\s*=`)

// addEmbeddedEnsemble marks the members among the hosts of a CHI. A host that only the last completed reconcile made a
// member may still vote, so it counts too. names holds the host name at each position.
func (es *EffectiveSpec) addEmbeddedEnsemble(installation *safety.Installation, names map[Position]string) {
	declared, recorded := es.findEmbeddedKeepers(es.hosts, names), es.findEmbeddedKeepers(es.recordedHosts, names)
	if len(declared)+len(recorded) == 0 {
		return
	}
	for _, s := range installation.Shards {
		for _, h := range s.Hosts {
			position := Position{s.Cluster, s.Name, h.Replica}
			keeper, isMember := declared[position]
			if !isMember {
				keeper, isMember = recorded[position]
			}
			h.IsMember, h.KeeperPorts = isMember, keeper.ports
			h.DataDirectories = append(h.DataDirectories, keeper.dataDirectories...)
		}
	}
	for _, host := range es.recordedHosts {
		if _, isMember := recorded[host.Position]; isMember {
			name := cmp.Or(names[host.Position], es.getDefaultName(host))
			installation.RecordedMembers = append(installation.RecordedMembers, name)
		}
	}
}
