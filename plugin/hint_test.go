package plugin

import (
	"errors"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestResumeHintKeepsConnectionFlagsAndOmitsCredentials(t *testing.T) {
	cmd, _, err := NewCommand(genericiooptions.IOStreams{}).Find([]string{"rollout", "restart"})
	assert.NoError(t, err)
	args := []string{
		"events", "-n", "prod", "--cluster", "overridden", "--cluster", "eu west", "--token", "secret",
		"--as-group", "a", "--as-group", "b", "--proxy-url", "http://me:se/cr@et@localhost:3128",
		"--server", "https://me:secret@localhost:6443", "--connect", "direct", "--sql-secret", "users/password",
		"--shard", "1", "--yes",
	}
	assert.NoError(t, cmd.ParseFlags(args))
	env := &environment{connectionFlags: formatConnectionFlags(cmd, listFlagValues(cmd, args))}
	ref := safety.Ref{Kind: safety.CHI, Namespace: "prod", Name: "events"}
	hinted, ok := errors.AsType[*hintError](env.withResumeHint(&rollout.StoppedError{State: record.Paused}, ref))
	if !ok {
		t.Fatal("the error of a paused rollout has no hint")
	}
	assert.Equal(t, "hint", hinted.hint, "To resume: kubectl clickhouse rollout resume chi/events -n prod "+
		"--as-group=a --as-group=b --cluster='eu west' --connect=direct --proxy-url=http://localhost:3128 "+
		"--server=https://localhost:6443 --sql-secret=users/password")
}

func TestQuoteShellWord(t *testing.T) {
	for word, expected := range map[string]string{
		"arn:aws:eks/Prod-1": "arn:aws:eks/Prod-1", "a b": "'a b'", "a$(b)c": "'a$(b)c'", "it's": `'it'\''s'`,
	} {
		assert.Equal(t, "quoted "+word, quoteShellWord(word), expected)
	}
}
