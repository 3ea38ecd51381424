package probe

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestOnlyAPermanentTunnelErrorIsARejection(t *testing.T) {
	for err, expected := range map[error]bool{
		apierrors.NewBadRequest("Upgrade request required"):                              true,
		apierrors.NewServiceUnavailable("x509: certificate signed by unknown authority"): true,
		apierrors.NewServiceUnavailable("error dialing backend"):                         false,
	} {
		assert.Equal(t, err.Error(), newFailedResult(noTunnelError{err}).TunnelRejected, expected)
	}
}
