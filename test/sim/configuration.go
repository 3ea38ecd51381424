package sim

import (
	"context"
	"errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// invalidSetting is a value on which a server exits as it starts.
const invalidSetting = "invalid"

// configuration is one server setting, in the spec and in the ConfigMap that all hosts mount.
type configuration struct {
	setting          string
	publishedSetting string
	savedSetting     string // what the latest PublishConfiguration replaced
}

// editSetting is `rollout prepare`, followed by the user's edit of the setting.
func (f *fleet) editSetting(value string) {
	f.setting, f.suspended, f.operatorStatus = value, true, safety.Aborted
	f.generation++
	f.publishResourceChange()
}

func (p *process) PublishConfiguration(context.Context) error {
	return p.applyWrite("", "PublishConfiguration", func() error {
		if p.publishedSetting != p.setting {
			p.savedSetting, p.publishedSetting = p.publishedSetting, p.setting
		}
		return nil
	})
}

func (p *process) RestoreConfiguration(context.Context, int) (bool, error) {
	return true, p.applyWrite("", "RestoreConfiguration", func() error {
		p.publishedSetting = p.savedSetting
		return nil
	})
}

// WriteManifest fails, because the simulation has no -f.
func (*process) WriteManifest(context.Context, int64) (int64, error) { return 0, errors.ErrUnsupported }

// SuppressRestarts fails, because the simulated user never sets spec.suspend.
func (*process) SuppressRestarts(context.Context, int64, bool) error { return errors.ErrUnsupported }
