package altinity

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newShardsPatch gives the installation two shards of one replica, with these fields.
func newShardsPatch(first, second string) string {
	return `spec: {configuration: {clusters: [{name: c, layout: {shards: [` +
		`{replicas: [{` + first + `}]}, {replicas: [{` + second + `}]}]}}]}}`
}

func describeMembers(installation *safety.Installation) string {
	var members []string
	for _, h := range installation.Ensemble().Hosts {
		members = append(members, fmt.Sprint(h.Name, h.KeeperPorts))
	}
	return fmt.Sprint(members)
}

func TestEmbeddedKeeperIsFoundInSettingsAndFiles(t *testing.T) {
	xmlFile := func(section string) string {
		return `files: {conf.d/k.xml: '<clickhouse><keeper_server>` + section + `</keeper_server></clickhouse>'}`
	}
	const serverID = `settings: {keeper_server/server_id: 1}`
	for name, c := range map[string]struct{ shared, first, expected string }{
		"no Keeper": {"", "", "[]"},
		"settings": {
			"", `settings: {keeper_server/server_id: 1, keeper_server/tcp_port: 2181}`, "[chi-db-c-0-0{2181 0}]",
		},
		"XML file": {
			"", xmlFile(`<server_id>1</server_id><tcp_port_secure>9281</tcp_port_secure>`), "[chi-db-c-0-0{0 9281}]",
		},
		"YAML file": {
			"", `files: {conf.d/k.yaml: "keeper_server: {server_id: 1, tcp_port: 2181}"}`, "[chi-db-c-0-0{2181 0}]",
		},
		"shared section, one server_id": {xmlFile(`<tcp_port>2181</tcp_port>`), serverID, "[chi-db-c-0-0{2181 0}]"},
		"values from the environment": {
			xmlFile(`<server_id from_env="ID"/><tcp_port from_env="PORT"/>`), "", "[chi-db-c-0-0{9181 0} chi-db-c-1-0{9181 0}]",
		},
		"section from include_from": {
			"", `files: {conf.d/k.xml: '<clickhouse><keeper_server incl="keeper"/></clickhouse>'}`, "[chi-db-c-0-0{9181 0}]",
		},
		"server_id outside the resource": {
			`settings: {keeper_server/tcp_port: 2181}`, "", "[chi-db-c-0-0{2181 0} chi-db-c-1-0{2181 0}]",
		},
	} {
		resource := newCHI(`spec: {configuration: {`+c.shared+`}}`, newShardsPatch(c.first, ""))
		assert.Equal(t, name, describeMembers(newCHISpec(resource).BuildInstallation(nil)), c.expected)
	}
}

func TestEmbeddedMemberCountsUntilItsRemovalIsReconciled(t *testing.T) {
	const member = `settings: {keeper_server/server_id: 1, keeper_server/log_storage_path: /raft/}`
	current, completed := newCHI(newShardsPatch(member, "")), newCHI(newShardsPatch(member, member))
	installation := NewEffectiveSpec(safety.CHI, current, nil, completed).BuildInstallation(nil)
	assert.Equal(t, "members", describeMembers(installation), "[chi-db-c-0-0{9181 0} chi-db-c-1-0{9181 0}]")
	assert.Equal(t, "RecordedMembers", installation.RecordedMembers, []string{"chi-db-c-0-0", "chi-db-c-1-0"})
	assert.Equal(t, "DataDirectories", installation.Shards[0].Hosts[0].DataDirectories,
		[]string{"/var/lib/clickhouse", "/raft"})
}
