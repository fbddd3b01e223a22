package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// operation is what the commands that change a cluster share.
type operation struct {
	*globals
	yes, dryRun bool
	timeout     time.Duration
	// disrupts has one that destroys nothing ask too, where there is somebody to ask.
	disrupts bool
}

func (g *globals) operation(cmd *cobra.Command) *operation {
	o := &operation{globals: g}
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().DurationVar(&o.timeout, "timeout", cluster.DefaultTimeout, "how long each wait for a node, a drain or etcd may take")
	return o
}

var errDryRun = errors.New("dry run")

func changeTable(changes []cluster.Change) string {
	var rows [][]string
	for _, change := range changes {
		rows = append(rows, []string{string(change.Action), string(change.Kind), change.Name, change.URI, change.Why})
	}
	heading := []string{"ACTION", "KIND", "NAME", "ON", "WHY"}
	for column := len(heading) - 1; column > 2; column-- {
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			heading = slices.Delete(heading, column, column+1)
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return report.StyleFor(os.Stdout).Table(strings.Join(heading, " "), rows)
}

func (o *operation) review(ctx context.Context, progress *report.Progress, changes []cluster.Change, destroys bool) error {
	if progress.Done(); len(changes) > 0 {
		fmt.Fprintln(progress.Out, strings.TrimPrefix(changeTable(changes), "\n"))
	}
	switch {
	case o.dryRun:
		return errDryRun
	case o.yes, !destroys && (!o.disrupts || !term.IsTerminal(int(os.Stdin.Fd()))):
		return nil
	}
	fmt.Fprint(os.Stderr, map[bool]string{true: "What this removes or replaces is gone for good. "}[destroys], "Type yes to go on: ")
	answer := make(chan string, 1)
	go func() { answer <- readAnswer() }()
	select {
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	case typed := <-answer:
		if strings.EqualFold(typed, "yes") {
			return nil
		}
	}
	return errors.New("not agreed: nothing has changed; --yes does not ask")
}

func readAnswer() string {
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	return strings.TrimSpace(answer)
}

type work func(context.Context, *spec.Cluster, cluster.Options) (*cluster.Result, error)

// run prints the result as JSON, or else what ending makes of a success that was no dry run.
func (o *operation) run(cmd *cobra.Command, c *spec.Cluster, dir string, do work, ending func(*cluster.Result) string) error {
	if o.timeout <= 0 {
		return cli.UsageError("--timeout must be above zero")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	// For what the installer writes, too.
	syscall.Umask(0o077)
	ctx, progress := interruptible(cmd), o.progress()
	result, err := do(ctx, c, cluster.Options{
		Dir: dir, Program: program, Progress: progress, Timeout: o.timeout,
		Review: func(changes []cluster.Change, destroys bool) error { return o.review(ctx, progress, changes, destroys) },
	})
	if errors.Is(err, errDryRun) {
		result.OK, result.Error, err, ending = true, "", nil, says("a dry run: nothing has changed")
	}
	if progress.Done(); o.json() {
		return errors.Join(cli.PrintJSON(result), err)
	}
	if err == nil {
		fmt.Print(cli.Printable(ending(result)))
	}
	return err
}

// says ends an operation that had something to do with text.
func says(text string) func(*cluster.Result) string {
	return func(result *cluster.Result) string {
		if len(result.Changes)+len(result.Phases) == 0 {
			return ""
		}
		return text + "\n"
	}
}

// onExisting is run for a command that can do without the file.
func (o *operation) onExisting(cmd *cobra.Command, do work, ending string) error {
	c, dir, err := o.loadIfAny(cmd)
	if err != nil {
		return err
	}
	return o.run(cmd, c, dir, do, says(ending))
}
