package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"twofold/daemon/config"
	"twofold/lanes/cache"
)

func cacheCommand() *cobra.Command {
	const example = "  tfctl cache clear"
	command := &cobra.Command{Use: "cache", Short: "Manage the prompts that are kept on disk", Example: example}
	command.AddCommand(&cobra.Command{
		Use:     "clear",
		Short:   "Remove every cached prompt from the disk",
		Long:    "Remove every cached prompt from the disk. It is safe while the daemon runs; a loaded model keeps those in its memory.",
		Example: example,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			folder := config.PrefixCacheDir()
			bytes, err := cache.Clear(folder)
			if err == nil {
				fmt.Fprintf(command.OutOrStdout(), "Removed %s from %s\n", humanize.IBytes(uint64(bytes)), folder)
			}
			return err
		},
	})
	return command
}
