package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// dataObject identifies a ConfigMap or a Secret.
type dataObject struct{ kind, namespace, name string }

// fetchKeyNames returns the names of the keys of object. It discards the values, so the cache never holds them.
func (c *watchCache) fetchKeyNames(ctx context.Context, object dataObject) ([]string, error) {
	data, err := c.readData(ctx, object)
	return slices.Collect(maps.Keys(data)), err
}

// readData returns the values of object by key.
func (c *watchCache) readData(ctx context.Context, object dataObject) (map[string]string, error) {
	data := make(map[string]string)
	var binaryData map[string][]byte
	if object.kind == "Secret" {
		secret, err := kube.GetObject(ctx, c.client.Core.Secrets(object.namespace).Get, object.name)
		if err != nil {
			return nil, err
		}
		binaryData = secret.Data
	} else {
		configMap, err := kube.GetObject(ctx, c.client.Core.ConfigMaps(object.namespace).Get, object.name)
		if err != nil {
			return nil, err
		}
		maps.Copy(data, configMap.Data)
		binaryData = configMap.BinaryData
	}
	for key, value := range binaryData {
		data[key] = string(value)
	}
	return data, nil
}
