package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/routedlb/routedlb/internal/lab"
)

func shared(name string) string { return filepath.Join(releaseBin, "../share", name) }

func TestShellsComplete(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	inShell := func(shell string, args ...string) string {
		t.Helper()
		return r.rack.LB.Run(append([]string{"env", "HOME=" + r.Dir, "sh", "-c", `PATH=$0:$PATH exec "$@"`, releaseBin, shell}, args...)...)
	}
	for typed, want := range map[string]string{
		"stat": "status", "status --fl": "--fleet", "router-config f --format b": "bird", "status -o j": "json",
		"explain 192.168.100.25": "192.168.100.250", "backend drain web": "web/w0",
	} {
		line := "lbctl --run-dir " + a.RunDir + " " + typed
		contains(t, inShell("bash", "-c", `. /usr/share/bash-completion/bash_completion; . "$0"
			COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			__start_lbctl 2>/dev/null; echo "${COMPREPLY[@]}"`, shared("completions/lbctl.bash"), line), want)
		contains(t, inShell("fish", "--no-config", "-c", `source $argv[1]; complete -C $argv[2]`, shared("completions/lbctl.fish"), line), want)
	}
	// zsh completes only at a prompt.
	contains(t, inShell("timeout", "40", "zsh", "-fc", `zmodload zsh/zpty; zpty z zsh -f
		zpty -w z "autoload compinit; compinit -uD; source $0; print READ\${:-Y}"; zpty -r z out '*READY*'
		zpty -wn z $'lbctl router-c\t'; zpty -r z out '*onfig*'; print -r -- $out`, shared("completions/lbctl.zsh")), "onfig")
}

func TestEveryCommandHasAManPage(t *testing.T) {
	t.Parallel()
	pages := map[string][]string{"lbagent": {filepath.Join(releaseBin, "lbagent")}, "lbctl-backend-drain": {filepath.Join(releaseBin, "lbctl"), "backend", "drain"}}
	for line := range strings.Lines(lbctl(t, "__complete", "").Stdout) {
		if name, _, ok := strings.Cut(line, "\t"); ok && name != "help" {
			pages["lbctl-"+name] = []string{filepath.Join(releaseBin, "lbctl"), name}
		}
	}
	if len(pages) < 17 {
		t.Fatalf("found only %v", pages)
	}
	for page, command := range pages {
		shown := lab.Execute(t, "env", "MANWIDTH=200", "LC_ALL=C", "man", "--warnings", "-l", shared("man1/"+page+".1"))
		if shown.Code != 0 {
			t.Errorf("%s: %+v", page, shown)
		}
		help := lab.Execute(t, append(command, "--help")...).Stdout
		contains(t, shown.Stdout, regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1)...)
	}
}

var colours = regexp.MustCompile("\x1b\\[[0-9]+m")

func TestReportsFitATerminalOf80Columns(t *testing.T) {
	r := newRig(t)
	r.w0.Stop()
	a := r.agent(standard).Start()
	a.Await("the API", backendsUp(0, 2))
	next := r.WriteFile("next.yaml", routed+"services:\n"+webService)
	for _, command := range []string{"status --backends", "status --fleet", "explain 192.168.100.250", "events", "doctor", "diff " + next} {
		run := "stty cols 80 rows 24; " + releaseBin + "/lbctl --run-dir " + a.RunDir + " " + command
		out, _ := r.rack.LB.Try("", "env", "-u", "NO_COLOR", "TERM=xterm", "SHELL=/bin/sh", "script", "-qc", run, "/dev/null")
		if len(out) < 80 || strings.HasPrefix(command, "status") && !colours.MatchString(out) {
			t.Errorf("%s printed %q", command, out)
		}
		for line := range strings.Lines(colours.ReplaceAllString(out, "")) {
			if utf8.RuneCountInString(strings.TrimRight(line, "\r\n")) > 80 {
				t.Errorf("%s printed the long line %q", command, line)
			}
		}
	}
}
