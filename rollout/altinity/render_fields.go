package altinity

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
)

// fieldClass says how a change of a field of the spec is handled.
type fieldClass int

const (
	unknownField   fieldClass = iota // refused
	containerField                   // holds other fields
	renderedField                    // rendered or refused through the typed spec
	reloadedField                    // in a generated file that servers reload
	operatorField                    // affects no pod and no server
)

// fieldClasses classifies every field of the CRDs of operator 0.27, by name. A name means the same at each level.
var fieldClasses = func() map[string]fieldClass {
	classes := make(map[string]fieldClass)
	for class, names := range map[fieldClass]string{
		containerField: `defaults configuration clusters layout shards replicas templates storageManagement
			podTemplates hostTemplates volumeClaimTemplates`,
		renderedField: `name metadata spec useTemplates stop troubleshoot namespaceDomainPattern replicasUseFQDN
			zookeeper users profiles quotas settings files secret secure insecure shardsCount replicasCount
			tcpPort tlsPort httpPort httpsPort interserverHTTPPort zkPort zkPortSecure raftPort
			podTemplate hostTemplate dataVolumeClaimTemplate logVolumeClaimTemplate volumeClaimTemplate
			generateName zone podDistribution portDistribution provisioner distribution definitionType type`,
		reloadedField: `weight internalReplication distributedDDL`,
		operatorField: `taskID suspend restart templating reconcile reconciling security schemaPolicy reclaimPolicy
			pdbManaged pdbMaxUnavailable serviceTemplate serviceTemplates
			clusterServiceTemplate shardServiceTemplate replicaServiceTemplate`,
	} {
		for name := range strings.FieldsSeq(names) {
			classes[name] = class
		}
	}
	return classes
}()

func (s *spec) decodeFields() (fields map[string]any) {
	_ = json.Unmarshal([]byte(s.encoded), &fields) // it has been decoded before, or is empty
	return fields
}

// compareOtherFields compares the fields that are not rendered with the last completed spec. That spec has the
// operator's defaults, so only a field that es sets can be seen to differ.
func (b *changeBuilder) compareOtherFields(es *EffectiveSpec) {
	recorded := es.completed.Spec.decodeFields()
	if recorded == nil {
		return
	}
	_, recorded["taskID"] = parseSuppression(es.completed.Spec.TaskID)
	if recorded["reconciling"] == nil {
		recorded["reconciling"] = recorded["reconcile"]
	}
	declared := es.Resource.Spec.decodeFields()
	if es.Resource.isSuspendedByPlugin() {
		delete(declared, "suspend")
	}
	walkChangedFields("", containerField, declared, recorded, b.addFieldChange)
	for _, template := range es.templates {
		// The resource can override a template's fields, so only the unknown ones are compared.
		walkChangedFields("", containerField, template.Spec.decodeFields(), recorded, func(c fieldChange) {
			if c.class == unknownField {
				b.addFieldChange(c)
			}
		})
	}
}

type fieldChange struct {
	path     string
	class    fieldClass
	from, to any
}

func (b *changeBuilder) addFieldChange(c fieldChange) {
	if c.class == unknownField {
		b.refuse("spec."+c.path+" changed, and this version of the plugin does not know its effect", fixByOperator)
		return
	}
	difference := Difference{
		Subject: SubjectSpec, Path: c.path, From: describeField(c.path, c.from), To: describeField(c.path, c.to),
		Effect: EffectLeftToOperator,
	}
	if c.class == reloadedField {
		difference.Effect, difference.Hosts = EffectDeferredReload, b.hostNames
	}
	b.differences = append(b.differences, difference)
}

func describeField(path string, value any) string {
	switch value.(type) {
	case nil:
		return ""
	case map[string]any, []any:
		return "(set)"
	}
	if strings.Contains(path, ".hooks.") {
		return render.Masked // SQL or a command
	}
	return render.MaskValue(path, fmt.Sprint(value))
}

// walkChangedFields calls visit for each value in declared that is not rendered and that recorded lacks.
func walkChangedFields(path string, class fieldClass, declared, recorded any, visit func(fieldChange)) {
	if class == renderedField {
		return
	}
	switch declared := declared.(type) {
	case map[string]any:
		recordedFields, _ := recorded.(map[string]any)
		for name, value := range declared {
			childClass := class
			if class == containerField {
				childClass = fieldClasses[name]
			}
			walkChangedFields(strings.TrimPrefix(path+"."+name, "."), childClass, value, recordedFields[name], visit)
		}
	case []any:
		recordedElements, _ := recorded.([]any)
		for i, element := range declared {
			key, recordedElement := strconv.Itoa(i), elementOrZero(recordedElements, i)
			// The elements of shards and replicas are identified by index, and the operator may rename them.
			if name := getElementName(element); name != "" && !strings.Contains(path, ".layout.") {
				j := slices.IndexFunc(recordedElements, func(other any) bool { return getElementName(other) == name })
				key, recordedElement = name, nil
				if j >= 0 {
					recordedElement = recordedElements[j]
				}
			}
			if recordedElement == nil && class != containerField {
				visit(fieldChange{path: path + "[" + key + "]", class: class, to: element})
			} else {
				walkChangedFields(path+"["+key+"]", class, element, recordedElement, visit)
			}
		}
	default:
		if class != containerField && normalizeScalar(declared) != normalizeScalar(recorded) && declared != nil {
			visit(fieldChange{path: path, class: class, from: recorded, to: declared})
		}
	}
}

func getElementName(element any) string {
	fields, _ := element.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

// normalizeScalar maps the spellings of a value that the operator treats as equal to one text.
func normalizeScalar(value any) string {
	text := strings.ToLower(fmt.Sprint(value))
	switch text {
	case "<nil>", "", "0", "false", "no", "off", "disable", "disabled":
		return ""
	case "true", "yes", "on", "enable", "enabled":
		return "1"
	}
	return text
}
