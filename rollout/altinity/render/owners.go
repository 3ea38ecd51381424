package render

import (
	"bytes"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FieldSet is a node of managedFields. Each key begins with "f:" for a field, or with "k:" for a list element.
type FieldSet map[string]FieldSet

// isOperatorEntry reports whether an entry of a StatefulSet's managedFields is the operator's. Its manager name
// depends on its binary, but it created the selector, or has since written its hash label.
func isOperatorEntry(entry metav1.ManagedFieldsEntry) bool {
	raw := entry.FieldsV1.GetRawBytes()
	return bytes.Contains(raw, []byte(`"f:selector"`)) || bytes.Contains(raw, []byte(`.altinity.com/object-version"`))
}

// DecodeTemplateFields returns the fields of the pod template that an entry of a StatefulSet's managedFields owns.
func DecodeTemplateFields(entry metav1.ManagedFieldsEntry) FieldSet {
	var fields FieldSet
	if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return nil
	}
	return fields["f:spec"]["f:template"]
}

// contains reports whether the set has path, a field within it, or an atomic value that path is part of.
func (fields FieldSet) contains(path fieldPath) bool {
	for _, s := range path {
		child, exists := fields[s.managedKey]
		if !exists {
			return false
		}
		// These two are not atomic: the API server stores them as empty objects.
		if len(child) == 0 && s.name != "resources" && s.name != "securityContext" {
			return true
		}
		fields = child
	}
	return true
}

// fieldOwners answers who wrote a field of a StatefulSet's pod template.
type fieldOwners struct {
	// firstParty holds the entries of the operator and the plugin. They are large, and decoded only on demand.
	firstParty       []metav1.ManagedFieldsEntry
	firstPartyFields []FieldSet
	thirdParties     []thirdParty
}

type thirdParty struct {
	manager string
	fields  FieldSet
}

// newFieldOwners reads entries. Without one of the operator, it attributes every field to the operator.
func newFieldOwners(entries []metav1.ManagedFieldsEntry, pluginManagers []string) *fieldOwners {
	owners, hasOperator := new(fieldOwners), false
	for _, entry := range entries {
		switch {
		case entry.FieldsV1 == nil || entry.Subresource != "":
			continue
		case slices.Contains(pluginManagers, entry.Manager):
			owners.firstParty = append(owners.firstParty, entry)
		case isOperatorEntry(entry):
			owners.firstParty, hasOperator = append(owners.firstParty, entry), true
		default:
			owners.thirdParties = append(owners.thirdParties, thirdParty{entry.Manager, DecodeTemplateFields(entry)})
		}
	}
	if !hasOperator {
		owners.firstParty = nil
	}
	return owners
}

// findThirdParty returns the manager other than the operator and the plugin that owns path, or "".
func (o *fieldOwners) findThirdParty(path fieldPath) string {
	i := slices.IndexFunc(o.thirdParties, func(p thirdParty) bool { return p.fields.contains(path) })
	if i < 0 {
		return ""
	}
	return o.thirdParties[i].manager
}

// isFromAdmission reports whether the field at path, which must exist, has no owner. The API server updates
// managedFields before admission, so a mutating webhook has added that field.
func (o *fieldOwners) isFromAdmission(path fieldPath) bool {
	if len(o.firstParty) == 0 || o.findThirdParty(path) != "" {
		return false
	}
	for _, entry := range o.firstParty[len(o.firstPartyFields):] {
		o.firstPartyFields = append(o.firstPartyFields, DecodeTemplateFields(entry))
	}
	return !slices.ContainsFunc(o.firstPartyFields, func(fields FieldSet) bool { return fields.contains(path) })
}
