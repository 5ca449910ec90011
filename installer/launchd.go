package installer

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kardianos/service"
)

const (
	label   = "twofold.daemon"
	account = "_twofold"
)

const plist = `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>Label</key><string>%s</string>
	<key>RunAtLoad</key><true/>
%s</dict>
</plist>
`

// daemonKeys restart the daemon only after a failure, and keep macOS from
// throttling it. They name no log, since the daemon keeps its own.
const daemonKeys = `	<key>ProgramArguments</key><array><string>%s</string><string>serve</string></array>
	<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
	<key>ProcessType</key><string>Interactive</string>
	<key>ExitTimeOut</key><integer>%.0f</integer>
	<key>EnvironmentVariables</key><dict>%s</dict>
`

type launchd struct{ system bool }

func agentFile(label string) string {
	return filepath.Join(os.Getenv("HOME"), "Library/LaunchAgents", label+".plist")
}

func (d launchd) file() string {
	if d.system {
		return "/Library/LaunchDaemons/" + label + ".plist"
	}
	return agentFile(label)
}

func (launchd) name() string { return label }

func escapeForPlist(text string) string {
	var escaped strings.Builder
	xml.EscapeText(&escaped, []byte(text))
	return escaped.String()
}

func (d launchd) definition(j job) string {
	var environment strings.Builder
	for _, name := range slices.Sorted(maps.Keys(j.environment)) {
		fmt.Fprintf(&environment, "<key>%s</key><string>%s</string>", name, escapeForPlist(j.environment[name]))
	}
	keys := fmt.Sprintf(daemonKeys, escapeForPlist(j.program), j.stopTime.Seconds(), &environment)
	if d.system {
		keys += "\t<key>UserName</key><string>" + account + "</string>\n"
	}
	return fmt.Sprintf(plist, label, keys)
}

func (d launchd) prepare(string) error {
	if !d.system {
		return nil
	}
	if _, err := user.Lookup(account); err != nil {
		if err := createAccount(); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(systemHome(), 0o700); err != nil {
		return err
	}
	_, err := run("chown", account+":"+account, systemHome())
	return err
}

// createAccount adds a user and a group that cannot log in, with a number below those of people.
func createAccount() error {
	for number := 499; number >= 450; number-- {
		id := strconv.Itoa(number)
		_, noUser := user.LookupId(id)
		_, noGroup := user.LookupGroupId(id)
		if noUser == nil || noGroup == nil {
			continue
		}
		for _, record := range [][3]string{
			{"/Groups/", "PrimaryGroupID", id}, {"/Users/", "PrimaryGroupID", id}, {"/Users/", "UserShell", "/usr/bin/false"},
			{"/Users/", "NFSHomeDirectory", systemHome()}, {"/Users/", "IsHidden", "1"}, {"/Users/", "UniqueID", id},
		} {
			if _, err := run("dscl", ".", "-create", record[0]+account, record[1], record[2]); err != nil {
				return err
			}
		}
		return nil
	}
	return errors.New("no number from 450 to 499 is free for the account " + account)
}

func (d launchd) domain() string {
	if d.system {
		return "system"
	}
	return fmt.Sprint("gui/", os.Getuid())
}

func (d launchd) start(handle service.Service) error {
	// A job that has exited is still loaded, and cannot be loaded twice. One that is not fails this.
	_ = handle.Stop()
	if d.atLogin() {
		return handle.Start()
	}
	// launchd loads no disabled job, even when asked.
	return cmp.Or(d.setAtLogin(true), handle.Start(), d.setAtLogin(false))
}

var listedAsDisabled = regexp.MustCompile(`"` + regexp.QuoteMeta(label) + `" => (disabled|true)`)

func (d launchd) atLogin() bool {
	list, err := run("launchctl", "print-disabled", d.domain())
	return err == nil && !listedAsDisabled.MatchString(list)
}

func (d launchd) setAtLogin(on bool) error {
	verb := "disable"
	if on {
		verb = "enable"
	}
	_, err := run("launchctl", verb, d.domain()+"/"+label)
	return err
}

func (launchd) trayEntry(program string) (path, text string) {
	const label = "twofold.tray"
	return agentFile(label), fmt.Sprintf(plist, label, "\t<key>Program</key><string>"+escapeForPlist(program)+"</string>\n")
}
