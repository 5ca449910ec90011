package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"twofold/daemon/worker"
)

// release is set by the linker in packaged builds.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return strings.Trim(info.Main.Version, "v()")
	}
	return cmp.Or(release, "devel")
}

type build struct {
	Version  string   `json:"version"`
	Go       string   `json:"go"`
	Platform string   `json:"platform"`
	Lanes    []string `json:"lanes"`
}

func thisBuild() build {
	return build{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, strings.Fields(worker.GPULane + " cpu")}
}

func (b build) String() string {
	return fmt.Sprintf("Twofold %s (%s, %s; lanes: %s)", b.Version, b.Go, b.Platform, strings.Join(b.Lanes, ", "))
}

func versionCommand() *cobra.Command {
	return reporting(&cobra.Command{Use: "version", Short: "Show the version, and the lanes of this build", Example: "  tfctl version --json", Args: cobra.NoArgs},
		func(*cobra.Command) (build, error) { return thisBuild(), nil },
		func(command *cobra.Command, b build) { fmt.Fprintln(command.OutOrStdout(), b) })
}
