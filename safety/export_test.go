package safety

const (
	MaxLoadTime     = maxLoadTime
	StabilityWindow = stabilityWindow
)

var ParseVersion = parseVersion
