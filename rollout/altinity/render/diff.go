package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// fieldPath locates a value in the JSON form of a pod template.
type fieldPath []segment

// segment is a field of an object, or an element of a list that has keys.
type segment struct {
	name      string
	isElement bool
	// managedKey is the segment's key in managedFields.
	managedKey string
}

// listKeys holds the fields that identify an element in managedFields, by the name of the list. The first one is also
// the element's name. Any other list is compared as a whole.
var listKeys = map[string][]string{
	"containers": {"name"}, "initContainers": {"name"}, "env": {"name"}, "volumes": {"name"},
	"imagePullSecrets": {"name"}, "volumeMounts": {"mountPath"}, "hostAliases": {"ip"},
	"ports": {"containerPort", "protocol"},
}

// stringMaps are compared key by key, even where one side has no such map.
var stringMaps = []string{"labels", "annotations", "nodeSelector", "requests", "limits"}

func newFieldPath(fields ...string) (path fieldPath) {
	for _, name := range fields {
		path = path.withField(name)
	}
	return path
}

func newContainerPath(name string) fieldPath {
	return newFieldPath("spec", "containers").withNamedElement(name)
}

func (p fieldPath) with(s segment) fieldPath { return append(slices.Clip(p), s) }

func (p fieldPath) withField(name string) fieldPath {
	return p.with(segment{name: name, managedKey: "f:" + name})
}

func (p fieldPath) withNamedElement(name string) fieldPath {
	return p.with(segment{name: name, isElement: true, managedKey: fmt.Sprintf(`k:{"name":%q}`, name)})
}

// getName returns the name of the segment at index i, or "". A negative i counts from the end.
func (p fieldPath) getName(i int) string {
	if i < 0 {
		i += len(p)
	}
	if i < 0 || i >= len(p) {
		return ""
	}
	return p[i].name
}

// getContainerField returns the field of a container or an init container that p is in, or "".
func (p fieldPath) getContainerField() string {
	if p.getName(1) != "containers" && p.getName(1) != "initContainers" {
		return ""
	}
	return p.getName(3)
}

// String formats p as in "containers[clickhouse].env[TZ].value", without the leading "spec".
func (p fieldPath) String() string {
	var text strings.Builder
	for _, s := range p {
		if s.isElement {
			text.WriteString("[" + s.name + "]")
		} else {
			text.WriteString("." + s.name)
		}
	}
	return strings.TrimPrefix(strings.TrimPrefix(text.String(), "."), "spec.")
}

// delta is one difference between two JSON values. A nil value is absent.
type delta struct {
	path     fieldPath
	from, to any
	// isReordered means that from and to list the names of the same elements.
	isReordered bool
	// isFirst means that to is the first element of its list.
	isFirst bool
}

func decodeTree(data []byte) (tree any) {
	_ = json.Unmarshal(data, &tree) // data is the output of json.Marshal
	return tree
}

// diffTemplates returns the deltas between two results of encodeWithDefaults.
func diffTemplates(from, to []byte) []delta {
	if slices.Equal(from, to) {
		return nil
	}
	return diffValues(nil, decodeTree(from), decodeTree(to))
}

func diffValues(path fieldPath, from, to any) []delta {
	if reflect.DeepEqual(from, to) {
		return nil
	}
	fromObject, isFromObject := from.(map[string]any)
	toObject, isToObject := to.(map[string]any)
	fromList, isFromList := from.([]any)
	toList, isToList := to.([]any)
	name := path.getName(-1)
	switch {
	case isFromObject && isToObject, (isFromObject || isToObject) && slices.Contains(stringMaps, name):
		return diffObjects(path, fromObject, toObject)
	case (isFromList || isToList) && listKeys[name] != nil:
		return diffLists(path, fromList, toList)
	}
	return []delta{{path: path, from: from, to: to}}
}

func diffObjects(path fieldPath, from, to map[string]any) (deltas []delta) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !reflect.DeepEqual(from[name], to[name]) {
			deltas = append(deltas, diffValues(path.withField(name), from[name], to[name])...)
		}
	}
	return deltas
}

func diffLists(path fieldPath, from, to []any) (deltas []delta) {
	fromSegments, toSegments := listSegments(path.getName(-1), from), listSegments(path.getName(-1), to)
	var fromOrder, toOrder []string
	for i, s := range fromSegments {
		j := slices.Index(toSegments, s)
		if j < 0 {
			deltas = append(deltas, delta{path: path.with(s), from: from[i]})
			continue
		}
		fromOrder = append(fromOrder, s.name)
		deltas = append(deltas, diffValues(path.with(s), from[i], to[j])...)
	}
	for j, s := range toSegments {
		if slices.Contains(fromSegments, s) {
			toOrder = append(toOrder, s.name)
		} else {
			deltas = append(deltas, delta{path: path.with(s), to: to[j], isFirst: j == 0})
		}
	}
	if !slices.Equal(fromOrder, toOrder) {
		deltas = append(deltas, delta{path: path, from: fromOrder, to: toOrder, isReordered: true})
	}
	return deltas
}

// listSegments returns the segment of each element. Repeated keys, which env allows, get a number.
func listSegments(listName string, elements []any) []segment {
	segments := make([]segment, len(elements))
	counts := make(map[string]int)
	for i, element := range elements {
		object, _ := element.(map[string]any)
		key := make(map[string]any)
		for _, field := range listKeys[listName] {
			key[field] = object[field]
		}
		encodedKey, _ := json.Marshal(key) // cannot fail for decoded JSON
		s := segment{name: fmt.Sprint(key[listKeys[listName][0]]), isElement: true, managedKey: "k:" + string(encodedKey)}
		counts[s.managedKey]++
		if counts[s.managedKey] > 1 {
			s.name += fmt.Sprintf(" #%d", counts[s.managedKey])
		}
		segments[i] = s
	}
	return segments
}

// applyDeltas returns the template encoded in data, with the path of each delta set to its to value.
func applyDeltas(data []byte, deltas []delta) *corev1.PodTemplateSpec {
	tree := decodeTree(data)
	for _, d := range deltas {
		if !d.isReordered {
			tree = d.applyAt(0, tree)
		}
	}
	template := new(corev1.PodTemplateSpec)
	// Every value comes from the same field of another pod template, so neither call can fail.
	data, _ = json.Marshal(tree)
	_ = json.Unmarshal(data, template)
	return template
}

// applyAt returns the new value of node, which is at d.path[:depth]. A delta within a missing element has no effect.
func (d delta) applyAt(depth int, node any) any {
	if depth == len(d.path) {
		return d.to
	}
	s := d.path[depth]
	if !s.isElement {
		object, isObject := node.(map[string]any)
		if !isObject {
			object = make(map[string]any)
		}
		object[s.name] = d.applyAt(depth+1, object[s.name])
		if object[s.name] == nil {
			delete(object, s.name)
		}
		return object
	}
	list, _ := node.([]any)
	i := slices.Index(listSegments(d.path.getName(depth-1), list), s)
	isLast := depth == len(d.path)-1
	switch {
	case i >= 0 && isLast && d.to == nil:
		return slices.Delete(list, i, i+1)
	case i >= 0:
		list[i] = d.applyAt(depth+1, list[i])
	case isLast && d.to != nil && d.isFirst:
		return slices.Insert(list, 0, d.to)
	case isLast && d.to != nil:
		return append(list, d.to)
	}
	return list
}
