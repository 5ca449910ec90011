package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"twofold/models/hub"
	"twofold/models/store"
)

func pullCommand() *cobra.Command {
	var rate string
	command := &cobra.Command{
		Use: "pull ORG/NAME[:QUANT][@REVISION]", Short: "Download a model from Hugging Face", SuggestFor: []string{"download", "get"},
		Long: `Download a model into the Hugging Face cache, or bring it up to date. An interrupted
pull resumes. An address on the hub will do too, or one of these short names:

` + shortNamesByFamily(),
		Example: "  tfctl models pull qwen3.5:9b\n  tfctl models pull unsloth/Qwen3.5-4B-GGUF:Q8_0 --limit-rate 20MB",
		Args:    cobra.ExactArgs(1), ValidArgs: store.ShortNames(),
		RunE: withStore(func(command *cobra.Command, s *store.Store, args []string) error {
			bytesPerSecond, err := humanize.ParseBytes(strings.TrimSuffix(rate, "/s"))
			if err != nil {
				return fmt.Errorf("--limit-rate is %q; it must be bytes a second, such as 20MB", rate)
			}
			name, err := showPull(command.Context(), command.ErrOrStderr(), func(progress func(hub.Progress)) (string, error) {
				e, err := s.Pull(command.Context(), args[0], store.PullOptions{BytesPerSecond: int64(bytesPerSecond), Progress: progress})
				return e.Name, err
			})
			if errors.Is(err, store.ErrBadName) {
				err = fmt.Errorf(`%w; "tfctl models pull --help" lists those`, err)
				return suggest(err, similarModels(args[0], store.ShortNames()))
			} else if err == nil {
				fmt.Fprintln(command.OutOrStdout(), name)
			}
			return err
		}),
	}
	command.Flags().StringVar(&rate, "limit-rate", "0", "the most to download a second, such as 20MB; 0 is no limit")
	return command
}

// showPull shows the progress of a pull, by this process or by the daemon.
func showPull(ctx context.Context, aside io.Writer, pull func(progress func(hub.Progress)) (name string, err error)) (string, error) {
	bars := newProgressBars(aside)
	name, err := pull(bars.update)
	bars.close()
	if err != nil && ctx.Err() != nil {
		fmt.Fprintln(aside, "Interrupted. The same command goes on from here.")
	}
	return name, err
}
