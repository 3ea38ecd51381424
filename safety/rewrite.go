package safety

import "k8s.io/apimachinery/pkg/api/resource"

// isSameStoredQuantity compares after rounding up to 1m, as the API server does for a pod template's resources.
func isSameStoredQuantity(a, b resource.Quantity) bool {
	if a.Equal(b) {
		return true
	}
	a.RoundUp(resource.Milli)
	b.RoundUp(resource.Milli)
	return a.Equal(b)
}
