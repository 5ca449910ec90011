package installer

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kardianos/service"
)

const unitName = "twofold.service"

// unit leaves the workers to the daemon: a stop signals the daemon alone, and
// the kernel may take a worker for lack of memory without ending the service.
const unit = `[Unit]
Description=Twofold language model server

[Service]
Type=exec
ExecStart=%s serve
Restart=on-failure
RestartSec=2
KillMode=mixed
OOMPolicy=continue
TimeoutStopSec=%.0f
%s
[Install]
WantedBy=%s
`

// hardening leaves devices and executable memory open, which a GPU's driver needs.
// Without privileges the driver cannot load its own module, so that is done first.
const hardening = `ExecStartPre=-+/bin/sh -c "command -v nvidia-modprobe && nvidia-modprobe -u -c=0"
DynamicUser=yes
User=twofold
StateDirectory=twofold
StateDirectoryMode=0700
UMask=0077
CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
`

type systemd struct{ system bool }

func (d systemd) file() string {
	if d.system {
		return "/etc/systemd/system/" + unitName
	}
	return filepath.Join(os.Getenv("HOME"), ".config/systemd/user", unitName)
}

func (systemd) name() string { return strings.TrimSuffix(unitName, ".service") }

func quoteForUnit(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "\n", `\n`).Replace(text) + `"`
}

var hiddenFromSystem = regexp.MustCompile(`^/(home|root|tmp|var/tmp)/`)

func (d systemd) definition(j job) string {
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(j.environment)) {
		fmt.Fprintf(&lines, "Environment=%s\n", quoteForUnit(name+"="+j.environment[name]))
	}
	target := "default.target"
	if d.system {
		target = "multi-user.target"
		lines.WriteString(hardening)
	}
	return fmt.Sprintf(unit, quoteForUnit(j.program), j.stopTime.Seconds(), &lines, target)
}

func (d systemd) control(args ...string) error {
	if !d.system {
		args = append([]string{"--user"}, args...)
	}
	_, err := run("systemctl", args...)
	return err
}

func (d systemd) prepare(program string) error {
	if strings.ContainsAny(program, "\"'\\\n\t") {
		return fmt.Errorf("systemd runs no program with a quote or a backslash in its path; move %q", program)
	}
	if d.system && hiddenFromSystem.MatchString(program) {
		return fmt.Errorf("the system service may not see %s; install tfctl under /usr/local/bin first", program)
	}
	if err := d.control("show-environment"); err != nil {
		return fmt.Errorf("systemd does not answer here, so run \"tfctl serve\" yourself (%w)", err)
	}
	return nil
}

// start goes past the library, which drops systemctl's reason for a failure.
func (d systemd) start(service.Service) error { return d.control("start", unitName) }

func (d systemd) atLogin() bool { return d.control("is-enabled", unitName) == nil }

// setAtLogin also has systemd read its units again, as enable and disable do.
func (d systemd) setAtLogin(on bool) error {
	if on {
		return d.control("enable", unitName)
	}
	return d.control("disable", unitName)
}

func (systemd) trayEntry(program string) (path, text string) {
	// A desktop entry unescapes its value, and then the argument inside it.
	quoted := strings.NewReplacer(`\`, `\\\\`, `"`, `\\"`, "`", "\\\\`", "$", `\\$`, "%", "%%", "\n", `\n`).Replace(program)
	folder := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
	return filepath.Join(folder, "autostart", "twofold-tray.desktop"), "[Desktop Entry]\nType=Application\nName=Twofold\nExec=\"" + quoted + "\"\n"
}
