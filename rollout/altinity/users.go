package altinity

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// SecretKey is one key of a Secret.
type SecretKey struct{ Namespace, Name, Key string }

// GetPassword returns a user's password either as plain text or as a Secret key. Both are empty if the spec has no
// password, or only a hash.
func (es *EffectiveSpec) GetPassword(user string) (string, *SecretKey) {
	users := es.merged.Spec.Configuration.Users
	// The order is the operator's. An environment variable can reference only a Secret in the pod's namespace.
	key := users[user+"/k8s_secret_env_password"].parseSecretPath(es.Ref.Namespace)
	if key != nil {
		key.Namespace = es.Ref.Namespace
		return "", key
	}
	key = users[user+"/k8s_secret_password"].parseSecretPath(es.Ref.Namespace)
	if key != nil {
		return "", key
	}
	plain := users[user+"/password"]
	if plain.secret != nil {
		return "", &SecretKey{es.Ref.Namespace, plain.secret.Name, plain.secret.Key}
	}
	declared, hashed := false, false
	for key := range users {
		if name, ok := strings.CutPrefix(key, user+"/"); ok {
			declared, hashed = true, hashed || strings.HasSuffix(name, "_hex")
		}
	}
	if plain.text == "" && declared && !hashed && user != "default" {
		return "default", nil // the operator's default for a user declared without a password
	}
	return plain.text, nil
}

// ExplainHashedPassword returns why the password of user is unknown if the spec has only its hash, with a user whose
// password the spec does provide. Otherwise it returns "".
func (es *EffectiveSpec) ExplainHashedPassword(user string) string {
	hasPassword := func(user string) bool {
		password, secret := es.GetPassword(user)
		return password != "" || secret != nil
	}
	isHashed, alternative := false, ""
	for _, key := range slices.Sorted(maps.Keys(es.merged.Spec.Configuration.Users)) {
		name, field, _ := strings.Cut(key, "/")
		isHashed = isHashed || name == user && strings.HasSuffix(field, "_hex")
		// The operator's own user is allowed only from the operator's pod.
		if alternative == "" && name != "clickhouse_operator" && strings.HasSuffix(field, "password") && hasPassword(name) {
			alternative = name
		}
	}
	switch {
	case !isHashed || hasPassword(user):
		return ""
	case alternative == "":
		return "the spec has only a hash of its password"
	}
	return "the spec has only a hash of its password, but has the password for --sql-user " + alternative
}

// parseSecretPath parses [NAMESPACE/]SECRET/KEY, and returns nil for any other form.
func (s setting) parseSecretPath(namespace string) *SecretKey {
	path := strings.Split(s.text, "/")
	switch len(path) {
	case 2:
		return &SecretKey{namespace, path[0], path[1]}
	case 3:
		return &SecretKey{path[0], path[1], path[2]}
	}
	return nil
}

// listDeclaredUserSecrets returns the sorted SECRET/KEY of each user environment variable that the operator creates.
func listDeclaredUserSecrets(users settings) []string {
	var keys []string
	for name, value := range users {
		key := value.parseSecretPath("")
		if value.secret != nil {
			keys = append(keys, value.secret.Name+"/"+value.secret.Key)
		} else if key != nil && strings.Contains(name, "/k8s_secret_env_") {
			keys = append(keys, key.Name+"/"+key.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

// listMountedUserSecrets returns the same list as listDeclaredUserSecrets, read from an existing container.
func listMountedUserSecrets(server *corev1.Container) []string {
	var keys []string
	for _, env := range server.Env {
		from := env.ValueFrom
		if from != nil && from.SecretKeyRef != nil && strings.HasPrefix(env.Name, "CONFIGURATION_USERS_") {
			keys = append(keys, from.SecretKeyRef.Name+"/"+from.SecretKeyRef.Key)
		}
	}
	slices.Sort(keys)
	return keys
}
