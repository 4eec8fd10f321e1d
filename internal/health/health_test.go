package health

import (
	"bytes"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestFailureIsLoudOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		l := New(slog.New(slog.NewTextHandler(&out, nil)))
		expect := func(want string) {
			t.Helper()
			if got := strings.Join(regexp.MustCompile(`reading [a-z ]+`).FindAllString(out.String(), -1), ", "); got != want {
				t.Errorf("logged %q, want %q", got, want)
			}
			out.Reset()
		}
		l.Report("reading", nil)
		expect("")
		for range 15 * 60 { // a quarter of an hour in which only cache hits succeed
			l.Report("reading", errors.New("down"))
			time.Sleep(time.Second)
			l.Report("reading", nil)
		}
		expect("reading fails, reading still fails")
		l.Report("reading", errors.New("denied"))
		expect("reading still fails")
		for range 20 { // two minutes of flapping
			time.Sleep(Quiet + time.Second)
			l.Report("reading", nil)
			l.Report("reading", errors.New("down"))
		}
		expect("reading works again, reading fails, reading works again, reading fails")
	})
}
