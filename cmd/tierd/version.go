package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
)

// version is set by the Makefile.
var version = "devel"

func versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the versions of the program and of the formats that it writes",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The golden files of rsm and rlmm hold these; docs/formats.md describes them.
			const manifest, extras, note, metadata = 1, 1, 1, 1
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{
					"version": version,
					"formats": map[string]int{"manifest": manifest, "manifestExtras": extras, "note": note, "metadata": metadata},
				})
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "tierd %s\nformats: manifest %d, manifest extras %d, note %d, metadata %d\n", version, manifest, extras, note, metadata)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
