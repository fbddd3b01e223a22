// Package cli gives the programs one way to take arguments and to exit: 0 for
// success or healthy, 1 for failure or unhealthy, 2 for wrong usage.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/routedlb/routedlb/internal/version"
)

// ErrReported makes a command exit 1 when it has already said why.
var ErrReported = errors.New("reported")

// UsageError is wrong usage that only a command's body can see.
type UsageError string

func (e UsageError) Error() string { return string(e) }

type failure struct{ error }

// Run wraps a command's body, so that its errors are told from cobra's, which are all about usage.
func Run(body func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := body(cmd, args)
		if err == nil || errors.As(err, new(UsageError)) {
			return err
		}
		return failure{err}
	}
}

// instead, if set, takes the place of running a program.
var instead func(root *cobra.Command) error

// Execute runs root, and returns the exit code.
func Execute(root *cobra.Command) int {
	root.Version, root.SilenceErrors, root.SilenceUsage = version.String(), true, true
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	if instead != nil {
		cobra.CheckErr(instead(root))
		return 0
	}
	completeChoices(root)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	failed, ok := errors.AsType[failure](err)
	if !ok {
		fmt.Fprintf(os.Stderr, "%s: %s\nRun '%s --help' for usage.\n", root.Name(), Printable(strings.TrimSpace(err.Error())), cmd.CommandPath())
		return 2
	}
	if !errors.Is(failed.error, ErrReported) {
		fmt.Fprintln(os.Stderr, Printable(err.Error()))
	}
	return 1
}

// PrintJSON writes a report to standard output.
func PrintJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Verdict is the error of a command that has printed its report.
func Verdict(ok bool, printErr error) error {
	if printErr == nil && !ok {
		return ErrReported
	}
	return printErr
}

// Printable keeps text from steering the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

// Choice is a flag that takes one of a few words. The first is the default.
type Choice struct {
	Words []string
	index int
}

func (c *Choice) String() string { return c.Words[c.index] }

func completeChoices(cmd *cobra.Command) {
	offer := func(flag *pflag.Flag) {
		if choice, ok := flag.Value.(*Choice); ok {
			// This fails only for a flag that has its completion already.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choice.Words, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	cmd.LocalFlags().VisitAll(offer)
	for _, child := range cmd.Commands() {
		completeChoices(child)
	}
}

// Type lists the words in --help.
func (c *Choice) Type() string { return strings.Join(c.Words, "|") }

// Set chooses word.
func (c *Choice) Set(word string) error {
	for i, w := range c.Words {
		if w == word {
			c.index = i
			return nil
		}
	}
	return errors.New("use " + strings.Join(c.Words, " or "))
}
