package plugin

import (
	"context"
	"fmt"
	"log/slog"
	"time"
	"unicode/utf8"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxSilenceReasonLength keeps the silences of many hosts within the size limit of the record's ConfigMap.
const maxSilenceReasonLength = 200

func parseSilenceReason(text string) (string, error) {
	if utf8.RuneCountInString(text) > maxSilenceReasonLength {
		return "", fmt.Errorf("expected at most %d characters", maxSilenceReasonLength)
	}
	return parseText(text)
}

func (o *healOptions) setSilence(
	ctx context.Context, s scope, installation *safety.Installation, log *slog.Logger,
) error {
	if installation == nil {
		return observe.NewDeletedError(s.target)
	}
	var names []string
	subject := s.target.String()
	if len(o.hosts) > 0 {
		hosts, err := rollout.Selector{Hosts: o.hosts}.SelectHosts(installation)
		if err != nil {
			return err
		}
		for _, h := range hosts {
			names = append(names, h.Name)
		}
		subject = safety.FormatTruncatedList(names)
	}
	store := s.newRecordStore()
	store.UID = installation.UID
	silence := record.Silence{
		EndTime: s.client.Now().Add(*o.silence), Actor: rollout.GetActorName(ctx, s.client), Reason: o.reason,
	}
	if err := heal.SetSilence(ctx, store, names, silence); err != nil {
		return err
	}
	message := "silenced until " + silence.EndTime.UTC().Format(time.RFC3339)
	if *o.silence == 0 {
		message = "no longer silenced"
	}
	if o.json {
		log.Info(message, "subject", subject)
	} else {
		printLine(o.Out, "%s: %s", subject, message)
	}
	return nil
}
