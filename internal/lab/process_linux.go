package lab

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent leaves no server behind, even when a test panics. Its own
// process group keeps a terminal's Ctrl-C from it, so that we stop it in order.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// status returns nothing for a process that is gone. It reads /proc, because a small Linux has no ps.
func status(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	_, _ = fmt.Sscan(string(afterName), &state, &parent)
	return state, parent
}

func childrenOf(pid int) (children []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		candidate, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		_, parent := status(candidate)
		if parent == pid {
			children = append(children, candidate)
		}
	}
	return children
}

// Running reports whether a process is there, and is not a zombie.
func Running(pid int) bool {
	state, _ := status(pid)
	return state != "" && state != "Z"
}

// CommandLine returns what any user can see of a process's arguments.
func CommandLine(pid int) string {
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // A process that is gone has none.
	return strings.ReplaceAll(string(args), "\x00", " ")
}
