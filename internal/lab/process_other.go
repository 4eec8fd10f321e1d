//go:build !linux

package lab

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

// output ignores the exit status, by which ps and pgrep say that they found no process.
func output(name string, args ...string) string {
	out, _ := exec.Command(name, args...).Output()
	return strings.TrimSpace(string(out))
}

func childrenOf(pid int) (children []int) {
	for field := range strings.FieldsSeq(output("pgrep", "-P", strconv.Itoa(pid))) {
		child, err := strconv.Atoi(field)
		if err == nil {
			children = append(children, child)
		}
	}
	return children
}

// Running reports whether a process is there, and is not a zombie.
func Running(pid int) bool {
	state := output("ps", "-o", "stat=", "-p", strconv.Itoa(pid))
	return state != "" && state[0] != 'Z'
}

// CommandLine returns what any user can see of a process's arguments.
func CommandLine(pid int) string { return output("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)) }
