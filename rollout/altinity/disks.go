package altinity

import (
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	diskSettingPrefix   = "storage_configuration/disks/"
	policySettingPrefix = "storage_configuration/policies/"
)

// listDiskDirectories returns the sorted directories in which the disks of storage_configuration keep table data: the
// path of each local disk in a storage policy, and each metadata_path, without which a remote disk's objects are lost.
func (f inheritedFields) listDiskDirectories() []string {
	values := f.readStorageSettings()
	var directories []string
	for name, value := range values {
		isInPolicy := strings.HasPrefix(name, policySettingPrefix) &&
			!strings.HasPrefix(name, policySettingPrefix+values["tmp_policy"]+"/")
		switch {
		case strings.HasPrefix(name, diskSettingPrefix) && path.Base(name) == "metadata_path":
			directories = append(directories, value)
		case isInPolicy && path.Base(name) == "disk":
			for disk := range strings.FieldsSeq(strings.Trim(value, "[]")) { // formatSetting quotes the items of a list
				prefix := diskSettingPrefix + strings.Trim(disk, `"`)
				if diskType := values[prefix+"/type"]; diskType == "" || diskType == "local" {
					directories = append(directories, values[prefix+"/path"])
				}
			}
		}
	}
	directories = slices.DeleteFunc(directories, func(directory string) bool { return !path.IsAbs(directory) })
	for i, directory := range directories {
		directories[i] = path.Clean(directory)
	}
	slices.Sort(directories)
	return slices.Compact(directories)
}

// readStorageSettings returns tmp_policy and the settings below storage_configuration, from the settings and then
// from the XML files. The values of a repeated disk element are separated by spaces.
func (f inheritedFields) readStorageSettings() map[string]string {
	isStorageSetting := func(name string) bool {
		return name == "tmp_policy" || strings.HasPrefix(name+"/", "storage_configuration/")
	}
	values := make(map[string]string)
	for name, value := range f.Settings {
		if isStorageSetting(name) {
			values[name] = value.text
		}
	}
	var addElements func(parent xmlElement, prefix string)
	addElements = func(parent xmlElement, prefix string) {
		for _, element := range parent.Children {
			name := prefix + element.XMLName.Local
			switch {
			case !isStorageSetting(name):
				continue
			case len(element.Children) > 0:
				addElements(element, name+"/")
			case element.XMLName.Local == "disk":
				values[name] += " " + element.Text
			default:
				values[name] = strings.TrimSpace(element.Text)
			}
		}
	}
	for _, fileName := range slices.Sorted(maps.Keys(f.Files)) {
		addElements(f.Files[fileName].root, "")
	}
	return values
}
