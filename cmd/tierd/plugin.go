package main

import (
	"bytes"
	"os"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/plugin"
)

func pluginCommand() *cobra.Command {
	var libs, output string
	cmd := &cobra.Command{
		Use:     "plugin --kafka-libs DIR -o FILE",
		Short:   "Build the plugin's jar against a broker's own jars",
		Example: "  tierd plugin --kafka-libs /opt/kafka/libs -o /opt/tierd/tierd-plugin.jar",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var jar bytes.Buffer // so that a failed build leaves the old jar
			if err := plugin.BuildJar(cmd.Context(), libs, &jar); err != nil {
				return err
			}
			// By rename: a running broker may still load classes from the old one.
			err := os.WriteFile(output+".new", jar.Bytes(), 0o644)
			if err == nil {
				err = os.Rename(output+".new", output)
			}
			if err != nil {
				return failure{err}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&libs, "kafka-libs", "", "the broker's libs `folder`")
	cmd.Flags().StringVarP(&output, "output", "o", "tierd-plugin.jar", "the jar `file` to write")
	cmd.MarkFlagsOneRequired("kafka-libs")
	return cmd
}
