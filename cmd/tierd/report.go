package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tierd/tierd/internal/human"
)

// tableRows is how many are aligned together, and so held in memory.
const tableRows = 2000

// A report is a command's standard output: a table and sentences, or with
// --json one object a line. Nothing that it prints can drive a terminal.
type report struct {
	json   bool
	out    *bufio.Writer // keeps the first error
	table  *tabwriter.Writer
	header string
	rows   int
}

func newReport(cmd *cobra.Command) *report {
	r := &report{out: bufio.NewWriter(os.Stdout)}
	r.table = tabwriter.NewWriter(r.out, 0, 0, 2, ' ', 0)
	cmd.Flags().BoolVar(&r.json, "json", false, "print JSON, one object a line")
	return r
}

// object prints value if JSON is wanted, and reports whether it is.
func (r *report) object(value any) bool {
	if r.json {
		var line strings.Builder
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // ours can all be encoded
		_, _ = fmt.Fprintln(r.out, human.Printable(strings.TrimSpace(line.String())))
	}
	return r.json
}

// columns names those of the rows that follow. They are printed with the first.
func (r *report) columns(names ...string) { r.header = strings.Join(names, "\t") + "\n" }

func (r *report) row(cells ...any) {
	if r.json {
		return
	}
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = human.Printable(fmt.Sprint(cell))
	}
	_, _ = fmt.Fprintln(r.table, r.header+strings.TrimRight(strings.Join(texts, "\t"), "\t"))
	if r.header, r.rows = "", r.rows+1; r.rows%tableRows == 0 {
		_ = r.flush() // end reports it
	}
}

func (r *report) say(format string, args ...any) {
	if !r.json {
		_ = r.table.Flush() // out keeps its error
		_, _ = fmt.Fprintln(r.out, human.Printable(fmt.Sprintf(format, args...)))
	}
}

func (r *report) flush() error { return cmp.Or(r.table.Flush(), r.out.Flush()) }

// end returns the command's error, or else that of writing.
func (r *report) end(err error) error { return cmp.Or(err, failed(r.flush())) }

// warn writes to standard error.
func warn(what any) {
	for line := range strings.SplitSeq("tierd: "+fmt.Sprint(what), "\n") {
		fmt.Fprintln(os.Stderr, human.Printable(line))
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// newBar draws only on a terminal.
func newBar(what string, total int64, bytes bool) *progressbar.ProgressBar {
	return progressbar.NewOptions64(max(total, 1), progressbar.OptionSetDescription(what), progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(isTerminal(os.Stderr)), progressbar.OptionShowBytes(bytes), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}
