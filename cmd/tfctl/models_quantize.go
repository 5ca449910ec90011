package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"twofold/models/hub"
	"twofold/models/quantize"
)

func quantizeCommand() *cobra.Command {
	var options quantize.Options
	command := &cobra.Command{
		Use: "quantize MODEL FOLDER", Short: "Write a smaller copy of a model to a new folder", Args: cobra.ExactArgs(2),
		Example: "  tfctl models quantize Qwen/Qwen3.5-4B ./qwen-4bit --format mlx4\n  tfctl models quantize Qwen/Qwen3.5-35B-A3B ./qwen-int8 --format int8 --experts-only",
	}
	flags := command.Flags()
	flags.StringVar(&options.Format, "format", "int8", "one of "+strings.Join(quantize.Formats(), ", "))
	flags.BoolVar(&options.ExpertsOnly, "experts-only", false, "with int8, quantise the routed experts and nothing else")
	return reporting(command, func(command *cobra.Command) (quantize.Report, error) {
		s, err := openStore()
		if err != nil {
			return quantize.Report{}, err
		}
		e, err := resolveLocal(s, flags.Arg(0))
		if err != nil {
			return quantize.Report{}, err
		}
		bars := newProgressBars(command.ErrOrStderr())
		defer bars.close()
		options.Progress = func(written, total int64) {
			bars.update(hub.Progress{File: flags.Arg(1), Completed: written, Total: total})
		}
		return quantize.Write(command.Context(), e.Path, flags.Arg(1), options)
	}, func(command *cobra.Command, r quantize.Report) {
		fmt.Fprintf(command.OutOrStdout(), "Wrote %s, from %s.\nThe weights of %d tensors changed by %.2f%% (root mean square); most in %s, by %.2f%%.\n",
			humanize.Bytes(uint64(r.Bytes)), humanize.Bytes(uint64(r.SourceBytes)), r.Tensors, 100*r.Error, printable(r.WorstTensor), 100*r.WorstError)
	})
}
