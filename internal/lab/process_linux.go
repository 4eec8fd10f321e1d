package lab

import "syscall"

// dieWithParent leaves no server behind, even when a test panics. Its own
// process group keeps a terminal's Ctrl-C from it, so that we stop it in order.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
