// Command tierd is tiered storage for Apache Kafka.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// Exit statuses, which are promises to scripts.
const (
	exitFailed    = 1 // a problem was found, or the work failed
	exitCannotRun = 2
)

// A failure is an error of the work itself. Any other error means that it could not run.
type failure struct{ error }

func main() {
	root := &cobra.Command{
		Use:           "tierd",
		Short:         "Tiered storage for Apache Kafka",
		SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().String("config", "", "the broker's server.properties `file`")
	root.AddCommand(serveCommand(), offloadCommand(), pluginCommand(), versionCommand())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "tierd:", err)
	if errors.As(err, new(failure)) {
		os.Exit(exitFailed)
	}
	os.Exit(exitCannotRun)
}
