package kube

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Permission is one verb on one resource, such as "pods" or "pods/portforward".
type Permission struct{ Verb, Group, Resource string }

func (p Permission) String() string {
	return strings.TrimSuffix(p.Verb+" "+p.Resource+"."+p.Group, ".")
}

// FindMissingPermissions returns the elements of permissions that the user does not have in namespace.
func (c *Client) FindMissingPermissions(
	ctx context.Context, namespace string, permissions []Permission,
) ([]Permission, error) {
	allowed := make([]bool, len(permissions))
	group, ctx := errgroup.WithContext(ctx)
	for i, p := range permissions {
		resource, subresource, _ := strings.Cut(p.Resource, "/")
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: p.Verb, Group: p.Group, Resource: resource, Subresource: subresource,
			},
		}}
		group.Go(func() error {
			return RetryAction(ctx, func(ctx context.Context) error {
				response, err := c.authorization.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
				allowed[i] = err == nil && response.Status.Allowed
				return err
			})
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var missing []Permission
	for i, p := range permissions {
		if !allowed[i] {
			missing = append(missing, p)
		}
	}
	return missing, nil
}

// GetUsername returns the name under which the API server authenticates the user.
func (c *Client) GetUsername(ctx context.Context) (string, error) {
	review, err := Retry(ctx, func(ctx context.Context) (*authenticationv1.SelfSubjectReview, error) {
		request := new(authenticationv1.SelfSubjectReview)
		return c.authentication.SelfSubjectReviews().Create(ctx, request, metav1.CreateOptions{})
	})
	if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}
