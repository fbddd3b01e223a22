package main

import (
	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
)

// completeFromStatus offers, for a command's one argument, what the running agent has.
func (g *globals) completeFromStatus(words func(*api.Status) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (offered []string, _ cobra.ShellCompDirective) {
		if status, err := g.status(cmd.Context()); err == nil && len(args) == 0 {
			offered = words(status)
		}
		return offered, cobra.ShellCompDirectiveNoFileComp
	}
}

func vipWords(status *api.Status) (words []string) {
	for _, vip := range status.VIPs {
		words = append(words, vip.Address.String())
	}
	return words
}

func backendWords(status *api.Status) (words []string) {
	for _, service := range status.Services {
		for _, backend := range service.Backends {
			words = append(words, service.Name+"/"+backend.Name)
		}
	}
	return words
}
