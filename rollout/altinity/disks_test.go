package altinity

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestDisksWithTableDataAreDataDirectories(t *testing.T) {
	const storageXML = `<clickhouse><tmp_policy>temporary</tmp_policy><storage_configuration><disks>` +
		`<a><path>/a/</path></a><b><type>local</type><path>/b/</path></b><scratch><path>/scratch/</path></scratch>` +
		`<backups><path>/backups/</path></backups><s3><type>s3</type><metadata_path>/s3/</metadata_path></s3>` +
		`<cached><type>cache</type><disk>s3</disk><path>/cache/</path></cached></disks><policies>` +
		`<tiered><volumes><hot><disk>a</disk><disk>b</disk></hot><cold><disk>cached</disk></cold></volumes></tiered>` +
		`<temporary><volumes><main><disk>scratch</disk></main></volumes></temporary>` +
		`</policies></storage_configuration></clickhouse>`
	for configuration, expected := range map[string][]string{
		`files: {config.d/storage.xml: '` + storageXML + `'}`: {"/var/lib/clickhouse", "/a", "/b", "/s3"},
		`settings: {storage_configuration/disks/a/path: /a, storage_configuration/policies/p/volumes/v/disk: [default, a]}`: {
			"/var/lib/clickhouse", "/a",
		},
	} {
		installation := newCHISpec(newCHI(`spec: {configuration: {` + configuration + `}}`)).BuildInstallation(nil)
		assert.Equal(t, "DataDirectories", installation.Shards[0].Hosts[0].DataDirectories, expected)
	}
}
