package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"twofold/daemon/client"
)

func loadCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "load MODEL", Short: "Have the daemon load a model now", Example: "  tfctl models load --pin " + firstModel,
		Args: cobra.ExactArgs(1), ValidArgsFunction: completeModels,
	}
	pin := command.Flags().Bool("pin", false, "keep it loaded, after restarts too")
	command.RunE = func(command *cobra.Command, args []string) error {
		model, err := client.New().Load(command.Context(), client.Order{Model: asOrdered(args[0]), Pin: *pin})
		if err != nil {
			return err
		}
		fmt.Fprintf(command.OutOrStdout(), "%s is loaded on %s (%s), with a context of %d\n", printable(model.Name), model.Lane, model.Device, model.Context)
		if model.Fallback != "" {
			fmt.Fprintln(command.ErrOrStderr(), "Running on the CPU:", model.Fallback)
		}
		return nil
	}
	return command
}

func unloadCommand() *cobra.Command {
	return &cobra.Command{
		Use: "unload MODEL", Short: "Unpin a model, and free its memory once its replies have finished", Example: "  tfctl models unload " + firstModel,
		Args: cobra.ExactArgs(1), ValidArgsFunction: completeModels,
		RunE: func(command *cobra.Command, args []string) error {
			return client.New().Unload(command.Context(), asOrdered(args[0]))
		},
	}
}
