package render

import (
	"crypto/md5"
	"fmt"
	"path"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The prefixes of the environment variables through which the operator passes values from Secrets.
const (
	secretEnvPrefix   = "CONFIGURATION_"
	SettingsEnvPrefix = secretEnvPrefix + "SETTINGS_"
	UsersEnvPrefix    = secretEnvPrefix + "USERS_"
)

var (
	invalidEnvNamePattern    = regexp.MustCompile(`[^_A-Z0-9]`)
	invalidVolumeNamePattern = regexp.MustCompile(`^[^a-z]+|[^-a-z0-9]`)
)

// NewSecretEnv returns the environment variable for the setting at key, whose value is in a Secret.
func NewSecretEnv(prefix, key, secretName, secretKey string) corev1.EnvVar {
	return corev1.EnvVar{
		Name:      formatEnvName(prefix, key),
		ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{Name: secretName, Key: secretKey}},
	}
}

func formatEnvName(prefix, key string) string {
	const maxLength = 63
	name := strings.ToUpper(strings.ReplaceAll(prefix+key, "/", "_"))
	name = invalidEnvNamePattern.ReplaceAllString(name, "")
	if len(name) <= maxLength {
		return strings.TrimRight(name, "_")
	}
	// The operator appends this digest to keep truncated names distinct. It protects nothing.
	return fmt.Sprintf("%s_%X", strings.TrimRight(name[:maxLength], "_"), md5.Sum([]byte(prefix+key)))
}

// SecretFile is an entry of files whose content is in a Secret.
type SecretFile struct {
	Volume corev1.Volume
	Mount  corev1.VolumeMount
}

// NewSecretFile returns the volume and the mount of the file at key. It returns false if key has no valid volume name,
// in which case the operator ignores the file.
func NewSecretFile(key, secretName, secretKey string) (SecretFile, bool) {
	name := invalidVolumeNamePattern.ReplaceAllString(strings.ToLower(key), "")
	name = name[:min(len(name), validation.DNS1035LabelMaxLength)]
	source := &corev1.SecretVolumeSource{
		SecretName: secretName, Items: []corev1.KeyToPath{{Key: secretKey, Path: secretKey}},
	}
	// A Keeper pod has the same directory.
	mountPath := path.Join("/etc/clickhouse-server/secrets.d", key, secretName)
	return SecretFile{
		Volume: corev1.Volume{Name: name, Secret: source},
		Mount:  corev1.VolumeMount{Name: name, MountPath: mountPath, ReadOnly: true},
	}, len(validation.IsDNS1035Label(name)) == 0
}
