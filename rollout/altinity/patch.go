package altinity

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// additivePatch builds a JSON patch whose operations also create the parents that document lacks.
type additivePatch struct {
	document map[string]any
	ops      []kube.PatchOperation
}

// add sets the value at path, whose keys need no escaping. The key "-" appends to a list.
func (p *additivePatch) add(value any, path ...string) {
	var parent any = p.document
	depth := 0
	for ; depth < len(path)-1; depth++ {
		child := getChild(parent, path[depth])
		if child == nil {
			break
		}
		parent = child
	}
	for _, key := range slices.Backward(path[depth+1:]) {
		if key == "-" {
			value = []any{value}
		} else {
			value = map[string]any{key: value}
		}
	}
	if object, ok := parent.(map[string]any); ok {
		object[path[depth]] = runtime.DeepCopyJSONValue(value) // a later call may need this parent
	}
	p.ops = append(p.ops, kube.PatchOperation{Op: "add", Path: "/" + strings.Join(path[:depth+1], "/"), Value: value})
}

func getChild(parent any, key string) any {
	if list, ok := parent.([]any); ok {
		index, _ := strconv.Atoi(key)
		return elementOrZero(list, index)
	}
	object, _ := parent.(map[string]any)
	return object[key]
}
