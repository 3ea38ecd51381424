package altinity

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
)

// operatorProfile is the profile of the operator's own user. The operator's configuration adds keys to both.
const operatorProfile = "clickhouse_operator"

// compareUsersConfiguration compares users, profiles, quotas and the files of users.d with the newest spec of history.
// The operator publishes them even while it is suspended, so the live ConfigMap does not show what hosts started with.
func (b *changeBuilder) compareUsersConfiguration() {
	previous := b.history[0]
	b.compareProfiles()
	b.addPublishedDifferences(SubjectQuota,
		previous.resolveSharedSection("quotas", previous.Spec.Configuration.Quotas),
		b.desired.resolveSharedSection("quotas", b.desired.Spec.Configuration.Quotas))

	from, to := previous.resolveUsers(), b.desired.resolveUsers()
	if previous.isNormalized {
		removeUserDefaults(from, to)
	}
	b.addPublishedDifferences(SubjectUser, from, to)

	fromFiles, toFiles := previous.resolveUserFiles(), b.desired.resolveUserFiles()
	for name, file := range mergeMaps(toFiles, fromFiles) {
		if fromFiles[name] != toFiles[name] {
			b.differences = append(b.differences, Difference{
				Subject: SubjectFile, Path: file.specKey, From: fromFiles[name].describe(), To: toFiles[name].describe(),
				Effect: EffectPublish, Hosts: b.hostNames,
			})
		}
	}
}

func (s *resolvedSpec) resolveUserFiles() map[string]configFile {
	return indexFiles(s.resolveSharedSection("files", s.Spec.Configuration.Files.selectFiles(usersDirectory)))
}

func (b *changeBuilder) addPublishedDifferences(subject string, from, to render.Settings) {
	for _, key := range from.ListChangedKeys(to) {
		effect := EffectPublish
		if subject == SubjectProfile && render.RequiresRestart("profiles", key) {
			effect = EffectPublishAndRestart
		}
		b.differences = append(b.differences, Difference{
			Subject: subject, Path: key, From: from[key].Describe(key), To: to[key].Describe(key),
			Effect: effect, Hosts: b.hostNames,
		})
	}
}

// compareProfiles also writes the profiles if a key needs a restart. The operator publishes them only at the next
// change of endpoints, which may be after the canary has started.
func (b *changeBuilder) compareProfiles() {
	addOns := b.completed.resolveSharedSection("profiles", b.completed.Spec.Configuration.Profiles)
	maps.DeleteFunc(addOns, func(key string, _ render.Setting) bool { return !strings.HasPrefix(key, operatorProfile+"/") })
	resolveProfiles := func(s *resolvedSpec) render.Settings {
		return mergeMaps(s.resolveSharedSection("profiles", s.Spec.Configuration.Profiles), addOns)
	}
	from, to := resolveProfiles(b.history[0]), resolveProfiles(b.desired)
	b.addPublishedDifferences(SubjectProfile, from, to)

	requiresRestart := func(key string) bool { return render.RequiresRestart("profiles", key) }
	c := b.newComparison(b.desired.getAddress().UsersConfigMapName(), "")
	content := to.GenerateFile(b.getFileFormat("profiles"))
	isPublished := render.IsSameGeneratedFile(content, c.live[render.ProfilesFileName])
	if slices.ContainsFunc(from.ListChangedKeys(to), requiresRestart) && !isPublished {
		b.editKey(c, render.ProfilesFileName, toOptionalContent(content), true)
	}
}

// resolveUsers returns the users, with each plain password replaced by its hash, as the operator records it.
func (s *resolvedSpec) resolveUsers() render.Settings {
	users := s.resolveSharedSection("users", s.Spec.Configuration.Users)
	for _, key := range slices.Collect(maps.Keys(users)) {
		user, field, _ := strings.Cut(key, "/")
		if field != "password" || users[key].IsSecret {
			continue
		}
		password := users[key].Values[0]
		_, hasSHA1 := users[user+"/password_double_sha1_hex"]
		_, hasSHA256 := users[user+"/password_sha256_hex"]
		if password != "" && !hasSHA1 && !hasSHA256 {
			hash := fmt.Sprintf("%x", sha256.Sum256([]byte(password)))
			users[user+"/password_sha256_hex"] = render.Setting{Values: []string{hash}}
		}
		if password != "" || hasSHA1 || hasSHA256 {
			delete(users, key)
		}
	}
	return users
}

// removeUserDefaults edits both arguments so that they are equal where the operator's normalization explains the
// difference. A field that the operator also sets by default cannot be seen to be removed.
func removeUserDefaults(recorded, desired render.Settings) {
	declaredUsers, recordedUsers, operatorUsers := sets.New("default"), sets.New[string](), sets.New[string]()
	for key := range desired {
		user, _, _ := strings.Cut(key, "/")
		declaredUsers.Insert(user)
	}
	for key, value := range recorded {
		user, field, _ := strings.Cut(key, "/")
		recordedUsers.Insert(user)
		if field == "profile" && slices.Equal(value.Values, []string{operatorProfile}) {
			operatorUsers.Insert(user)
		}
	}
	for key, value := range desired {
		user, field, _ := strings.Cut(key, "/")
		isSameSecret := value.IsSecret && slices.Equal(recorded[key].Values, []string{""})
		isSubnet := field == "networks/ip" && sets.New(recorded[key].Values...).HasAll(value.Values...)
		isResolvedSecret := strings.HasPrefix(field, "k8s_secret_") && recordedUsers.Has(user)
		if isSameSecret || isSubnet || isResolvedSecret || user == "{clickhouseOperatorUser}" {
			recorded[key] = value
		}
	}
	maps.DeleteFunc(recorded, func(key string, _ render.Setting) bool {
		user, field, _ := strings.Cut(key, "/")
		_, isDeclared := desired[key]
		hasDefault := slices.Contains([]string{"profile", "quota", "networks/ip", "networks/host_regexp"}, field) ||
			strings.HasPrefix(field, "password")
		return !isDeclared && (operatorUsers.Has(user) || hasDefault && declaredUsers.Has(user))
	})
}
