package control

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	certFile  = "tls.crt"
	keyFile   = "tls.key"
	tokenFile = "tokens.csv"

	// The API server reads its token file only at startup, so all user tokens are generated in advance.
	maxUsers = 500

	// ContextName is the name of the only context in each kubeconfig.
	ContextName = "testenv"
)

type secrets struct {
	certPEM                   []byte
	internalToken, adminToken string
	userTokens                [maxUsers]string
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

func formatUserName(i int) string { return fmt.Sprintf("user-%d", i) }

func (p *Plane) writeSecrets(ip string) error {
	certPEM, keyPEM, err := generateCertificate(ip)
	if err != nil {
		return err
	}
	p.Certificate, err = tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	p.secrets = secrets{certPEM: certPEM, internalToken: rand.Text(), adminToken: rand.Text()}
	tokens := fmt.Appendf(nil, "%s,testenv,testenv,system:masters\n%s,admin,admin,system:masters\n",
		p.secrets.internalToken, p.secrets.adminToken)
	for i := range p.secrets.userTokens {
		p.secrets.userTokens[i] = rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%[2]s,%[2]s\n", p.secrets.userTokens[i], formatUserName(i))
	}
	return errors.Join(
		os.WriteFile(p.getPath(certFile), certPEM, 0o600),
		os.WriteFile(p.getPath(keyFile), keyPEM, 0o600),
		os.WriteFile(p.getPath(tokenFile), tokens, 0o600))
}

// generateCertificate returns a self-signed certificate for ip. It uses ECDSA because each port-forward costs three
// TLS handshakes, and RSA would distort the benchmarks.
func generateCertificate(ip string) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "testenv"},
		IPAddresses: []net.IP{net.ParseIP(ip)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:        true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), nil
}

// AdminToken returns the token of the user "admin", a member of system:masters.
func (p *Plane) AdminToken() string { return p.secrets.adminToken }

// WriteKubeconfig writes a kubeconfig for server, which is the API server or a proxy with its certificate.
func (p *Plane) WriteKubeconfig(path, server, namespace, token string) error {
	cluster := &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: p.secrets.certPEM}
	kubeContext := &clientcmdapi.Context{Cluster: ContextName, AuthInfo: ContextName, Namespace: namespace}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{ContextName: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{ContextName: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{ContextName: kubeContext},
		CurrentContext: ContextName,
	}, path)
}

// CreateServiceAccountToken returns a token of a ServiceAccount, and creates the account if it is missing.
func (p *Plane) CreateServiceAccountToken(ctx context.Context, namespace, name string) (string, error) {
	accounts := p.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{Name: name}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	response, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return response.Status.Token, nil
}

// CreateUserToken returns the token of a new user who has only rules: in namespace, or cluster-wide if namespace is
// empty.
func (p *Plane) CreateUserToken(ctx context.Context, namespace string, rules ...rbacv1.PolicyRule) (string, error) {
	i := int(p.userCount.Add(1)) - 1
	if i >= maxUsers {
		return "", fmt.Errorf("all %d users are taken", maxUsers)
	}
	rbac, meta := p.Client.RbacV1(), metav1.ObjectMeta{Name: formatUserName(i)}
	role := rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: meta.Name}}
	_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	if namespace == "" {
		binding := &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: subjects}
		_, err = rbac.ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{})
	} else {
		binding := &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: subjects}
		_, err = rbac.RoleBindings(namespace).Create(ctx, binding, metav1.CreateOptions{})
	}
	if err == nil && len(rules) > 0 && len(rules[0].Resources) > 0 {
		err = p.waitForRule(ctx, meta.Name, namespace, rules[0])
	}
	return p.secrets.userTokens[i], err
}

// waitForRule waits until the authorizer's cache grants rule to user.
func (p *Plane) waitForRule(ctx context.Context, user, namespace string, rule rbacv1.PolicyRule) error {
	access := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	access.Resource, access.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		access.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: access},
	}
	const interval = 20 * time.Millisecond
	return wait.PollUntilContextTimeout(ctx, interval, time.Minute, true, func(ctx context.Context) (bool, error) {
		response, err := p.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && response.Status.Allowed, err
	})
}
