package kube

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// PatchOperation is one operation of a JSON patch.
type PatchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// PatchObject sends body, as JSON, to one object. It requests a metadata-only response, whose size does not
// grow with the object's.
func (c *Client) PatchObject(
	ctx context.Context, resource schema.GroupVersionResource, namespace, name string,
	patchType types.PatchType, body any,
) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	opts := metav1.PatchOptions{FieldManager: FieldManager}
	return RetryAction(ctx, func(ctx context.Context) error {
		_, err := c.Metadata.Resource(resource).Namespace(namespace).Patch(ctx, name, patchType, data, opts)
		return err
	})
}

// GetMetadata reads an object's metadata.
func (c *Client) GetMetadata(
	ctx context.Context, resource schema.GroupVersionResource, namespace, name string,
) (*metav1.PartialObjectMetadata, error) {
	return Retry(ctx, func(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
		return c.Metadata.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// Getter is a typed client's Get method.
type Getter[T any] func(context.Context, string, metav1.GetOptions) (T, error)

// GetObject reads one object from the API server, with retries.
func GetObject[T any](ctx context.Context, get Getter[T], name string) (T, error) {
	return Retry(ctx, func(ctx context.Context) (T, error) { return get(ctx, name, metav1.GetOptions{}) })
}
