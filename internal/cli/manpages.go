//go:build manpages

package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/routedlb/routedlb/internal/version"
)

// A build with this tag writes its manual pages to the folder that it is given, in place of running.
func init() {
	instead = func(root *cobra.Command) error {
		root.DisableAutoGenTag = true
		root.InitDefaultVersionFlag()
		root.InitDefaultCompletionCmd()
		return writePages(root, os.Args[1])
	}
}

var indentedLines = regexp.MustCompile(`(?m)(^  .*\n?)+`)

func writePages(cmd *cobra.Command, dir string) error {
	// The help is plain text, and the generator reads Markdown.
	if !strings.Contains(cmd.CommandPath(), " completion") {
		cmd.Long = indentedLines.ReplaceAllString(cmd.Long+"\n", "\n```\n$0```\n")
	}
	var page bytes.Buffer
	if err := doc.GenMan(cmd, &doc.GenManHeader{Source: "routedlb " + version.String(), Manual: "routedlb"}, &page); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1"), page.Bytes(), 0o644); err != nil {
		return err
	}
	for _, child := range cmd.Commands() {
		if err := writePages(child, dir); err != nil {
			return err
		}
	}
	return nil
}
