// Tfctl is Twofold's command line. "tfctl serve" is the daemon.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"twofold/daemon/worker"
)

// firstModel is what messages offer to someone who has none: it is small enough for any machine.
const firstModel = "smollm2:135m"

func main() {
	worker.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	err := rootCommand().ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		os.Exit(130) // as shells report an interrupt
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "tfctl:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tfctl",
		Short: "Serve language models to local apps",
		Example: `  tfctl run --model ` + firstModel + ` "Why is the sky blue?"
  tfctl service install`,
		Version: version(), SilenceUsage: true, SilenceErrors: true,
	}
	root.SetVersionTemplate(thisBuild().String() + "\n")
	cobra.EnableCommandSorting = false
	root.AddCommand(
		runCommand(), launchCommand(), modelsCommand(),
		serveCommand(), serviceCommand(), statusCommand(), pauseCommand(), resumeCommand(),
		doctorCommand(), logsCommand(), cacheCommand(),
		benchCommand(), evalCommand(), versionCommand(),
	)
	addCobraCommands(root)
	explainMistakes(root)
	return root
}

// addCobraCommands adds "completion" and "help" now rather than when root runs, to give them examples.
func addCobraCommands(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	examples := map[string]string{
		"help":       "tfctl help models pull",
		"completion": "tfctl completion bash",
		"bash":       "tfctl completion bash > ~/.local/share/bash-completion/completions/tfctl",
		"zsh":        `tfctl completion zsh > "${fpath[1]}/_tfctl"`,
		"fish":       "tfctl completion fish > ~/.config/fish/completions/tfctl.fish",
		"powershell": "tfctl completion powershell >> $PROFILE",
	}
	for _, command := range allCommands(root) {
		if example, ok := examples[command.Name()]; ok {
			command.Example = "  " + example
		}
	}
}

// reporting makes a command gather a report, and show it as text or, with --json, as JSON.
func reporting[Report any](command *cobra.Command, gather func(*cobra.Command) (Report, error), show func(*cobra.Command, Report)) *cobra.Command {
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		report, err := gather(command)
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(command.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(report)
		}
		show(command, report)
		return nil
	}
	return command
}

func setIf[T any](given bool, setting *T, value T) {
	if given {
		*setting = value
	}
}
