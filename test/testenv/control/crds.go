package control

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// crdTemplate is a CRD with no validation. Its arguments are the group, kind, singular name and short name.
const crdTemplate = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]ss.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[2]s, singular: %[3]s, plural: %[3]ss, shortNames: [%[4]s]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Hosts, type: integer, jsonPath: .status.hosts}
        - {name: Status, type: string, jsonPath: .status.status}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

func (p *Plane) installCRDs(ctx context.Context) error {
	definitions := p.Dynamic.Resource(schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	})
	var paths []string
	for _, d := range []struct{ group, kind, short string }{
		{"clickhouse.altinity.com", "ClickHouseInstallation", "chi"},
		{"clickhouse.altinity.com", "ClickHouseInstallationTemplate", "chit"},
		{"clickhouse-keeper.altinity.com", "ClickHouseKeeperInstallation", "chk"},
	} {
		singular := strings.ToLower(d.kind)
		var object unstructured.Unstructured
		if err := yaml.Unmarshal(fmt.Appendf(nil, crdTemplate, d.group, d.kind, singular, d.short), &object); err != nil {
			return err
		}
		if _, err := definitions.Create(ctx, &object, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("define %s: %w", d.kind, err)
		}
		paths = append(paths, "/apis/"+d.group+"/v1/"+singular+"s")
	}
	for _, path := range paths {
		if err := p.waitForPath(ctx, path); err != nil {
			return err
		}
	}
	return nil
}
