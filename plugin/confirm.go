package plugin

import (
	"bufio"
	"context"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
)

// promptForConfirmation prints question and reads one line. It returns a *rollout.RefusedError unless that is a yes.
func (e *environment) promptForConfirmation(ctx context.Context, question string) error {
	if out, ok := e.Out.(*asyncWriter); ok {
		if err := out.Flush(); err != nil { // the user must see the earlier output before the prompt
			return err
		}
	}
	fmt.Fprint(e.ErrOut, escapeControlChars(question+" [y/N] "))
	responses := make(chan string, 1)
	go func() {
		response, _ := bufio.NewReader(e.In).ReadString('\n')
		responses <- response
	}()
	select {
	case response := <-responses:
		if yes, _ := parseBool(response); yes {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(e.ErrOut)
	}
	return &rollout.RefusedError{Reason: "not confirmed; nothing was changed"}
}
